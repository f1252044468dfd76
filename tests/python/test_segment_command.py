"""`onecu segment` on single tiles, on folders, and under mpirun."""

import os
import shutil
import subprocess
import sys

import laspy
import numpy as np
import pytest
import torch
from tiles import las_of, town
from workspace import assert_refused

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")

POSITION, CODES = town(1500)
SETTINGS = ("--frame", "block", "--block", 20, "--points", 256, "--codes", 2, 6, "--device", "cpu")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """A module whose logits say whether a point is over 2 m high."""
    module = torch.nn.Sequential(torch.nn.Conv1d(3, 2, 1)).eval()
    module[0].weight.data = torch.tensor([[0.0, 0, 0], [0, 0, 1]])[..., None]
    module[0].bias.data = torch.tensor([0, -2.0])
    path = tmp_path_factory.mktemp("model") / "weights.h5"
    onecu.from_module(module, torch.rand(2, 3, 50), device="cpu").save(path)
    return path


@pytest.fixture
def tiles(tmp_path):
    (tmp_path / "tiles" / "north").mkdir(parents=True)
    for name in ("a.las", "b.LAZ", "north/a.las"):
        las_of(POSITION, CODES).write(tmp_path / "tiles" / name)
    return tmp_path / "tiles"


def test_a_tile_is_labelled_and_scored(command, weights, tiles):
    files = ("--data", tiles / "a.las", "--out", tiles / "c.laz", "--confidence")
    result = command("segment", "--weights", weights, *files, *SETTINGS)
    assert result.stdout.splitlines()[-1] == "mIoU 1.0000, accuracy 1.0000", result.stderr
    logits = np.where(CODES == 6, 3, 2)
    confidence = np.asarray(laspy.read(tiles / "c.laz").confidence)
    assert confidence == pytest.approx(1 / (1 + np.exp(-logits)), abs=1e-4)


def test_a_folder_keeps_its_names_and_a_faulty_tile_can_be_passed_over(command, weights, tiles):
    (tiles / "broken.laz").write_bytes(b"LASF")
    (tiles / "out").mkdir()
    shutil.copy(tiles / "a.las", tiles / "out" / "earlier.las")
    files = ("--data", tiles, "--out", tiles / "out", "--format", "npy", "--keep-going")
    result = command("segment", "--weights", weights, *files, *SETTINGS)
    assert result.returncode == 1
    assert "broken.laz" in result.stderr.splitlines()[0]
    written = sorted((tiles / "out").rglob("*.npy"))
    assert [str(path.relative_to(tiles / "out")) for path in written] == [
        *("a.npy", "b.npy", "north/a.npy")
    ]
    assert all(np.array_equal(np.load(path), CODES) for path in written)
    assert f"{3 * np.sum(CODES == 2):,}" in result.stdout


def test_a_tile_inside_the_data_is_never_replaced(command, weights, tiles):
    before = (tiles / "north/a.las").read_bytes()
    files = ("--data", tiles, "--out", tiles / "north")
    assert_refused(command("segment", "--weights", weights, *files, *SETTINGS), "north/a.las")
    assert (tiles / "north/a.las").read_bytes() == before


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")
def test_ranks_share_a_folder(weights, tiles, tmp_path):
    words = ["segment", "--weights", weights, "--data", tiles, "--out", tmp_path / "out", *SETTINGS]
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    launch = ["mpirun", "--oversubscribe", "-n", "2", sys.executable, "-m", "onecu"]
    text = subprocess.check_output([*launch, *map(str, words)], env=os.environ | allowed, text=True)
    assert text.count("1,500 points in") == 3
    assert "rank 0's tiles" in text
    assert "rank 1's tiles" in text
    for name in ("a.las", "north/a.las"):
        assert (tmp_path / "out" / name).read_bytes() == (tiles / name).read_bytes()


@pytest.mark.parametrize(
    ("out", "phrase"), [(".", "would overwrite an input"), ("c.las", "must be a folder")]
)
def test_a_wrong_place_for_a_folders_tiles_is_refused(command, weights, tiles, out, phrase):
    files = ("--data", tiles, "--out", tiles / out)
    assert_refused(command("segment", "--weights", weights, *files, *SETTINGS), phrase)


def test_a_classifier_labels_no_points(command, tiles):
    files = ("--data", tiles / "a.las", "--out", tiles / "labelled.las")
    for name, phrase in (("predict", "onecu segment"), ("segment", "one answer for a whole cloud")):
        assert_refused(command(name, "--weights", onecu.DEMO / "weights.h5", *files), phrase)
    assert not (tiles / "labelled.las").exists()


def test_a_trained_checkpoint_labels_a_scan_in_the_scanners_order(command, shared, tmp_path):
    """Two shuffles of this scan agree on about 89% of its points. Without one, 5% do."""
    data = shared / "data/segmentation"
    words = ["--weights", data / "pointnet2_semantickitti.pth", "--data", data / "kitti_000008.bin"]
    words += ["--frame", "sensor", "--points", 17238, "--set", "interpolation=tensorflow"]
    words += ["--subtract", 0, 0, 0, 0.5, "--divide", 70, 70, 3, 0.5, "--votes", 1]
    command("segment", *words, "--out", tmp_path / "labels.npy")
    expected = np.load(data / "kitti_000008_expected.npz")
    assert np.mean(np.load(tmp_path / "labels.npy")[expected["order"]] == expected["labels"]) > 0.85


def test_the_scene_has_four_classes_and_overwrites_no_other_tile(command, tiles):
    assert command("scene", "--out", tiles / "scene.laz", "--size", 64).returncode == 0
    codes, counts = np.unique(laspy.read(tiles / "scene.laz").classification, return_counts=True)
    assert codes.tolist() == [2, 5, 6, 64]
    assert 0.005 < counts[3] / counts.sum() < 0.015
    assert_refused(command("scene", "--out", tiles / "a.las"), "would overwrite")


def test_two_tiles_do_not_share_a_picture(command, weights, tiles, tmp_path):
    shutil.copy(tiles / "b.LAZ", tiles / "a.laz")
    files = ("--data", tiles, "--picture", tmp_path / "pictures")
    assert_refused(command("segment", "--weights", weights, *files, *SETTINGS), "would hold both")


def test_an_output_folder_that_holds_every_tile_is_refused(command, weights, tiles):
    files = ("--data", tiles.parent, "--out", tiles)
    assert_refused(command("segment", "--weights", weights, *files, *SETTINGS), "all the tiles")
