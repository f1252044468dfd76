"""Scans, meshes and folders of them."""

import numpy as np
import pytest
from workspace import assert_refused

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")

# Survey coordinates, in whole millimetres as LAS keeps them.
POINTS = np.round(
    np.random.default_rng(0).uniform(0, 3, (40, 3)) + np.array([665187, 5648349, 241]), 3
)
XYZ_PROPERTIES = "".join(f"property double {axis}\n" for axis in "xyz")


def rows(separator=" ", prefix="", points=POINTS):
    return "".join(prefix + separator.join(map(repr, point)) + "\n" for point in points.tolist())


def ply_header(kind):
    return f"ply\nformat {kind} 1.0\nelement vertex 40\n{XYZ_PROPERTIES}end_header\n"


def pcd_header(kind, count=40):
    return (
        "VERSION 0.7\nFIELDS x y z\nSIZE 8 8 8\nTYPE F F F\nCOUNT 1 1 1\n"
        f"WIDTH {count}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {count}\nDATA {kind}\n"
    )


def write_las(path):
    import laspy

    las = laspy.create()
    las.header.offsets, las.header.scales = np.floor(POINTS[0]), np.full(3, 0.001)
    las.x, las.y, las.z = POINTS.T
    las.write(path)


FILES = {
    "text.ply": ply_header("ascii") + rows(),
    "binary.PLY": ply_header("binary_big_endian").encode() + POINTS.astype(">f8").tobytes(),
    "text.pcd": pcd_header("ascii", 41) + "nan nan nan\n" + rows(),
    "binary.pcd": pcd_header("binary").encode() + POINTS.tobytes(),
    "a.las": write_las,
    "a.off": "OFF\n40 0 0\n" + rows(),
    "run-together.off": "OFF40 0 0\n" + rows(),
    "a.obj": rows(prefix="v "),
    "a.npy": lambda path: np.save(path, np.asfortranarray(POINTS)),
    "a.xyz": "# 40 points of 1 scan\n" + rows() + "# The end\n",
    "counted.pts": "40\n" + rows().replace("\n", " 17\n"),
    "cloudcompare.asc": "//X Y Z\n" + rows(),
    "a.csv": rows(","),
    "named.csv": "id,Z,Y,X [m]\n" + rows(",", "wall,", POINTS[:, ::-1]),
    "excel.csv": '\ufeffScan 7;;\r\n"x";"y";"z"\r\n;;\r\n'
    + rows(";").replace(".", ",").replace("\n", "\r\n"),
}


def write(path, content):
    if callable(content):
        content(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture(scope="module")
def model():
    return onecu.PointNet.load(onecu.DEMO / "weights.h5", normalize=True, precision="fp32")


@pytest.mark.parametrize("name", FILES)
def test_one_cloud_in_each_format_gives_one_answer(tmp_path, model, name):
    cloud = onecu.read_cloud(write(tmp_path / name, FILES[name]))
    np.testing.assert_allclose(cloud, POINTS, rtol=0, atol=1e-8)
    np.testing.assert_allclose(model.predict(cloud), model.predict(POINTS), atol=1e-4)


@pytest.mark.parametrize(
    "name", [name for name in FILES if name[-3:] in ("ply", "PLY", "pcd", "las", "off", "npy")]
)
def test_a_file_with_a_count_cannot_be_cut_short(tmp_path, name):
    path = write(tmp_path / name, FILES[name])
    whole = path.read_bytes()
    for size in (0, 9, whole.rfind(b"\n", 0, -200) + 1, len(whole) - 240):
        path.write_bytes(whole[:size])
        with pytest.raises(onecu.Error, match=name):
            onecu.read_cloud(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xyz", "1 2 3\n4 five 6\n", "five"),
        ("a.xyz", "1 two 3\n4 5 6\n", "two"),
        ("a.xyz", "1 2\n4 5\n", "3 channels are needed"),
        ("a.xyz", "1 2 3\n4 nan 6\n", 'line 2, column 2: "nan"'),
        ("a.npy", lambda path: np.save(path, [[1, 2, 3], [4, np.nan, 6]]), "point 1 has a NaN"),
        ("a.csv", "x,y,x\n1,2,3\n", "2 columns named x"),
        ("a.csv", "x,y,z\n#N/A,2,3\n4,5,6\n", "#N/A"),
        ("a.csv", "x,y,z\n", "expected"),
        ("a.npy", lambda path: np.save(path, POINTS.T), r"\[3, 40\]"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n0 0 0\n0 0 0\n3 0 1 2\n", "no area"),
        ("a.step", "", "expected a cloud in one of"),
    ],
)
def test_faulty_files(tmp_path, name, content, message):
    with pytest.raises(onecu.Error, match=f"{name}.*{message}"):
        onecu.read_cloud(write(tmp_path / name, content))


def test_meshes_are_sampled_by_area(tmp_path):
    corners = "0 0 0\n3 0 0\n3 1 0\n0 1 0\n0 0 1\n2 0 1\n0 1 1\n"  # Areas of 3 and 1.
    meshes = {
        "a.off": f"OFF7 2 0\n{corners}4 0 1 2 3\n3 4 5 6\n",
        "a.obj": "".join(f"v {line}\n" for line in corners.splitlines()) + "f 1 2 3 4\nf 5 6 7\n",
        "a.ply": f"ply\nformat ascii 1.0\nelement vertex 7\n{XYZ_PROPERTIES}element face 2\n"
        f"property list uchar int vertex_indices\nend_header\n{corners}4 0 1 2 3\n3 4 5 6\n",
    }
    for name, text in meshes.items():
        path = write(tmp_path / name, text)
        cloud = onecu.read_cloud(path, channels=6, mesh_points=4000)
        assert cloud[:, 2].mean() == pytest.approx(0.25, abs=0.03)
        np.testing.assert_allclose(cloud[:, 3:], np.tile([0, 0, 1], (4000, 1)))
        np.testing.assert_array_equal(onecu.read_cloud(path, mesh_points=4000), cloud[:, :3])
        assert not np.array_equal(onecu.read_cloud(path, mesh_points=4000, seed=1), cloud[:, :3])


def test_real_files_open(shared, model):
    sizes = {
        "clouds/bunny.ply": 2048,
        "clouds/fuze.ply": 2048,
        "clouds/lamppost.pcd": 1771,
        "clouds/lidar_car_0.pcd": 377,
        "clouds/points_cloudcompare.xyz": 101,
        "clouds/room_scan1.pcd": 112586,
        "modelnet/airplane_0001.txt": 10000,
        "modelnet/chair_0001.off": 2048,
    }
    clouds = onecu.read_dataset(*(shared / "data" / name for name in sizes)).clouds
    assert [len(cloud) for cloud in clouds] == list(sizes.values())
    assert np.isfinite(model.predict(clouds)).all()
    for name in ("clouds/lidar_car_0.pcd", "modelnet/airplane_0001.txt"):
        assert onecu.read_cloud(shared / "data" / name, channels=6).shape[1] == 6


def test_files_like_the_real_ones_open(tmp_path, model):
    """The kinds of test_real_files_open, for a clone that has no data."""
    import trimesh
    from pypcd4 import Encoding, PointCloud

    ball, rich = trimesh.creation.icosphere(1), np.c_[POINTS - POINTS[0], np.eye(40, 4)]
    ball.export(tmp_path / "text.ply", encoding="ascii")
    ball.visual.face_colors = [200, 100, 50, 255]
    ball.export(tmp_path / "coloured.ply")
    ball.export(tmp_path / "chair.off")
    names = ("x", "y", "z", "normal_x", "normal_y", "normal_z", "curvature")
    for encoding in (Encoding.ASCII, Encoding.BINARY_COMPRESSED):
        cloud = PointCloud.from_points(rich, names, [np.float32] * 7)
        cloud.save(tmp_path / f"{encoding.value}.pcd", encoding)
    np.savetxt(tmp_path / "airplane.txt", rich[:, :6], "%.6f", ",")
    np.savetxt(tmp_path / "cloudcompare.xyz", np.c_[POINTS, np.full((40, 4), 255)], "%.6f")
    with pytest.warns(onecu.Note, match="airplane.txt and 1 more: took column 1"):
        clouds = onecu.read_dataset(tmp_path).clouds
    assert [len(cloud) for cloud in clouds] == [40, 40, 40, 2048, 40, 2048, 2048]
    assert np.isfinite(model.predict(clouds)).all()
    for name in ("ascii.pcd", "airplane.txt"):
        np.testing.assert_allclose(
            onecu.read_cloud(tmp_path / name, channels=6), rich[:, :6], atol=1e-6
        )


def test_class_folders_become_a_training_file(command, tmp_path):
    for index, name in enumerate(["pole/b.xyz", "car/z.xyz", "car/a.xyz"]):
        (tmp_path / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
        write(tmp_path / "scans" / name, rows(points=POINTS[index:]))
    write(tmp_path / "scans/car/._a.xyz", b"\0")
    out = tmp_path / "set.h5"
    assert (
        command("pack", "--data", tmp_path / "scans", "--out", out).stdout
        == "clouds: 3\nclasses: car, pole\n"
    )
    for source in (out, tmp_path / "scans"):
        data = onecu.read_dataset(source)
        assert (data.labels.tolist(), data.class_names) == ([0, 0, 1], ["car", "pole"])
        np.testing.assert_array_equal(data.clouds[0], POINTS[2:])

    write(tmp_path / "scans/pole/c.xyz", "?")
    assert_refused(command("pack", "--data", tmp_path / "scans", "--out", out), "c.xyz")
    assert len(onecu.read_dataset(out).clouds) == 3


def test_the_demo(command):
    assert all(f"digit {i}: predicted {i}" in command("demo").stdout for i in (0, 9))
