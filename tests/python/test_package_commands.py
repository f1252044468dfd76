"""The package's commands on folders: labels, faulty scans, odd names, and what they overwrite."""

import os
import resource
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
from workspace import assert_refused

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")

WEIGHTS = onecu.DEMO / "weights.h5"


@pytest.fixture(scope="module")
def digits():
    """The demo's clouds by label. Its model knows a 1 from a few of its points."""
    data = onecu.read_dataset(onecu.DEMO / "digits.h5")
    clouds = dict(zip(data.labels.tolist(), data.clouds, strict=True))
    return clouds | {1: clouds[1][::29]}


@pytest.fixture
def scans(tmp_path, digits):
    """scans("a.xyz", ...) writes the digit 1 under each name, and gives their folder."""

    def write(*names, digit=1):
        for name in names:
            (tmp_path / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(tmp_path / "scans" / name, digits[digit])
        return tmp_path / "scans"

    return write


@pytest.fixture
def predict(command):
    return lambda data, *flags, weights=WEIGHTS: command(
        "predict", "--weights", weights, "--device", "cpu", "--data", data, *flags
    )


def test_scans_beside_a_sub_folder_are_all_read_without_labels(scans, predict):
    result = predict(scans("a.xyz", "b.xyz", "old/c.xyz"))
    answers = [line.split("scans/")[-1].split(" (")[0] for line in result.stdout.splitlines()]
    assert answers == ["a.xyz: class 1", "b.xyz: class 1", "old/c.xyz: class 1"]


def test_lists_and_a_stray_scan_do_not_undo_class_folders(scans):
    folder = scans("car/a.txt", "car/b.txt", "pole/a.txt")
    (folder / "shape_names.txt").write_text("car\npole\n")
    (folder / "sizes.csv").write_text("1,2,3\n4,5,6\n")
    with pytest.warns(onecu.Note, match="did not read shape_names.txt, sizes.csv"):
        assert onecu.read_dataset(folder).labels.tolist() == [0, 0, 1]
    with pytest.warns(onecu.Note) as notes:
        assert onecu.read_dataset(scans("preview.xyz")).labels.tolist() == [0, 0, 1]
    assert "preview.xyz, in no class folder" in str(notes[-1].message)


def test_every_file_of_a_folder_is_read_or_named(scans, digits):
    folder = scans("a.xyz", "c.ptx")
    np.c_[digits[1], np.zeros(len(digits[1]))].astype("f4").tofile(folder / "b.bin")
    (folder / "d.bin").write_bytes(b"not a cloud")
    with pytest.warns(onecu.Note) as notes:
        assert [name[-5:] for name in onecu.read_dataset(folder).names] == ["a.xyz", "b.bin"]
    assert "did not read c.ptx, d.bin" in str(notes[0].message)


def test_numbered_folders_are_labels(scans, predict):
    for digit in (1, 2, 6):
        folder = scans(f"{digit}/a.xyz", digit=digit)
    assert "accuracy: 1.0000 (3 of 3" in predict(folder).stdout
    data = onecu.read_dataset(folder)
    assert (data.labels.tolist(), data.class_names[6]) == ([1, 2, 6], "6")


def test_numbered_folders_go_by_name_in_a_model_with_numbers_for_names(scans, predict):
    folder = scans("40/a.xyz")
    assert "accuracy: 1.0000" in predict(folder, "--class-names", 20, 40, *range(50, 58)).stdout


def test_names_that_cannot_be_matched_give_no_accuracy(scans, predict):
    scans("one/a.xyz")
    folder, names = scans("two/a.xyz", digit=2), ["zero", "one", "two", *"3456789"]
    assert "accuracy: 1.0000" in predict(folder, "--class-names", *names).stdout
    for flags, cause in (((), "--class-names"), (("--class-names", *"abcdefghij"), "no class one")):
        result = predict(folder, *flags)
        assert (result.returncode, len(result.stdout.splitlines())) == (0, 2)
        assert "no accuracy" in result.stderr and cause in result.stderr


def test_infer_scores_a_packed_file_only_if_its_classes_can_be_matched(scans, command, tmp_path):
    folder, packed = scans("01/a.xyz"), tmp_path / "a.h5"
    infer = ["infer", "--weights", WEIGHTS, "--data", packed, "--device", "cpu"]
    command("pack", "--data", folder, "--out", packed)
    assert "accuracy: 1.0000" in command(*infer).stdout
    (folder / "01").rename(folder / "one")
    command("pack", "--data", folder, "--out", packed)
    result = command(*infer)
    assert result.returncode == 0 and "accuracy" not in result.stdout
    assert "no accuracy" in result.stderr


def test_keep_going_lists_the_failures_and_does_the_rest(scans, predict, command, tmp_path):
    folder, out = scans("a.xyz", "c.xyz"), tmp_path / "out.csv"
    (folder / "b.xyz").write_text("1 2 3\n4 five 6\n")
    np.save(folder / "d.npy", np.full((2, 3), 1e300))  # Only the model refuses it.
    assert_refused(predict(folder, "--out", out), "b.xyz", "line 2")
    assert not out.exists()
    result = predict(folder, "--out", out, "--keep-going")
    assert result.returncode == 1
    assert all(words in result.stderr for words in ("b.xyz", "d.npy", "left out 2"))
    assert [line.split(",")[0][-5:] for line in out.read_text().splitlines()[1:]] == [
        "a.xyz",
        "c.xyz",
    ]
    result = command("pack", "--data", folder, "--out", tmp_path / "a.h5", "--keep-going")
    assert (result.returncode, result.stdout) == (1, "clouds: 3\n")
    errors = []
    assert len(onecu.read_dataset(folder, on_error=errors.append).clouds) == 3
    assert "b.xyz" in str(*errors)


def test_names_stay_text(scans, predict, command, tmp_path):
    latin = os.fsdecode(b"caf\xe9")
    folder, out = scans(f"{latin}/{latin}.xyz", "red/\x1b[31m.xyz"), tmp_path / "out.csv"
    assert command("convert", WEIGHTS, tmp_path / f"{latin}.h5").returncode == 0
    names = ["--class-names", "0", "a;=1+1", *"23456789"]
    printed = predict(folder, *names, weights=tmp_path / f"{latin}.h5").stdout
    assert "caf\\xe9.xyz: a;=1+1" in printed and "/?[31m.xyz" in printed
    predict(folder, *names, "--out", out)
    assert b"caf\xe9.xyz," in out.read_bytes()
    assert out.read_bytes().endswith(b',"a;=1+1"\n')
    packed = command("pack", "--data", folder, "--out", tmp_path / "a.h5")
    assert packed.stdout == "clouds: 2\nclasses: caf\\xe9, red\n"


def test_no_input_and_no_file_of_another_kind_is_overwritten(scans, predict, command, tmp_path):
    folder, params, clouds = scans("a.csv", "b.csv"), tmp_path / "params", tmp_path / "clouds.h5"
    params.mkdir()
    shutil.copy(onecu.DEMO / "digits.h5", clouds)
    weights = shutil.copy(WEIGHTS, tmp_path / "weights.h5")
    for name in ("params/fc3.bias.txt", "notes.csv", "scan.bin"):
        (tmp_path / name).write_text("1\n2\n")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert_refused(predict(folder, "--out", folder / "a.csv"), "overwrite an input")
    assert_refused(predict(folder, "--out", params / "fc3.bias.txt"), "txt weights")
    assert_refused(predict(folder, "--out", tmp_path / "notes.csv"), "not a CSV of predictions")
    assert_refused(predict(folder, "--out", tmp_path / "labelled.las"), "onecu segment")
    assert_refused(predict(folder, "--out", tmp_path / "labelled.pcd"), "suffix")
    assert_refused(command("convert", WEIGHTS, clouds), "not weights")
    assert_refused(command("convert", weights, weights), "overwrite an input")
    assert_refused(command("pack", "--data", folder, "--out", weights), "overwrite")
    with pytest.raises(onecu.Error, match="not weights"):
        onecu.PointNet.load(WEIGHTS, device="cpu").save(tmp_path / "scan.bin")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
    for _ in range(2):  # Its own output is replaced, and is not taken for a scan.
        assert predict(folder, "--out", folder / "out.csv").returncode == 0
        assert len((folder / "out.csv").read_text().splitlines()) == 3


def test_links_and_pipes_are_written_through(scans, predict, tmp_path):
    folder, link, pipe = scans("a.xyz"), tmp_path / "link.csv", tmp_path / "pipe.csv"
    link.symlink_to("target.csv")
    predict(folder, "--out", link)
    written = (tmp_path / "target.csv").read_text()
    assert link.is_symlink() and written.startswith("name,label")
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    predict(folder, "--out", pipe)
    assert pipe.is_fifo() and os.read(reader, 1 << 16).decode() == written
    os.close(reader)
    assert predict(folder, "--out", "/dev/stdout").stdout == written


@pytest.mark.parametrize("name", ["clouds.h5", "weights.h5", "weights.safetensors", "params"])
def test_a_full_disk_is_one_line_and_leaves_nothing(tmp_path, name):
    out = tmp_path / "new" / name
    packing = ["pack", "--data", onecu.DEMO / "digits.h5", "--out", out]
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "onecu",
            *(packing if "clouds" in name else ["convert", WEIGHTS, out]),
        ],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert_refused(result, out, "File too large")
    assert not any(tmp_path.iterdir())


def test_a_stack_with_its_channels_first_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = np.ones((10, 3, 32), "f4")
    with pytest.raises(onecu.Error, match=r"\[3, 32\].*transpose it, or .*--columns"):
        onecu.read_dataset(tmp_path / "a.h5")
    assert onecu.read_dataset(tmp_path / "a.h5", channels=32).clouds[0].shape == (3, 32)


def test_an_unknown_command_gets_the_list(command):
    result = command("nonsense", "--data", "tile.las")
    assert_refused(result, "nonsense: is neither a command", "predict, ", "train, ", "infer, ")
