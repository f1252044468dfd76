"""What `onecu.segment` keeps of the files that it labels."""

import resource
import signal

import laspy
import numpy as np
import pytest
import trimesh
from laspy.vlrs.vlrlist import VLRList
from scan_writers import write_pcd
from tiles import PLAIN, SURVEY_ORIGIN, by_height, las_of, town, write_ply

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")

POSITION, CODES = town()
WKT = 'PROJCS["RGF93 / Lambert-93"]'


@pytest.fixture(autouse=True)
def several_pieces(monkeypatch):
    monkeypatch.setattr("onecu._segmentation.tile.PIECE_POINTS", 1100)


def label(data, out, **settings):
    onecu.segment(by_height(), data, out, **PLAIN | settings)
    return out


def busy_las(point_format=6, version="1.4"):
    """Every field is random, and it has extra bytes and records of each kind."""
    las, rng = las_of(POSITION, None, point_format, version), np.random.default_rng(1)
    scaled = laspy.ExtraBytesParams("echo", "i2", scales=np.array([0.5]), offsets=np.array([9.0]))
    las.add_extra_dims([scaled, laspy.ExtraBytesParams("tilt", "3u1")])
    las.points.array["echo"] = rng.integers(-99, 99, len(CODES))
    las.tilt = rng.integers(256, size=(len(CODES), 3))
    for kind in list(las.point_format.standard_dimensions)[3:]:
        las[kind.name] = rng.integers(min(kind.max, 1e4) + 1, size=len(CODES), dtype=np.uint16)
    las.vlrs.append(laspy.VLR("private", 7, "Relev? one", b"\xe9\0\1"))
    las.header.system_identifier = "Relev? two"
    if version == "1.4":
        las.evlrs = VLRList([laspy.vlrs.known.WktCoordinateSystemVlr(WKT)])
    return las


def write_with_accents(las, path):
    las.write(path)
    path.write_bytes(path.read_bytes().replace(b"Relev?", b"Relev\xe9"))
    return path


@pytest.mark.parametrize(
    ("point_format", "version"),
    [(0, "1.2"), (3, "1.2"), (5, "1.3"), (6, "1.4"), (8, "1.4"), (10, "1.4")],
)
def test_only_the_classes_change_in_a_las_file(tmp_path, point_format, version):
    las = busy_las(point_format, version)
    source = write_with_accents(las, tmp_path / "a.las")
    las.classification = CODES
    expected = write_with_accents(las, tmp_path / "expected.las").read_bytes()
    assert label(source, tmp_path / "b.las").read_bytes() == expected
    packed = label(source, tmp_path / "b.LAZ")
    assert label(packed, tmp_path / "c.las").read_bytes() == expected
    with laspy.open(packed, laz_backend=laspy.LazBackend.Laszip) as file:
        assert file.header.are_points_compressed
        assert [evlr.string for evlr in file.header.evlrs or ()] == [WKT] * (version == "1.4")
        assert file.read_points(len(CODES)).array.tobytes() == las.points.array.tobytes()


def test_flags_are_not_read_as_part_of_the_class(tmp_path):
    las = busy_las(1, "1.2")
    las.classification = CODES
    las.write(tmp_path / "a.las")
    assert np.any(las.withheld)
    scores = onecu.segment(by_height(), tmp_path / "a.las", **PLAIN).scores
    assert scores.confusion.tolist() == [[np.sum(CODES == 2), 0], [0, np.sum(CODES == 6)]]


def test_a_code_that_the_point_format_cannot_hold_is_refused_before_any_work(tmp_path):
    las_of(POSITION, None, 3, "1.2").write(tmp_path / "a.las")
    model = by_height()
    with pytest.raises(onecu.Error, match=r"ends at 31.*code 65; convert it.*--codes"):
        onecu.segment(model, tmp_path / "a.las", tmp_path / "b.las", **PLAIN | {"codes": [2, 65]})
    assert not model.seen
    assert [path.name for path in tmp_path.iterdir()] == ["a.las"]


def test_confidence_is_added_once_to_the_extra_bytes(tmp_path):
    las = busy_las()
    las.write(tmp_path / "a.laz")
    once = label(tmp_path / "a.laz", tmp_path / "b.laz", confidence=True)
    for result in map(laspy.read, (once, label(once, tmp_path / "c.las", confidence=True))):
        assert list(result.point_format.extra_dimension_names) == ["echo", "tilt", "confidence"]
        assert np.asarray(result.confidence) == pytest.approx(0.9)
        assert np.array_equal(result.echo, las.echo)
        assert np.array_equal(result.classification, CODES)
        assert result.evlrs[0].string == WKT


def test_extra_bytes_that_no_record_describes_stay_before_the_confidence(tmp_path):
    las = busy_las()
    las.write(tmp_path / "a.las")
    (tmp_path / "a.las").write_bytes((tmp_path / "a.las").read_bytes().replace(b"_Spec", b"_Gone"))
    result = laspy.read(label(tmp_path / "a.las", tmp_path / "b.las", confidence=True))
    assert np.array_equal(np.asarray(result.bytes0)[:, 2:], las.tilt)
    assert np.asarray(result.confidence) == pytest.approx(0.9)


def test_labels_can_go_into_another_field(tmp_path):
    las = busy_las()
    las.write(tmp_path / "a.las")
    result = laspy.read(label(tmp_path / "a.las", tmp_path / "b.las", label="user_data"))
    assert np.array_equal(result.user_data, CODES)
    assert np.array_equal(result.classification, las.classification)


def test_las_to_ply_and_numpy_keeps_each_field_and_all_digits(tmp_path):
    las = busy_las(7)
    las.write(tmp_path / "a.las")
    with pytest.warns(onecu.Note, match="no place for the tile's coordinate system"):
        for name in ("b.ply", "b.npz", "b.npy"):
            label(tmp_path / "a.las", tmp_path / name, confidence=True)
    names = ["x", "y", "z", "gps_time", "red", "withheld", "echo"]
    expected = np.column_stack([*(las[name] for name in names), las.tilt[:, 1], CODES])
    for name in ("b.ply", "b.npz"):
        fields = [*names, "tilt_1", "label"]
        assert np.array_equal(onecu.read_cloud(tmp_path / name, fields=fields), expected)
    assert np.array_equal(np.load(tmp_path / "b.npy")["label"], CODES)
    assert np.load(tmp_path / "b.npy")["confidence"] == pytest.approx(0.9)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("own_label", [None, "class"])
def test_a_ply_file_keeps_its_properties_comments_and_faces(tmp_path, encoding, own_label):
    fields = dict(zip("xyz", (POSITION + SURVEY_ORIGIN).T, strict=True))
    fields |= {own_label: np.zeros(len(CODES), np.int32)} if own_label else {}
    fields["red"], faces = np.arange(len(CODES)).astype(np.uint8), [(0, 1, 2), (2, 1, 7)]
    source = write_ply(tmp_path / "a.ply", fields, encoding, faces)
    fields[own_label or "label"] = CODES.astype(np.int32 if own_label else np.uint8)
    expected = write_ply(tmp_path / "expected.ply", fields, encoding, faces)
    assert label(source, tmp_path / "b.ply").read_bytes() == expected.read_bytes()
    mesh = trimesh.load(label(source, tmp_path / "c.ply", confidence=True), process=False)
    assert np.ravel(mesh.metadata["_ply_raw"]["vertex"]["data"]["confidence"]) == pytest.approx(0.9)


def test_a_table_becomes_las_with_all_its_numbers(tmp_path):
    position = POSITION + SURVEY_ORIGIN + 0.00012
    rows = np.c_[position, np.arange(len(CODES)), np.linspace(0, 1, len(CODES)), CODES * 0]
    titles = "Easting;Northing;Height;intensity;range;class"
    np.savetxt(tmp_path / "a.csv", rows, "%.5f", ";", "\r\n", titles, comments="")
    with pytest.warns(onecu.Note, match="took Easting"):
        las = laspy.read(label(tmp_path / "a.csv", tmp_path / "b.laz"))
    assert las.xyz == pytest.approx(position, abs=1e-6, rel=0)
    assert las.header.maxs == pytest.approx(position.max(axis=0), abs=1e-6, rel=0)
    assert np.array_equal(las.intensity, rows[:, 3])
    assert np.asarray(las["range"]) == pytest.approx(rows[:, 4], abs=1e-5)
    assert np.array_equal(las.classification, CODES)


def test_an_array_file_gives_an_array_of_codes(tmp_path):
    np.save(tmp_path / "a.npy", POSITION)
    assert np.array_equal(np.load(label(tmp_path / "a.npy", tmp_path / "new" / "b.npy")), CODES)


def test_the_picture_shows_each_class_in_its_colour(tmp_path):
    from PIL import Image

    label(POSITION, None, picture=tmp_path / "a.png", class_names=["ground", "building"])
    red, green, blue = np.array(Image.open(tmp_path / "a.png").convert("RGB"), float).T
    roofs, ground = np.sum(red > 2 * green), np.sum((green > 1.2 * blue) & (red < 2 * green))
    assert 0.15 < roofs / (roofs + ground) < 0.3


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("kept", [0.001, 0.05, 0.6])
def test_a_file_that_is_cut_short_is_refused_and_the_old_output_stays(tmp_path, capfd, name, kept):
    las_of(POSITION).write(tmp_path / name)
    data, old = (tmp_path / name).read_bytes(), label(POSITION, tmp_path / "b.las").read_bytes()
    (tmp_path / name).write_bytes(data[: int(kept * len(data))])
    with pytest.raises(onecu.Error, match=name):
        label(tmp_path / name, tmp_path / "b.las")
    assert (tmp_path / "b.las").read_bytes() == old
    assert len(list(tmp_path.iterdir())) == 2
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_a_lack_of_room_names_the_temporary_files(tmp_path, name):
    las_of(POSITION).write(tmp_path / name)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match="--scratch moves them"):
            label(tmp_path / name, tmp_path / "b.laz")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("out", "phrase"), [("a.las", "overwrite an input"), ("b.csv", "must end")]
)
def test_a_wrong_output_is_refused(tmp_path, out, phrase):
    las_of(POSITION).write(tmp_path / "a.las")
    with pytest.raises(onecu.Error, match=phrase):
        label(tmp_path / "a.las", tmp_path / out)


@pytest.mark.parametrize("suffix", [".las", ".laz", ".ply", ".npy", ".npz"])
def test_only_an_earlier_result_is_replaced(tmp_path, suffix):
    out, other, notes = (tmp_path / f"{name}{suffix}" for name in ("out", "other", "notes"))
    first = label(POSITION, out).read_bytes()
    assert label(POSITION, out, confidence=True).read_bytes() != first
    assert label(POSITION, out).read_bytes() == first
    label(POSITION[1:], other)
    notes.write_text("not a scan")
    for path in (other, notes):
        before = path.read_bytes()
        with pytest.raises(onecu.Error, match=r"would overwrite .* 3,000 points of the array"):
            label(POSITION, path)
        assert path.read_bytes() == before


def test_a_scan_of_as_many_points_without_labels_is_not_replaced(tmp_path):
    np.save(tmp_path / "a.npy", POSITION)
    np.savez(tmp_path / "a.npz", points=POSITION)
    write_ply(tmp_path / "a.ply", dict(zip("xyz", POSITION.T, strict=True)))
    for suffix in ("npy", "npz", "ply"):
        with pytest.raises(onecu.Error, match="would overwrite"):
            label(POSITION, tmp_path / f"a.{suffix}")


def test_an_organised_pcd_file_gets_a_label_for_each_pixel(tmp_path):
    cloud, codes = np.c_[POSITION, CODES], CODES.copy()
    cloud[::7, :3], codes[::7] = np.nan, -1
    write_pcd(tmp_path / "a.pcd", cloud, "binary")
    with pytest.warns(onecu.Note, match="429 points have a NaN"):
        assert np.array_equal(np.load(label(tmp_path / "a.pcd", tmp_path / "b.npy")), codes)


def test_a_comment_does_not_set_the_byte_order_of_a_ply_file(tmp_path):
    source = write_ply(tmp_path / "a.ply", dict(zip("xyz", POSITION.T, strict=True)))
    source.write_bytes(source.read_bytes().replace(b"a test", b"binary_big_endian"))
    assert np.array_equal(onecu.read_cloud(label(source, tmp_path / "b.ply")), POSITION)


def test_a_second_field_of_labels_is_kept_under_another_name(tmp_path):
    np.savez(tmp_path / "a.npz", points=POSITION, classification=CODES, **{"label (old)": -CODES})
    result = np.load(label(tmp_path / "a.npz", tmp_path / "b.npz"))
    assert np.array_equal(result["label_2(old)"], -CODES)
    assert np.array_equal(result["label"], CODES)


def test_fields_that_las_cannot_tell_apart_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", points=POSITION, **{"a" * 32 + end: CODES for end in "12"})
    with pytest.raises(onecu.Error, match="two of its fields would be named"):
        label(tmp_path / "a.npz", tmp_path / "b.las")


def test_points_beyond_the_headers_count_are_not_lost_in_silence(tmp_path):
    las_of(POSITION).write(tmp_path / "a.las")
    data = bytearray((tmp_path / "a.las").read_bytes())
    data[247:255] = (300).to_bytes(8, "little")
    (tmp_path / "a.las").write_bytes(data)
    with pytest.warns(onecu.Note, match="counts 300 points, and it has room for 3000"):
        label(tmp_path / "a.las", tmp_path / "b.las")


@pytest.mark.parametrize(
    ("row", "phrase"),
    [("1,{0};2,{0};3,{0}", "commas as decimal marks"), ("1.{0} 2.5 3.5 6.0,", "left out column 4")],
)
def test_what_was_guessed_or_left_out_of_a_table_is_said(tmp_path, row, phrase):
    (tmp_path / "a.txt").write_text("\n".join(map(row.format, range(100, 150))))
    with pytest.warns(onecu.Note, match=phrase):
        label(tmp_path / "a.txt", tmp_path / "b.npy")
