"""onecu-mlp: tables as people save them, its refusals, and its saved models."""

import re

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from workspace import assert_refused

NAMES = ["day", "Floor area", "rooms", "price"]
QUICK = ("--hidden", "8", "--epochs", 2, "--batch", 16, "--device", "cpu")


def rows():
    values = np.random.default_rng(0).uniform(1, 9, (40, 3)).round(2)
    return [[f"2011-01-{i % 28 + 1:02}", *map(str, row)] for i, row in enumerate(values)]


def joined(table, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in table)


CLEAN = joined([NAMES, *rows()])
SAVED_FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": joined(
        [f'"{c}"'.replace(".", ",") for c in r] for r in [NAMES, *rows()]
    ),
    "tabs": CLEAN.replace(",", "\t"),
    "crlf and a mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "spaces and capitals": CLEAN.replace(",", " , ").upper(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "titles": "Prices,,,\nsep=,\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "no last line end": CLEAN[:-1],
    "a line end in a cell": CLEAN.replace("2011-01-03", '"a, ""b""\nc;d"'),
}


@pytest.fixture
def table(tmp_path):
    def write(text=CLEAN, name="table.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def train(mlp, table, tmp_path):
    def run(text=CLEAN, flags=("--drop", "day")):
        return mlp("--data", table(text), "--out", tmp_path / "model.h5", *QUICK, *flags)

    return run


@pytest.fixture
def predict(mlp, table, tmp_path):
    def run(text=CLEAN, device="cpu"):
        files = ("--data", table(text, "new.csv"), "--out", tmp_path / "out.csv")
        return mlp("predict", "--model", tmp_path / "model.h5", *files, "--device", device)

    return run


def losses(result):
    assert result.returncode == 0, result.stderr
    found = re.findall(r"loss (\d+\.\d{6}),", result.stderr)
    assert found
    return list(map(float, found))


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_saved_form_gives_the_clean_result(train, form):
    assert losses(train(SAVED_FORMS[form])) == losses(train())


def test_a_doubt_can_be_settled(train):
    expected = losses(train("a,b\n1.234,5\n6,7\n", ()))
    assert losses(train("a;b\n1.234;5\n6;7\n", ("--decimal", "point"))) == expected
    assert losses(train("a;b\n1.234;5\n6.0;7\n", ())) == expected
    assert losses(train(",a,b\n0,1.234,5\n1,6,7\n", ("--drop", 1))) == expected


def test_columns_by_name_or_number(train):
    expected = losses(train())
    assert losses(train(joined(row[1:] for row in rows()), ())) == expected
    assert losses(train(joined(rows()), ("--drop", 1, "--target", 4, "--header", "no"))) == expected
    moved = joined([row[3], *row[:3]] for row in [NAMES, *rows()])
    assert losses(train(moved, ("--target", "PRICE", "--drop", "2"))) == expected
    years = CLEAN.replace("price", "1")
    assert losses(train(years, ("--target", 1, "--drop", "day", "--header", "yes"))) == expected


@pytest.mark.parametrize(
    ("text", "flags", "phrase"),
    [
        (CLEAN, (), 'row 2, column 1 ("day"): "2011-01-01" is not a number'),
        ("a,b\r\n1,2\r\n\r\n3,n/a\r\n", (), 'row 4, column 2 ("b"): "n/a" is not'),
        ("1,2\n3,\n", (), "row 2, column 2: the cell is empty"),
        ("1,2\n3,nan\n", (), '"nan" is not a number'),
        ("1,2\n0x10,4\n", (), '"0x10" is not a number'),
        ("1,2\n3,1e39\n", (), "too large for float32"),
        ("1,2\n3,4,5\n6,7\n", (), "row 2 has 3 cells, and row 1 has 2"),
        ("1,2,3\n4,5\n6,7,8\n", (), "row 2 has 2 cells"),
        ("1,two\n3,4\n", (), "pass --header yes"),
        ("0,1,2\n3,4,5\n", (), "pandas"),
        ("a;b\n1,234;5\n6;7\n", (), "--decimal comma"),
        ("a;b\n1,5;5\n1.234;7\n", (), 'row 3, column 1 ("a"): "1.234" has a point'),
        ("a;b\n987;5\n1.234;7\n", (), 'row 3, column 1 ("a"): "1.234" may have a thousands'),
        (",a,b\n0,1,2\n1,3,4\n", (), "column 1 has no name"),
        ("1 2\n3 4\n", (), "separate them with commas"),
        ('a,b\n1,2\n"3,4\n5,6\n', (), "row 3 opens a quote"),
        ("a,b\n1,2\n".encode("utf-16"), (), "UTF-8"),
        ("\n,,\n", (), "is empty"),
        ("a,b\n", (), "no rows"),
        ("a,b\n1,2\n", (), "leaves none of its 1 rows"),
        ("1\n2\n3\n", (), "needs a target and at least one other column"),
        ("a,A,b\n1,2,3\n4,5,6\n", (), '2 columns named "a"'),
        (CLEAN, ("--target", "cost"), 'no column "cost"; it has "day"'),
        (CLEAN, ("--target", "5"), "has columns 1 to 4"),
        ("1,2\n3,4\n", ("--target", "b"), "has no header"),
        ("1e30,1e30\n1e30,1e30\n", (), "not finite after epoch 1; try --scale"),
    ],
)
def test_a_bad_table_is_refused(train, tmp_path, text, flags, phrase):
    assert_refused(train(text, flags), "table.csv", phrase)
    assert not (tmp_path / "model.h5").exists()


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (("--hidden", "8,,4"), "--hidden must be"),
        (("--lr", "0,01"), "--lr must be a number"),
        (("--split", "90"), "--split must be"),
        (("--target", "day"), "--drop names the target"),
        (("--out", "table.csv"), "would overwrite"),
        (("--out", "absent/model.h5"), "cannot write"),
    ],
)
def test_bad_flags(mlp, table, tmp_path, flags, phrase):
    assert_refused(mlp("--data", table(), "--drop", "day", *flags, cwd=tmp_path), phrase)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text('0123456789.,;"\t\r\n e-x', max_size=60))
def test_any_text_trains_or_is_refused(train, text):
    result = train(text, ())
    if result.returncode:
        assert_refused(result, "table.csv")
    else:
        assert len(losses(result)) == 2


def test_predictions_are_in_the_targets_units(train, predict, tmp_path, device):
    logged = losses(train(flags=("--drop", "day", "--scale")))[-1]
    values = np.array([row[1:] for row in rows()], float)
    with h5py.File(tmp_path / "model.h5") as model:
        assert model["features.mean"][()] == pytest.approx(values[:36, :2].mean(0))
        assert model["features.deviation"][()] == pytest.approx(values[:36, :2].std(0))
    tables = {
        "the same": CLEAN,
        "by name": joined([row[2], row[1]] for row in [NAMES, *rows()]),
        "features alone": joined(row[1:3] for row in rows()),
        "no target": joined(["0", *row[1:3]] for row in rows()),
    }
    for form, text in tables.items():
        assert predict(text, device).returncode == 0, form
        errors = np.loadtxt(tmp_path / "out.csv", skiprows=1) - values[:, 2]
        assert np.mean(errors[36:] ** 2) == pytest.approx(logged, rel=1e-5), form


def test_predict_refuses_another_table_or_model(train, predict, tmp_path):
    assert "training loss" in train(flags=("--drop", "day", "--split", 1)).stderr
    assert_refused(predict("rooms,x\n1,2\n"), 'no column "floor area"')
    assert_refused(predict("1,2,3,4,5\n"), "has 5 columns")
    with h5py.File(tmp_path / "model.h5", "r+") as model:
        model.attrs["widths"] = "2\n9\n1\n"
    assert_refused(predict(), "is damaged: fc1.weight")
    with h5py.File(tmp_path / "model.h5", "r+") as model:
        model.attrs["version"] = 2
    assert_refused(predict(), "version 2")
    assert not (tmp_path / "out.csv").exists()
