"""Training a segmenter: its data, its held-out areas, and what the result remembers."""

import csv
import json

import h5py
import laspy
import numpy as np
import pytest
import torch
from tiles import Rule, las_of, town, write_ply
from torch import nn
from workspace import assert_refused

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")

from onecu._presets import new_weights  # noqa: E402
from onecu._segmentation.fresh_weights import with_strong_offsets  # noqa: E402
from onecu._segmentation.progress import Progress  # noqa: E402
from onecu._segmentation.row_file import Scratch  # noqa: E402
from onecu._segmentation.training_data import DataOptions, read_training_data  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::onecu.Note")
QUICK = {"block": 20, "points": 256, "device": "cpu"}
TINY = {"centres": [32, 8, 4, 2], "neighbours": [4, 4, 2, 2]}


def small_model(channels=3, classes=3):
    torch.manual_seed(0)
    layers = nn.Conv1d(channels, 32, 1), nn.BatchNorm1d(32), nn.ReLU(), nn.Conv1d(32, classes, 1)
    return onecu.from_module(nn.Sequential(*layers).eval(), torch.rand(2, channels, 40))


def with_poles(seed):
    """One point in a hundred is on a pole, above the roofs, and has the code 65."""
    position, codes = town(20_000, (100, 60), seed)
    position[::100, 2], codes[::100] = np.linspace(8, 12, 200).round(2), 65
    return position, codes


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiles")
    for seed, name in enumerate(("tile.laz", "other.las")):
        las_of(*with_poles(seed)).write(folder / name)
    small_model().save(folder / "small.h5")
    return folder


@pytest.fixture
def sampler():
    with Scratch(None) as scratch:
        yield lambda *data, **options: read_training_data(
            data, DataOptions(**options), scratch, Progress()
        )


def numbered(tmp_path, position, codes):
    """Each point's number is a field, so that a batch shows which points it holds."""
    fields = dict(zip("xyz", position.T, strict=True))
    fields |= {"number": np.arange(len(codes), dtype=np.int32), "label": codes.astype(np.int32)}
    return write_ply(tmp_path / "numbered.ply", fields)


def remembered(model):
    return json.loads(model._checkpoint.metadata.settings["segment"])


def numbers_in(inputs, layout):
    return np.rint(inputs[..., 3].astype(float) * layout.divide[3] + layout.subtract[3]).astype(int)


def test_the_two_commands_learn_rare_poles_and_keep_their_codes(command, folder, tmp_path):
    run, names = tmp_path / "run", ["ground", "roof", "=pole"]
    flags = [
        "--model",
        folder / "small.h5",
        "--data",
        folder / "tile.laz",
        "--block",
        20,
        "--points",
        512,
    ]
    flags += ["--class-names", *names, "--out", run, "--test", folder / "other.las"]
    trained = command("train", *flags, "--device", "cpu")
    assert trained.returncode == 0, trained.stderr
    with (run / "report.csv").open() as file:
        report = list(csv.DictReader(file))
    assert [row["class"] for row in report] == ["ground", "roof", "'=pole"]
    assert min(float(row["iou"]) for row in report) > 0.5
    assert all(row["iou"] in trained.stdout for row in report)
    assert len((run / "metrics.csv").read_text().splitlines()) == 31

    files = ["--weights", run, "--data", folder / "other.las", "--out", tmp_path / "out.las"]
    labelled = command("segment", *files, "--device", "cpu")
    assert labelled.stdout.splitlines()[-5:] == trained.stdout.splitlines()[-5:]
    written = np.asarray(laspy.read(tmp_path / "out.las").classification)
    assert set(written) == {2, 6, 65}
    assert np.mean(written == with_poles(1)[1]) > 0.99
    assert onecu.load(run).class_names == names
    other_data = command("train", *flags, "--resume", "--validation", 0.4, "--device", "cpu")
    assert_refused(other_data, "other data or flags")


def test_ignored_points_are_neighbours_and_nothing_else(sampler, tmp_path):
    position, codes = with_poles(0)
    codes[(position[:, 0] < 40) | (np.arange(len(codes)) % 6 == 1)] = 1
    path = numbered(tmp_path, position, codes)
    blocks = sampler(path, block=20, fields=["number"], ignore=[1])
    batch = blocks.draw(16, np.random.default_rng(0))
    truth = codes[numbers_in(batch.inputs, blocks.layout)]
    assert np.array_equal(np.take([2, 6, 65, 1], batch.labels), truth)
    assert 0.1 < np.mean(batch.labels == -1) < 0.5

    epochs = []
    model = onecu.train_segmenter(
        path, model=small_model(), ignore=[1], epochs=3, on_epoch=epochs.append, **QUICK
    )
    assert np.isfinite([epoch.loss for epoch in epochs]).all()
    result = onecu.segment(model, path)
    assert 1 not in result.labels
    assert result.scores.confusion.sum() == np.sum(codes != 1)


@pytest.mark.parametrize("points", [128, 4096], ids=["dense", "sparse"])
def test_validation_holds_out_whole_blocks_and_scores_each_point_once(sampler, tmp_path, points):
    position, codes = with_poles(0)
    position[0, :2] = 0
    blocks = sampler(
        numbered(tmp_path, position, codes), block=20, points=points, fields=["number"]
    )
    layout = blocks.layout
    model = Rule(lambda c: np.searchsorted([2, 6, 65], codes[numbers_in(c, layout)]), 4, 3)
    scores = blocks.score(model)
    held = np.unique(numbers_in(np.concatenate(model.seen), layout))
    squares = (position[:, :2] // 20) @ [10, 1]
    assert np.array_equal(held, np.flatnonzero(np.isin(squares, squares[held])))
    assert np.array_equal(scores.confusion, np.diag(np.unique(codes[held], return_counts=True)[1]))
    assert 0.15 < len(held) / len(codes) < 0.25

    inputs = blocks.draw(200, np.random.default_rng(0), augment=False).inputs
    drawn = numbers_in(inputs, layout)
    assert not np.isin(drawn, held).any()
    assert len(np.unique(drawn)) > 0.6 * (len(codes) - len(held))
    assert np.abs(inputs[..., :2]).max() <= 0.5
    assert np.ptp(position[drawn] - 20 * inputs[..., :3], axis=1).max() < 1e-4  # Only a shift.


def test_normals_turn_with_their_points(sampler, tmp_path):
    position, codes = town(2000, (19, 19))
    normals = (position - [10, 10, 0]) * [0.05, 0.05, 0]
    fields = dict(zip(["x", "y", "z", "nx", "ny", "nz"], np.c_[position, normals].T, strict=True))
    path = write_ply(tmp_path / "a.ply", fields | {"class": codes.astype(np.uint8)})
    blocks = sampler(path, block=20, validation=0)
    assert blocks.layout.fields == ["x", "y", "z", "nx", "ny"]
    for cloud in blocks.draw(8, np.random.default_rng(0)).inputs:
        for axis in (0, 1):
            assert np.corrcoef(cloud[:, axis], cloud[:, 3 + axis])[0, 1] > 0.99


@pytest.mark.parametrize(
    ("tile", "options", "phrase"),
    [
        (town(400, (200, 200)), {}, r"holds \d of its 400 points.*raise --block"),
        (town(), {"ignore": [2, 6]}, "every point has an ignored code"),
        ((town()[0], None), {}, "has the code 0.*ever classified"),
        (town(), {"block": None}, "give --block"),
        (town(), {"class_names": ["a", "b", "c"]}, "3 class names for the codes 2, 6"),
        (town(), {"class_weights": [1]}, "1 class weights for 2 classes"),
        (town(), {"fields": ["classification"]}, "is the label, and not an input"),
        (town(), {"warp": 1}, "warp is not part of a segmenter's recipe"),
        (town(), {"model": "pointnet2_cls_ssg"}, "one answer for a whole cloud"),
    ],
)
def test_what_cannot_be_trained_is_refused_at_once(tmp_path, tile, options, phrase):
    las_of(*tile).write(tmp_path / "a.las")
    with pytest.raises(onecu.Error, match=phrase):
        onecu.train_segmenter(tmp_path / "a.las", **QUICK | options)


def test_a_preset_remembers_its_layout_in_any_file_and_can_be_trained_further(folder, tmp_path):
    position, codes = town(600, (30, 15))
    las = las_of(position, codes)
    las.intensity = 1000 + 100 * codes
    las.write(tmp_path / "a.las")
    options = {"epochs": 1, "steps": 2, "batch": 2, "device": "cpu"}
    model = onecu.train_segmenter(tmp_path / "a.las", settings=TINY, block=10, points=64, **options)
    layout = remembered(model)
    assert (layout["version"], layout["block"], layout["codes"]) == (1, 10, [2, 6])
    assert layout["subtract"][3] == pytest.approx(np.mean(las.intensity))
    model.save(tmp_path / "a.safetensors")
    loaded = onecu.load(tmp_path / "a.safetensors", device="cpu")
    first, second = (onecu.segment(m, tmp_path / "a.las", votes=1) for m in (model, loaded))
    assert np.array_equal(first.confidence, second.confidence)

    las.intensity = 10 * codes
    las.write(tmp_path / "a.las")
    with pytest.warns(onecu.Note, match="its intensity runs from 20 to 60"):
        onecu.segment(loaded, tmp_path / "a.las", votes=1)
    assert remembered(onecu.train_segmenter(tmp_path / "a.las", model=loaded, **options)) == layout
    with pytest.raises(onecu.Error, match="has the code 65, which the model lacks"):
        onecu.train_segmenter(folder / "tile.laz", model=loaded, **options)


@pytest.mark.parametrize(
    ("preset", "name", "factors"),
    [
        ("pointnet2_sem_seg", "sa1.mlp_convs.0.weight", [20] * 3 + [1] * 4),
        ("pointnet2_sem_seg_msg", "sa1.conv_blocks.0.0.weight", [1] * 4 + [40] * 3),
        ("pointnet2_ops_sem_seg", "SA_modules.0.mlps.0.0.weight", [20] * 3 + [1]),
    ],
)
def test_a_new_pointnet2_starts_with_stronger_weights_for_its_offsets(preset, name, factors):
    tensors, metadata = new_weights(preset, 4, 2)
    changed = with_strong_offsets(tensors, metadata.settings)
    assert len(changed) == 4 * (1 + preset.endswith("msg"))
    assert np.allclose((changed[name] / tensors[name]).squeeze(), factors)


def test_s3dis_rooms_are_read_as_arrays_and_as_published(sampler, tmp_path):
    rng = np.random.default_rng(0)
    room = np.c_[rng.uniform(0, 2, (900, 3)).round(3), rng.integers(256, size=(900, 3))]
    np.save(tmp_path / "Area_1_office_1.npy", np.c_[room, np.repeat([8, 1, 12], 300)])
    objects = tmp_path / "Area_1" / "office_1" / "Annotations"
    objects.mkdir(parents=True)
    np.savetxt(objects.parent / "office_1.txt", room)
    (tmp_path / "Area_1" / "Area_1_alignmentAngle.txt").write_text("office_1 90\n")
    for name, part in zip(
        ("Chair_1.txt", "floor_1.TXT", "stairs_1.txt"), np.split(room, 3), strict=True
    ):
        np.savetxt(objects / name, part, "%.3f")
    first, second = (sampler(tmp_path / name) for name in ("Area_1_office_1.npy", "Area_1"))
    assert first.layout == second.layout
    assert (first.layout.block, first.layout.fields[3:]) == (1, ["red", "green", "blue"])
    assert first.layout.class_names == ["floor", "chair", "clutter"]
    assert sampler(tmp_path / "Area_1", frame="room").layout.channels == 9

    np.savetxt(objects / "pipe_1.txt", room, "%.3f")
    with pytest.warns(onecu.Note, match="took pipe as clutter"):
        sampler(tmp_path / "Area_1")
    np.savetxt(objects / "pipe_1.txt", room, "%.3f", footer="7 0.5 0.5 0.5 9 9 9", comments="")
    with pytest.raises(onecu.Error, match=r"pipe_1\.txt.*line 901 has 7 numbers"):
        sampler(tmp_path / "Area_1")


def shapes(count):
    """Caps (parts 6 and 7) and mugs (36 and 37) in turn, as rows of xyz, a normal and a part."""
    for number in range(count):
        normals = np.random.default_rng(number).normal(size=(80, 3))
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        yield np.c_[3 * normals + 7, normals, (6, 36)[number % 2] + (normals[:, 1] > 0)]


class PartModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(22, 16, 1), nn.ReLU(), nn.Conv1d(16, 4, 1))

    def forward(self, points, category):
        return self.layers(
            torch.cat([points, category[..., None].expand(-1, -1, points.shape[2])], 1)
        )


def test_shapenet_parts_are_learnt_from_text_and_labelled_in_hdf5(command, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "synsetoffset2category.txt").write_text("Cap\t0\nMug\t1\n")
    with h5py.File(tmp_path / "shapes.h5", "w") as file:
        for number, rows in enumerate(shapes(10)):
            (tmp_path / "data" / str(number % 2)).mkdir(exist_ok=True)
            np.savetxt(tmp_path / "data" / str(number % 2) / f"{number}.txt", rows, "%.6f")
            for name, values in zip(
                ("points", "normals", "parts"), np.hsplit(rows, [3, 6]), strict=True
            ):
                file[f"s{number}/{name}"] = values
    torch.manual_seed(0)
    start = onecu.from_module(PartModel().eval(), torch.rand(2, 6, 40), torch.eye(16)[:2])
    epochs = []
    options = {"points": 80, "epochs": 15, "lr": 0.03, "device": "cpu", "on_epoch": epochs.append}
    onecu.train_segmenter(tmp_path / "data", model=start, **options).save(tmp_path / "parts.h5")
    assert epochs[-1].validation.confusion.sum() == 2 * 80
    assert epochs[-1].validation.instance_miou > 0.85

    files = ["--weights", tmp_path / "parts.h5", "--data", tmp_path / "shapes.h5"]
    result = command("segment", *files, "--out", tmp_path / "out", "--format", "npy")
    assert float(result.stdout.split("instance mIoU")[1]) > 0.85
    assert set(np.load(tmp_path / "out" / "shapes" / "s1.npy")) == {36, 37}


def test_the_real_tile_and_caps_can_be_trained_on(shared, sampler):
    tile = sampler(shared / "data/segmentation/ign_tile.laz", block=20)
    assert tile.layout.class_names == ["unclassified", "ground", "building"]
    assert "nir" not in tile.layout.fields
    assert np.all(np.abs(tile.class_counts / [29593, 34316, 6931] - 0.8) < 0.1)
    caps = sampler(shared / "data/segmentation/shapenet_caps.h5", categories=16)
    assert (caps.layout.codes, caps.clouds) == ([6, 7], 13)
    assert caps.draw(2, np.random.default_rng(0)).categories.tolist() == [2, 2]


def test_further_training_reads_the_labels_from_the_remembered_field(tmp_path):
    position, codes = town(600, (30, 15))
    las = las_of(position, np.ones_like(codes))
    las.user_data = codes
    las.write(tmp_path / "a.las")
    options = QUICK | {"epochs": 1, "steps": 2}
    first = onecu.train_segmenter(
        tmp_path / "a.las", model=small_model(classes=2), label="user_data", **options
    )
    second = onecu.train_segmenter(tmp_path / "a.las", model=first, **options)
    assert remembered(second) == remembered(first)


def test_a_tile_that_is_trained_on_cannot_validate(sampler, folder):
    with pytest.raises(onecu.Error, match=r"other\.las: is for validation, and among the training"):
        sampler(folder / "other.las", block=20, validation=[folder / ".." / folder.name])


def test_a_test_tile_among_the_training_data_is_noted(command, folder, tmp_path):
    files = (
        "--data",
        folder / "other.las",
        "--test",
        folder / "other.las",
        "--out",
        tmp_path / "run",
    )
    recipe = ("--block", 20, "--epochs", 1, "--steps", 2, "--device", "cpu")
    result = command("train", "--model", folder / "small.h5", *files, *recipe)
    assert "its test scores are too high" in result.stderr
