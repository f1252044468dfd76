"""Tables of points as people, spreadsheets and other programs write them."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")

POINTS = (np.random.default_rng(0).random((30, 3)) * 4 + 1).round(2)
SURVEY = (POINTS + np.array([500123, 4485513, 1200])).round(2)


def rows(form="{} {} {}", points=POINTS):
    """`i` counts the rows, and `id` is distinct but in no order."""
    lines = (form.format(*p, i=i + 1, id=i * 37 % 101) for i, p in enumerate(points.tolist()))
    return "".join(f"{line}\n" for line in lines)


@pytest.fixture
def read(tmp_path, recwarn):
    """read(text) gives the cloud and the notes."""

    def run(text, name="a.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        recwarn.clear()
        cloud = onecu.read_cloud(tmp_path / name, **options)
        return cloud, "\n".join(str(note.message) for note in recwarn)

    return run


# Each holds POINTS, and gives a note with these words, or none.
SAME_POINTS = {
    "an empty note": ("id,x,y,z,note\n" + rows("{i},{},{},{},"), ""),
    "units": ("id X [m] Y [m] Z [m]\n" + rows("{i} {} {} {}"), ""),
    "a row of units": ("id,x,y,z\n-,m,m,m\n" + rows("{i},{},{},{}"), ""),
    "a prefix": ("id,pos_x,pos_y,pos_z\n" + rows("{i},{},{},{}"), "pos_x, pos_y, pos_z"),
    "velocities first": ("vel_x,vel_y,vel_z,posX,posY,posZ\n" + rows("0,1,0,{},{},{}"), "posX"),
    "another prefix": ("t,lidar_x,lidar_y,lidar_z\n" + rows("0.5,{},{},{}"), "lidar_x"),
    "a survey": ("Point,Easting,Northing,Elevation\n" + rows("{i},{},{},{}"), "Easting, North"),
    "northing first": ("P,N,E,Z,D\n" + rows("{id},{1},{0},{2},TREE"), "E, N, Z"),
    "longer titles": ("Pt,Grid Northing,Grid Easting,Kote\n" + rows("{i},{1},{0},{2}"), "Grid E"),
    "a sentence": ("Point cloud of car\n" + rows("{} {} {} 0.5"), "Point, cloud, of"),
    "a sentence about axes": ("The x y and z of a car\n" + rows(), ""),
    "a clock": (rows("1600000000.{i:03} {} {} {}"), "column 2, column 3, column 4"),
    "a trajectory": ("# timestamp tx ty tz\n" + rows("0.{i:02} {} {} {}"), "tx, ty, tz"),
    "VeloView": (
        "intensity,Points_m_XYZ:0,Points_m_XYZ:1,Points_m_XYZ:2\n" + rows("4,{},{},{}"),
        "Points_m_XYZ:0",
    ),
    "other words": ("Punkt;Rechts;Hoch;Höhe\n" + rows("{id};{};{};{}"), "Rechts, Hoch, Höhe"),
    "titles of two words": ("Point ID X Y Z\n" + rows("{i} {} {} {}"), ""),
    "row numbers alone": (rows("{i} {} {} {}"), "column 2, column 3, column 4"),
    "point numbers alone": (rows("{id},{},{},{},kerb"), "column 2, column 3, column 4"),
    "point names": (rows("P{i},{},{},{}"), "column 2, column 3, column 4"),
    "a wider table": (rows("{} {} {} 7 7"), "column 1, column 2, column 3"),
    "pandas": (",0,1,2\n" + rows("{i},{},{},{}"), "line 1, which numbers the columns"),
    "pandas without an index": ("0,1,2\n" + rows("{},{},{}"), "line 1, which numbers"),
    "write.csv": ('"","V1","V2","V3"\n' + rows('"{i}",{},{},{}'), "column 2"),
    "write.csv twice": ('"","X","x","y","z"\n' + rows('"{i}",{i},{},{},{}'), ""),
    "write.csv2": ('"";"X1";"X2";"X3"\n' + rows('"{i}";{};{};{}').replace(".", ","), "column 2"),
    "write.table": ('"z" "x" "y"\n' + rows('"{id}" {2} {0} {1}'), ""),
    "ParaView": ('"T","Points:0","Points:1","Points:2"\n' + rows("9.5,{},{},{}"), "Points:0"),
    "CloudCompare": ("//X,Y,Z,Scalar field\n30\n" + rows("{},{},{},1"), ""),
    "COLMAP": (
        "# 3D point list with one line of data per point:\n"
        "#   POINT3D_ID, X, Y, Z, R, G, B, ERROR, TRACK[] as (IMAGE_ID, POINT2D_IDX)\n"
        "# Number of points: 30, mean track length: 2.5\n"
        + rows("{id} {} {} {} 9 9 9 0.4 1 5 2 6", POINTS[:15])
        + rows("20{id} {} {} {} 9 9 9 0.4 1 5 2 6 3 7", POINTS[15:]),
        "differ in length",
    ),
    "a comment that names columns": ("# columns: x y z\n" + rows("{} {} {} 0.5"), ""),
    "decimal commas": (rows().replace(".", ","), ""),
    "quoted decimal commas": (rows('"{}","{}","{}"').replace(".", ","), ""),
    "three decimals": (rows("{:.3f};{:.3f};{:.3f}").replace(".", ","), "commas as decimal marks"),
    "Fortran": (rows("  {:.5E}  {:.5E}  {:.5E}").replace("E", "D"), ""),
    "two scans": ("15\n" + rows(points=POINTS[:15]) + "15\n" + rows(points=POINTS[15:]), ""),
    "a title with numbers": ("Scan 12 of 40\n" + rows(), "line 1 as a title"),
    "a long preamble": ("key: value\n" * 50 + rows(), ""),
    "joined files": ("".join("x y z\n" + rows(points=p) for p in np.split(POINTS, 2)), ""),
    "a total": ("id,x,y,z\n" + rows("{i},{},{},{}") + "Total,90.1,90.2,90.3\n", "totals"),
    "a cell of two lines": ("note,x,y,z\n" + rows('"a\nb",{},{},{}'), ""),
    "inch marks": ("x,y,z,note\n" + rows('{},{},{},6" pipe'), ""),
    "write.table with another column first": ('"t" "x" "y" "z"\n' + rows('"{i}" 0.5 {} {} {}'), ""),
    "write.table with a factor first": ('"c" "x" "y" "z"\n' + rows('"p{i}" "a b" {} {} {}'), ""),
    "a last column without a title": ("Nr X Y Z\n" + rows("{i} {} {} {} 7"), ""),
    "an index that repeats": (",0,1,2\n" + rows("4,{},{},{}"), "column 2, column 3"),
    "two indices": (",,0,1,2\n" + rows("4,{i},{},{},{}"), "column 3, column 4"),
    "pandas twice": (",Unnamed: 0,0,1,2\n" + rows("{i},{i},{},{},{}"), "numbers the columns"),
    "pandas with a named index": ("id,0,1,2\n" + rows("{i},{},{},{}"), "numbers the columns"),
    "pandas with a label": ("0,1,2,label\n" + rows("{},{},{},1"), "numbers the columns"),
    "pandas with a class": ("0,1,2,label\n" + rows("{},{},{},chair"), "numbers the columns"),
    "pandas from 1": (",1,2,3\n" + rows("{i},{},{},{}"), "numbers the columns"),
    "MATLAB": (
        "Color_1,Color_2,Color_3,Location_1,Location_2,Location_3\n" + rows("7,8,9,{},{},{}"),
        "Location_1",
    ),
    "a receiver's place": ("lidar_x,lidar_y,lidar_z,lon,lat,alt\n" + rows("{},{},{},1,2,3"), "lid"),
    "two heights": ("east,north,up,height\n" + rows("{},{},{},1"), "east, north, up"),
    "a point measured twice": (rows("{i},{},{},{}").replace("\n30,", "\n7,"), "column 2, column 3"),
    "a control point": ("CP" + rows("{i},{},{},{},EP").replace(",EP", "", 1), "column 2, column"),
    "a number in one description": (rows("{i} {} {} {} OAK").replace("OAK", "12 OAK", 1), "differ"),
    "a remark on one row": (rows().replace("\n", " # mark 1\n", 1), "differ in length"),
    "several tabs": (rows("{}\t\t{}\t\t{}"), "column 1, column 3, column 5"),
}


@pytest.mark.parametrize("case", SAME_POINTS)
def test_the_points_are_found_and_each_guess_is_said(read, case):
    text, words = SAME_POINTS[case]
    cloud, notes = read(text)
    np.testing.assert_array_equal(cloud, POINTS)
    assert words in notes if words else notes == ""


@pytest.mark.parametrize(("thousands", "decimal"), [",.", ".,", " ,", "'."])
def test_grouped_thousands(read, thousands, decimal):
    marks = str.maketrans(",.", thousands + decimal)
    np.testing.assert_array_equal(read(rows("{:,};{:,};{:,}", SURVEY).translate(marks))[0], SURVEY)


def test_a_grids_whole_coordinates_are_not_row_numbers(read):
    grid = np.array([(x, y, x * y / 8) for y in range(3) for x in range(5)])
    np.testing.assert_array_equal(read(rows("{:g} {:g} {} 0.5", grid))[0], grid)
    voxels = np.array([(0, 1, 2), (5, 1, 2), (7, 7, 7)])
    np.testing.assert_array_equal(read(rows("{},{},{}", voxels))[0], voxels)


def test_a_surveys_point_numbers_may_repeat_and_its_heights_be_whole(read):
    expected = np.c_[SURVEY[:, :2], np.full(30, 100)]
    np.testing.assert_array_equal(read(rows("7,{},{},100,TREE", SURVEY))[0], expected)


def test_what_the_file_cannot_settle_stays_a_coordinate_with_a_note(read):
    cloud, notes = read(rows("4 {} {} {}"))
    assert cloud[0, 0] == 4 and "column 1 has only whole numbers" in notes
    cloud, notes = read("1 2 3\n" + rows())
    assert len(cloud) == 31 and "took line 1 as a point" in notes


def test_fields_are_found_beside_titles_of_several_words(read):
    text = "//X Y Z Scalar field Nx Ny Nz\n" + rows("{} {} {} 0.5 0 0 1")
    assert read(text, channels=6)[0][0, 3:].tolist() == [0, 0, 1]
    assert read(text, fields="x,y,z,Scalar field")[0][0, 3] == 0.5


def test_components_may_count_from_one(read):
    text = "Points_1,Points_2,Points_3\n" + rows("{},{},{}")
    np.testing.assert_array_equal(read(text, fields="x,y,z")[0], POINTS)


def test_a_pts_file_has_leicas_fields(read):
    text = "30\n" + rows("{} {} {} -1200 9 8 7")
    assert read(text, "a.pts", fields="x,y,z,blue,intensity")[0][0, 3:].tolist() == [7, -1200]


def test_the_scans_of_a_ptx_file_are_moved_and_joined(read):
    grid = rows("{} {} {} 0.25") + "0 0 0 0.5\n"
    still = "31\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"
    turned = "1\n31\n9 0 0\n0 1 0\n-1 0 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n9 0 0 1\n"
    x, y, z = POINTS.T
    expected = np.c_[np.r_[POINTS, np.c_[9 - y, x, z]], np.full(60, 0.25)]
    np.testing.assert_allclose(read(still + grid + turned + grid, "a.ptx", channels=4)[0], expected)
    with pytest.raises(onecu.Error, match="30 of its 31 points"):
        read(still + rows(), "a.ptx")


@pytest.mark.parametrize("marks", [",.", ".,"])
def test_thousands_may_be_grouped_only_after_the_coordinates(read, marks):
    text = "x;y;z;intensity\n" + rows("{};{};{};1,{i:03}").translate(str.maketrans(",.", marks))
    cloud, notes = read(text, channels=4)
    np.testing.assert_array_equal(cloud, np.c_[POINTS, np.arange(1001, 1031)])
    assert f'took "1{marks[0]}001" as 1001' in notes


THOUSANDS = rows("{:,.0f}\t{:,.0f}\t{:,.0f}", POINTS * 500)
COMMAS_TWICE = rows("{:.2f},{:.2f},{:.2f}").replace(".", ",")
REFUSED = {
    "transposed": ("\n".join(" ".join(map(str, c)) for c in POINTS.T), r"\[3, 30\].*transpose"),
    "thousands": (THOUSANDS, 'line 1: "1,775" may be 1775 or 1.775.*--decimal'),
    "thousands with points": (THOUSANDS.replace(",", "."), '"1.775" may be 1775'),
    "commas twice": ("x,y,z\n" + COMMAS_TWICE, "line 2: commas seem both"),
    "commas twice without a header": (COMMAS_TWICE, "line 1: commas seem both"),
    "cut short": ("30\n" + rows(points=POINTS[:15]), "declares 30 points and 15 follow"),
    "cut short below a header": ("99\nx y z\n" + rows(), "line 1 declares 99"),
    "colours first": ("r,g,b,u,v,w\n" + rows("9,8,7,{},{},{}"), "--fields among r, g, b, u"),
    "a second scan cut short": ("30\n" + rows() + "99\n" + rows(), "line 32 declares 99"),
    "a bad cell": ("A title\n\nx,y,z\n1,2,3\n\n4,5,n/a\n", 'line 6, column 3: "n/a"'),
    "an empty column": (rows("{},,{},0.5,0.5"), "line 1, column 2: the value is missing"),
    "a stray comma": (rows("{},{},{}") + "1.5,2,5,3.5\n", "line 31 has 4 numbers"),
    "a lost cell": (rows("{} {} {} 9") + "1.5 2.5 9\n", "line 31 has 3 numbers"),
    "an open quotation": (rows("{},{},{},a") + '1,2,3,"a\n4,5,6,b\n', "line 31 opens"),
    "z in the wrong place": ("z,a,b\n" + rows("{},{},{}"), "--columns"),
    "two rows on one line": (rows() + "1.5 2.5 3.5 4.5 5.5 6.5\n", "line 31 has 6 numbers"),
    "a title too few": ("t x y z\n" + rows("{i} 0.5 {} {} {}"), "4 titles for 5 columns"),
    "named rows": ("x,1.5,2,3,4\ny,1,2.5,3,4\nz,1,2,3.5,4\n", "transpose"),
    "UTF-16": (rows().encode("utf-16"), "save it as UTF-8"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_could_be_misread_is_refused_with_its_cause(read, case):
    text, message = REFUSED[case]
    with pytest.raises(onecu.Error, match=f"a.csv: .*{message}"):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    np.testing.assert_allclose(read(THOUSANDS, decimal=".")[0], POINTS * 500)
    cloud, notes = read(rows("{i} {1} {0} {2}"), columns=["id", "y", "x", "z"])
    np.testing.assert_array_equal(cloud, POINTS)
    assert notes == ""
    assert read(rows("{i} {} {} {}"), columns="x,y,z")[0][:, 0].tolist() == list(range(1, 31))


def test_channels_and_fields(read):
    text = "//X Y Z R G B Nx Ny Nz Intensity\n30\n" + rows("{} {} {} 200 100 50 0 0 1 0.75")
    assert read(text, channels=6)[0][0, 3:].tolist() == [0, 0, 1]
    assert read(text, channels=4)[0][0, 3] == 0.75
    assert read(text, fields="x,y,z,blue,normal_z")[0][0].tolist() == [*POINTS[0], 50, 1]
    with pytest.raises(onecu.Error, match=r"5 channels are needed; choose with --fields among X"):
        read(text, channels=5)
    with pytest.raises(onecu.Error, match=r"has no field range; .* among X, Y, Z, R"):
        read(text, fields="x,y,z,range")

    fields = ["x", "y", "z", "intensity"]
    cloud, notes = read(rows("{} {} {} 0.75"), fields=fields)
    assert cloud[0, 3] == 0.75 and "column 4 as x, y, z, intensity" in notes
    with pytest.raises(onecu.Error, match=r"has no field intensity; .*--columns"):
        read(rows("{} {} {} 0.5 0.75"), fields=fields)
    assert read(rows("{} {} {} 9 8 7"), "a.xyzrgb", fields="x,y,z,green")[0][0, 3] == 8


@given(
    seed=st.integers(0, 1000),
    count=st.integers(1, 300),
    order=st.permutations(["x", "y", "z", "intensity", "id", "note"]),
    separator=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252"]),
)
def test_what_the_csv_module_writes_is_read_back(
    tmp_path_factory, seed, count, order, separator, decimal, quoting, line_end, encoding
):
    generator = np.random.default_rng(seed)
    cloud = generator.normal(size=(count, 4)) * 10.0 ** generator.integers(-6, 7)
    fields, path = ["x", "y", "z", "intensity"], tmp_path_factory.mktemp("table") / "a.csv"
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(
            file, order, delimiter=separator, quoting=quoting, lineterminator=line_end
        )
        writer.writeheader()
        for index, point in enumerate(cloud.tolist()):
            cells = [repr(value).replace(".", decimal) for value in point]
            writer.writerow(dict(zip(fields, cells, strict=True), id=index, note="é, a; b"))
    np.testing.assert_array_equal(onecu.read_cloud(path, fields=fields), cloud)
