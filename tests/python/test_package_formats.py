"""Every format of scan and mesh: round trips, other programs' habits, and faulty files."""

import json
import struct
import sys
import zipfile

import h5py
import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scan_writers import FIELDS, WRITERS, XYZ_WRITERS, ply_bytes, write_e57, write_las
from workspace import assert_refused

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")
pytestmark = pytest.mark.filterwarnings("ignore::onecu.Note")

BINARY = "binary_little_endian"
XYZ = ["float x", "float y", "float z"]


def random_cloud(seed, count):
    """In steps of 1/256, which every format holds exactly."""
    generator = np.random.default_rng(seed)
    xyz = generator.integers(-(2**14), 2**14, (count, 3)) / 256
    return np.c_[xyz, generator.integers(0, 256, count)].astype(np.float32)


CLOUD = random_cloud(0, 30)
POINTS = CLOUD[:, :3]


@pytest.fixture
def read(tmp_path):
    def run(name, *parts, **options):
        data = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
        (tmp_path / name).write_bytes(data)
        return onecu.read_cloud(tmp_path / name, **options)

    return run


def rows(form="{} {} {}", points=POINTS):
    return "".join(form.format(*point) + "\n" for point in np.asarray(points).tolist())


def pcd(fields="x y z", data="ascii", points=30, **lines):
    count = len(fields.split())
    header = {"VERSION": "0.7", "FIELDS": fields, "SIZE": "4 " * count, "TYPE": "F " * count}
    header |= lines | {"POINTS": points, "DATA": data}
    return "".join(f"{key} {value}\n" for key, value in header.items())


def ply(encoding="ascii", count=30, rest=""):
    properties = "".join(f"property {words}\n" for words in XYZ)
    return f"ply\nformat {encoding} 1.0\nelement vertex {count}\n{properties}{rest}end_header\n"


@pytest.mark.parametrize("name", [*WRITERS, *XYZ_WRITERS])
@settings(max_examples=8)
@given(seed=st.integers(0, 1000), count=st.integers(1, 300))
def test_random_clouds_are_read_back(tmp_path_factory, name, seed, count):
    cloud, path = random_cloud(seed, count), tmp_path_factory.mktemp("scan") / name
    (WRITERS | XYZ_WRITERS)[name](path, cloud)
    np.testing.assert_array_equal(onecu.read_cloud(path), cloud[:, :3])
    if name in WRITERS:
        np.testing.assert_array_equal(onecu.read_cloud(path, channels=4), cloud)
        chosen = onecu.read_cloud(path, fields=["Z", "y", "x", "intensity"])
        np.testing.assert_array_equal(chosen, cloud[:, [2, 1, 0, 3]])


@pytest.mark.parametrize("name", [name for name in WRITERS if name[-3:] not in ("bin", "txt")])
def test_half_a_file_is_refused(tmp_path, name):
    WRITERS[name](tmp_path / name, random_cloud(0, 300))
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(onecu.Error, match=name):
        onecu.read_cloud(tmp_path / name)


PADDED = b"".join(point.tobytes() + bytes(2) for point in POINTS)
CAMERA = "element face 0\nelement camera 1\nproperty float view_px\n"
HABITS = {
    "pcl.ply": (ply(BINARY, rest=CAMERA), POINTS.tobytes(), bytes(4)),
    "newline_after.ply": (ply(BINARY), POINTS.tobytes(), "\n"),
    "no_return.ply": (ply(BINARY, 31), POINTS.tobytes(), np.full(3, np.nan, "f4").tobytes()),
    "windows.ply": (("\ufeff" + ply() + rows()).replace("\n", "\r\n\r\n"),),
    "remark.ply": (ply(), rows().replace("\n", " { the first vertex }\n", 1)),
    "version5.pcd": ("COLUMNS x y z\nPOINTS 30\nDATA ascii\n", rows()),
    "wide_gaps.pcd": (pcd(VERSION=".5"), rows("  {}    {}\t{} ")),
    "capitals.pcd": (pcd("X Y Z"), rows()),
    "count_zero.pcd": (
        pcd("x y z _ noise", "binary", SIZE="4 4 4 1 2", TYPE="F F F U U", COUNT="1 1 1 0 1"),
        PADDED,
    ),
    "padding.pcd": (
        pcd("x y z _ _", "binary", SIZE="4 4 4 1 1", TYPE="F F F U U"),
        PADDED,
        bytes(4000),
    ),
    "page.pcd": (pcd(data="binary").ljust(4096, "\0"), POINTS.tobytes()),
    "histogram.pcd": (pcd("fpfh x y z", COUNT="2 1 1 1"), rows("7 8 {} {} {}")),
    "normals.off": ("NOFF\n# made by hand\n30 0 0\n", rows("{} {} {} 0 0 1")),
    "tabs.obj": (rows(" v\t{}\t{}\t{} # a vertex"),),
}


@pytest.mark.parametrize("name", HABITS)
def test_other_programs_habits(read, name):
    np.testing.assert_array_equal(read(name, *HABITS[name]), POINTS)


def test_a_stray_number_in_a_ply_file_is_refused(read):
    with pytest.raises(onecu.Error, match="line 9 has more than the 3 numbers of a vertex"):
        read("a.ply", ply(), rows().replace("\n", "\n7 ", 1))


@pytest.mark.parametrize(("name", "header"), [("a.pcd", pcd()), ("a.ply", ply())])
def test_text_under_a_float_header_keeps_its_digits(read, name, header):
    survey = (POINTS / np.float64(100) + [500123.4, 4485513.617, 100]).round(3)
    np.testing.assert_array_equal(read(name, header, rows(points=survey)), survey)
    for offset in (0, 1000):  # Printed float32 stays float32.
        printed = np.random.default_rng(0).random((30, 3), np.float32) + offset
        cloud = read(name, header, rows("{:.9g} {:.9g} {:.9g}", printed))
        np.testing.assert_array_equal(cloud, printed, strict=True)


def test_fields_go_by_name(read, tmp_path):
    text = pcd("x y z intensity normal_x normal_y normal_z") + rows("{} {} {} 0.75 0 0 1")
    assert read("a.pcd", text, channels=4)[0, 3] == 0.75
    assert read("a.pcd", text, channels=6)[0, 3:].tolist() == [0, 0, 1]
    colour = 200 << 16 | 100 << 8 | 50
    for written in (colour, np.uint32(colour).view(np.float32)):
        text = pcd("x y z rgb") + rows(f"{{}} {{}} {{}} {written:.9g}")
        assert read("a.pcd", text, fields="x,y,z,r,g,b")[0, 3:].tolist() == [200, 100, 50]
    with pytest.raises(onecu.Error, match="--fields among x, y, z, red, green, blue"):
        read("a.pcd", text, channels=6)
    text = ply(rest="property float scalar_Intensity\n") + rows("{} {} {} 9")
    assert read("a.ply", text, fields=FIELDS)[0, 3] == 9
    write_las(tmp_path / "a.las", CLOUD, 1)
    assert onecu.read_cloud(tmp_path / "a.las", fields="x,y,z,classification").shape == (30, 4)


def test_raw_numbers_of_another_width_need_their_columns(read):
    walk = np.cumsum(np.random.default_rng(0).random((120, 6), np.float32) / 99, axis=0)
    walk += np.array([50, 20, 2, 200, 100, 7], np.float32)
    for data in (walk.tobytes(), walk[:, :3].tobytes(), walk[:, :4].astype("f8").tobytes()):
        with pytest.raises(onecu.Error, match="--columns"):
            read("a.bin", data)
    np.testing.assert_array_equal(read("a.bin", walk.tobytes(), columns=[*"xyzrgb"]), walk[:, :3])
    sweep = np.c_[random_cloud(0, 40), np.arange(40) % 32].astype("f4")
    np.testing.assert_array_equal(read("a.bin", sweep.tobytes(), channels=5), sweep)


def test_a_missing_package_is_named_with_its_install_line(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pye57", None)
    with pytest.raises(onecu.Error, match=r"a\.e57: .*pip install pye57"):
        read("a.e57", "")


CUBE = [(x, y, z) for x in (0, 1) for y in (0, 1) for z in (0, 1)]
QUADS = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]


def mesh_bytes(name, vertices, faces):
    if name.endswith(".ply"):
        lists = (["list uchar int vertex_indices", "uchar red"], [[face, 9] for face in faces])
        return ply_bytes(name[:-4], {"vertex": (XYZ, vertices), "face": lists})
    if name.endswith(".off"):
        lines = "".join(" ".join(map(str, [len(face), *face])) + "\n" for face in faces)
        return f"OFF\n{len(vertices)} {len(faces)} 0\n{rows(points=vertices)}{lines}"
    return "".join(  # Each face follows its own vertices, and counts back to them.
        rows("v {} {} {}", [vertices[i] for i in face])
        + " ".join(["f", *(f"{i}//1" for i in range(-len(face), 0))])
        + "\n"
        for face in faces
    )


POLYGON_FORMATS = ["ascii.ply", f"{BINARY}.ply", "a.off", "a.obj"]


@pytest.mark.parametrize("name", POLYGON_FORMATS)
def test_a_cube_of_quads_and_triangles_has_six_sides(read, name):
    cloud = read(name, mesh_bytes(name, CUBE, [*QUADS[:5], (1, 5, 7), (1, 7, 3)]))
    sides = np.r_[(cloud == 0).mean(0), (cloud == 1).mean(0)]
    np.testing.assert_allclose(sides, 1 / 6, atol=0.03)


@pytest.mark.parametrize("name", POLYGON_FORMATS)
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 0, 2)])
def test_no_point_leaves_a_concave_face(read, name, axes):
    ell = np.array([(2, 0, 0), (2, 1, 0), (1, 1, 0), (1, 2, 0), (0, 2, 0), (0, 0, 0)])
    cloud = read(name, mesh_bytes(name, ell[:, axes].tolist(), [range(6)]), channels=6)
    x, y, _ = cloud[:, np.argsort(axes)].T
    assert not np.any((x > 1) & (y > 1))
    assert (x > 1).mean() == pytest.approx(1 / 3, abs=0.04)
    assert np.all(cloud[:, 3:] == np.cross(*np.eye(3)[:2, axes]))


@pytest.mark.parametrize("name", POLYGON_FORMATS[:3])
def test_a_mesh_that_lacks_faces_or_vertices_is_refused(read, name):
    whole = mesh_bytes(name, CUBE, QUADS)
    with pytest.raises(onecu.Error, match="of its 6 faces"):
        read(name, whole[:-30])
    with pytest.raises(onecu.Error, match="not one of its 7 vertices"):
        read(name, mesh_bytes(name, CUBE[:7], QUADS))


@pytest.mark.parametrize("kind", ["ply", "off", "obj", "stl", "stl_ascii", "glb"])
@settings(max_examples=4)
@given(seed=st.integers(0, 1000))
def test_random_meshes_give_trimeshs_own_sample(tmp_path_factory, kind, seed):
    faces = np.random.default_rng(seed).permutation(30).reshape(-1, 3)
    mesh = trimesh.Trimesh(random_cloud(seed, 30)[:, :3], faces, process=False)
    path = tmp_path_factory.mktemp("mesh") / f"a.{kind[:3]}"
    mesh.export(path, file_type=kind)
    expected = trimesh.sample.sample_surface(mesh, 99, seed=seed)[0]
    np.testing.assert_allclose(onecu.read_cloud(path, mesh_points=99, seed=seed), expected)
    if kind != "obj":  # It declares no counts.
        path.write_bytes(path.read_bytes()[:-60])
        with pytest.raises(onecu.Error):
            onecu.read_cloud(path)


def test_a_glb_scene_places_its_parts(read):
    scene = trimesh.Scene()
    for x in (-5, 5):
        shift = trimesh.transformations.translation_matrix([x, 0, 0])
        scene.add_geometry(trimesh.creation.box(), transform=shift)
    x = read("a.glb", scene.export(file_type="glb"))[:, 0]
    assert np.abs(x).min() == 4.5 and (x > 0).mean() == pytest.approx(0.5, abs=0.05)


def test_a_meshs_vertex_fields_are_interpolated(read):
    vertices = ([*XYZ, "float intensity"], [(x, y, z, 3 * x + z) for x, y, z in CUBE])
    faces = (["list uchar int vertex_indices"], [[quad] for quad in QUADS])
    cloud = read("a.ply", ply_bytes(BINARY, {"vertex": vertices, "face": faces}), fields=FIELDS)
    np.testing.assert_allclose(cloud[:, 3], 3 * cloud[:, 0] + cloud[:, 2], atol=1e-9)


def patched(path, offset, form, value):
    data = bytearray(path.read_bytes())
    struct.pack_into(form, data, offset, value)
    path.write_bytes(data)


def overstate_e57(path, count):
    """Its XML comes last, in pages of 1,020 bytes that each end with a CRC-32C."""
    stored = path.read_bytes()
    data = bytearray(b"".join(stored[i : i + 1020] for i in range(0, len(stored), 1024)))
    longer = data.replace(b'recordCount="15"', f'recordCount="{count}"'.encode(), 1)
    pages = -(-len(longer) // 1020)
    struct.pack_into("<Q", longer, 16, pages * 1024)
    xml_bytes = struct.unpack_from("<Q", data, 32)[0] + len(longer) - len(data)
    struct.pack_into("<Q", longer, 32, xml_bytes)
    with path.open("wb") as file:
        for start in range(0, len(longer), 1020):
            page, crc = longer[start : start + 1020].ljust(1020, b"\0"), 0xFFFFFFFF
            for byte in page:
                crc ^= byte
                for _ in range(8):
                    crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
            file.write(page + struct.pack(">I", crc ^ 0xFFFFFFFF))


def write_weights_that_declare_huge_sizes(folder):
    with h5py.File(folder / "weights.h5", "w") as file:
        file.attrs.update(format="onecu-weights", version=1)
        file.create_dataset("fc1.weight", (2**14, 2**14), "f4", chunks=True)
    torch.save({"fc1.weight": torch.ones(1).expand(2**14, 2**14)}, folder / "weights.pth")
    (folder / "weights.safetensors").write_bytes(struct.pack("<Q", 2**32) + b"{}")


def write_files_that_declare_huge_sizes(folder):
    many = 900_000_000
    faces = f"element face {many}\nproperty list uint int vertex_indices\n"
    one_face = faces.replace(str(many), "1")
    header = json.dumps({"asset": {"version": "2.0"}, "accessors": [{"count": many}]}).encode()
    contents = {
        "text.ply": (ply(count=many) + rows()).encode(),
        "binary.ply": ply(BINARY, many).encode() + POINTS.tobytes(),
        "faces.ply": ply(BINARY, rest=faces).encode() + POINTS.tobytes() + bytes(40),
        "list.ply": ply(BINARY, rest=one_face).encode() + POINTS.tobytes() + b"\xf0" * 40,
        "text.pcd": (pcd(points=many) + rows()).encode(),
        "binary.pcd": pcd(data="binary", points=many).encode() + POINTS.tobytes(),
        "wide.pcd": (pcd(COUNT=f"1 1 {many}") + rows()).encode(),
        "lzf.pcd": pcd(data="binary_compressed", points=many // 3).encode()
        + struct.pack("<III", 4, many * 4, 0),
        "a.off": f"OFF\n{many} {many} 0\n{rows()}".encode(),
        "a.pts": f"{many}\n{rows()}".encode(),
        "a.stl": bytes(80) + struct.pack("<I", many) + bytes(50),
        "a.glb": struct.pack("<4sIII4s", b"glTF", 2, 20 + len(header), len(header), b"JSON")
        + header,
    }
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    for name, offset in (("points.las", 107), ("points.laz", 107), ("records.las", 100)):
        write_las(folder / name, CLOUD, 1)
        patched(folder / name, offset, "<I", many)
    write_las(path := folder / "chunks.laz", CLOUD, 7)
    (start,) = struct.unpack_from("<I", path.read_bytes(), 96)
    patched(path, struct.unpack_from("<q", path.read_bytes(), start)[0] + 4, "<I", many)
    write_e57(folder / "a.e57", CLOUD)
    overstate_e57(folder / "a.e57", many)
    with (folder / "a.npy").open("wb") as file:
        description = {"descr": "<f4", "fortran_order": False, "shape": (many, 3)}
        np.lib.format.write_array_header_1_0(file, description)
    with zipfile.ZipFile(folder / "a.npz", "w") as archive:
        archive.write(folder / "a.npy", "points.npy")
    for name, key, shape in (
        ("many.h5", "data", (11_000_000, 1, 3)),
        ("fewer.h5", "data", (9_000_000, 1, 3)),
        ("group.h5", "a/points", (many, 3)),
    ):
        with h5py.File(folder / name, "w") as file:
            file.create_dataset(key, shape, "f4", chunks=True)


UNDER_A_CAP = """
import json, os, resource, sys, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each of its threads takes address space.
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
import laspy, onecu, trimesh
for path in sys.argv[1:]:
    start = time.process_time()
    try:
        (onecu.PointNet.load if "/weights." in path else onecu.read_dataset)(path)
    except onecu.Error as error:
        print(json.dumps([str(error), time.process_time() - start]))
"""


def test_huge_declared_sizes_are_refused_within_a_second_and_a_gibibyte(python, tmp_path):
    write_files_that_declare_huge_sizes(tmp_path)
    write_weights_that_declare_huge_sizes(tmp_path)
    paths = sorted(tmp_path.iterdir())
    script = f"import sys; sys.path[:0] = {sys.path!r}\n{UNDER_A_CAP}"
    result = python("-c", script, *paths)
    assert result.stderr == ""
    for path, line in zip(paths, result.stdout.splitlines(), strict=True):
        message, seconds = json.loads(line)
        print(f"{seconds:.3f} s  {message}")
        assert path.name in message and seconds < 1
        assert "memory" not in message.lower() and "allocate" not in message


def test_a_damaged_laz_file_is_one_line(command, tmp_path):
    write_las(path := tmp_path / "a.laz", CLOUD, 1)
    items = path.read_bytes().index(b"laszip encoded") + 52 + 32
    patched(path, items + 4, "<H", 3)  # The size of the first item, which is 20.
    result = command("pack", "--data", path, "--out", tmp_path / "a.h5")
    assert_refused(result, "a.laz", "damaged")
