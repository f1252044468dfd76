"""How `onecu.segment` cuts a tile into blocks, and votes."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiles import PLAIN, SURVEY_ORIGIN, Rule, by_height, by_last_bits, las_of, town

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")


def small_pieces(patch, size):
    patch.setattr("onecu._segmentation.tile.PIECE_POINTS", size)
    patch.setattr("onecu._segmentation.sorted_tile.BUCKET_POINTS", size)


@pytest.mark.filterwarnings("ignore::onecu.Note")
@given(
    count=st.integers(1, 1500),
    block=st.sampled_from([3.3, 20, 1000]),
    votes=st.integers(1, 4),
    piece=st.sampled_from([97, 512, 1 << 18]),
)
def test_every_point_gets_the_answer_that_the_model_gave_for_it(count, block, votes, piece):
    position, _ = town(count, (30, 9))
    secret = np.random.default_rng(count).integers(5, size=count)
    model = Rule(lambda clouds: clouds[..., 3], channels=4, classes=5)
    settings = {"frame": "block", "block": block, "points": 32, "codes": [9, 3, 700, 0, 4]}
    with pytest.MonkeyPatch.context() as patch:
        small_pieces(patch, piece)
        result = onecu.segment(model, np.c_[position, secret], votes=votes, **settings)
    assert result.labels.tolist() == np.take(settings["codes"], secret).tolist()
    assert result.confidence == pytest.approx(0.9)
    assert max(np.abs(clouds[..., :2]).max() for clouds in model.seen) <= block / 2 + 1e-6


def test_corners_far_edges_and_a_stray_point_cost_only_their_own_blocks():
    corners = np.array([(x, y, 0) for x in range(0, 61, 20) for y in range(0, 41, 20)])
    position, codes = town()
    position = np.vstack([corners, position, [[7000, 7000, 0]]])
    model = by_height()
    result = onecu.segment(model, position, **PLAIN | {"points": 1024})
    assert result.labels.tolist() == [2] * len(corners) + codes.tolist() + [2]
    assert sum(map(len, model.seen)) <= 3 * (4 * 3 + 1)


@pytest.mark.parametrize("size", [(90, 0.5), (0, 0)], ids=["strip", "one_place"])
def test_blocks_follow_the_points_and_not_the_header(tmp_path, size):
    position, codes = town(size=size)
    las_of(position).write(tmp_path / "a.las")
    with (tmp_path / "a.las").open("r+b") as file:
        file.seek(179)
        file.write(bytes(48))
    assert onecu.segment(by_height(), tmp_path / "a.las", **PLAIN).labels.tolist() == list(codes)


def test_no_seam_shows_where_a_model_errs_near_the_edges_of_its_blocks():
    position, codes = town(20_000)
    model = Rule(lambda c: (c[..., 2] > 2) ^ (np.abs(c[..., :2]).max(2) > 9))
    inner = np.all((position[:, :2] > 1.1) & (position[:, :2] < [58.9, 38.9]), axis=1)

    def accuracy(votes):
        return np.mean(
            (onecu.segment(model, position, votes=votes, **PLAIN).labels == codes)[inner]
        )

    assert accuracy(1) < 0.9
    assert accuracy(3) == 1


def test_where_a_tile_lies_and_its_format_do_not_change_its_labels(tmp_path):
    position, _ = town()
    expected = onecu.segment(by_last_bits(), position, **PLAIN).labels
    moved = position + SURVEY_ORIGIN + [0.37, -1234.51, 900.01]
    las_of(moved - SURVEY_ORIGIN).write(tmp_path / "a.laz")
    for data in (moved, tmp_path / "a.laz"):
        assert np.array_equal(onecu.segment(by_last_bits(), data, **PLAIN).labels, expected)
    assert not np.array_equal(
        onecu.segment(by_last_bits(), position, seed=1, **PLAIN).labels, expected
    )


@pytest.mark.parametrize("piece", [300, 1 << 18], ids=["larger_than_a_bucket", "small"])
def test_each_cloud_is_a_shuffled_sample_of_its_whole_block(monkeypatch, piece):
    small_pieces(monkeypatch, piece)
    position, _ = town(3000, (19, 19))
    model = by_height()
    onecu.segment(model, position[np.argsort(position[:, 0])], votes=1, **PLAIN)
    for cloud in np.concatenate(model.seen):
        assert np.ptp(cloud[:32, 0]) > 12
        assert len(np.unique(cloud, axis=0)) > 200


def test_heights_are_from_the_floor_in_spite_of_low_noise():
    position, codes = town()
    position[0, 2], codes[0] = -500, 2
    assert onecu.segment(by_height(), position, **PLAIN).labels.tolist() == list(codes)


def test_points_without_a_position_keep_their_places():
    position, codes = town()
    position[::7, 1], codes[::7] = np.nan, -1
    with pytest.warns(onecu.Note, match="429 points have a NaN"):
        assert onecu.segment(by_height(), position, **PLAIN).labels.tolist() == list(codes)


@pytest.mark.parametrize("spread", [1, 0], ids=["wide", "one_block"])
def test_memory_does_not_grow_with_the_tile(tmp_path, monkeypatch, spread):
    small_pieces(monkeypatch, 8192)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})

    def peak(count):
        las_of(town(count, (19, 19 + spread * count / 100))[0]).write(tmp_path / "a.las")
        model = by_height()
        model.seen = type("Forgetful", (), {"append": lambda *_: None})()
        tracemalloc.start()
        onecu.segment(model, tmp_path / "a.las", tmp_path / f"{count}.las", votes=1, **PLAIN)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(400_000) - peak(40_000) < 4 * 360_000  # Less than one number for each point.


def test_an_absent_class_is_reported_as_such_and_unknown_codes_are_not_scored(tmp_path):
    position, codes = town()
    truth = np.where(np.arange(len(codes)) < 1000, 18, codes)
    truth[-100:] = 2
    las_of(position, truth).write(tmp_path / "a.las")
    model = Rule(lambda clouds: clouds[..., 2] > 2, classes=3)
    scores = onecu.segment(model, tmp_path / "a.las", **PLAIN | {"codes": [2, 6, 65]}).scores
    ground, roofs = np.sum(codes[1000:] == 2), np.sum(codes[1000:] == 6)
    wrong = np.sum(codes[-100:] == 6)
    assert scores.iou == {2: ground / (ground + wrong), 6: (roofs - wrong) / roofs, 65: None}
    assert scores.miou == (scores.iou[2] + scores.iou[6]) / 2
    assert "absent" in str(scores).splitlines()[3]
    assert "nan" not in str(scores)


def test_a_tile_that_was_never_classified_is_not_scored(tmp_path):
    position, codes = town()
    las_of(position, np.ones_like(codes)).write(tmp_path / "a.las")
    settings = PLAIN | {"codes": [1, 6]}
    assert onecu.segment(by_height(), tmp_path / "a.las", **settings).scores is None


def test_a_model_of_s3dis_gets_the_channels_that_it_was_trained_on():
    rng = np.random.default_rng(0)
    room = np.c_[rng.uniform(0, [0.9, 0.8, 3], (300, 3)), rng.integers(256, size=(300, 3))]
    room[:, :3] -= room[:, :3].min(axis=0)
    model = Rule(lambda clouds: clouds[..., 0] > 0, channels=9, classes=13)
    with pytest.warns(onecu.Note):
        onecu.segment(model, room, votes=1, points=300)
    expected = np.c_[room[:, :3] - [0.5, 0.5, 0], room[:, 3:] / 255, room[:, :3] / room.max(0)[:3]]
    (cloud,) = model.seen[0]
    # Colours put both in one order. Heights would not, since two may be equal after rounding.
    ours, theirs = (rows[np.lexsort(rows[:, 3:6].T)] for rows in (cloud, expected))
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_the_sensors_frame_keeps_the_coordinates():
    scan = np.random.default_rng(0).uniform(-50, 60, (100, 4))
    model, divide = Rule(lambda clouds: clouds[..., 0] > 0, channels=4), [70, 70, 3, 0.5]
    onecu.segment(
        model,
        scan,
        frame="sensor",
        points=100,
        subtract=[0, 0, 0, 1],
        divide=divide,
        columns="x,y,z,i",
    )
    expected = np.sort((scan - [0, 0, 0, 1]) / divide, axis=0)
    assert np.sort(model.seen[0][0], axis=0) == pytest.approx(expected, abs=1e-4)


def test_a_shape_is_normalised_and_gets_only_its_categorys_parts():
    shape = np.random.default_rng(0).normal(5, 3, (64, 3))
    model = Rule(
        lambda clouds, category: np.where(clouds[..., 0] > 0, 7, 30 + category), classes=50
    )
    model.categories = 16
    labels = onecu.segment(model, shape, category="Cap", points=64).labels
    assert labels.tolist() == np.where(shape[:, 0] > shape[:, 0].mean(), 7, 6).tolist()
    assert np.linalg.norm(model.seen[0][0], axis=1).max() == pytest.approx(1)
    with pytest.raises(onecu.Error, match="give its --category, one of airplane, bag"):
        onecu.segment(model, shape)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"frame": None}, "does not remember how its inputs were made"),
        ({"block": 0}, "block must be a positive length"),
        ({"block": 1e-7}, "remove its stray points"),
        ({"points": 3}, "points must be a whole number from 32"),
        ({"votes": 0}, "votes must be 1 to 32"),
        ({"codes": [1, 2, 3]}, "has 2 classes, and 3 codes"),
        ({"codes": [1, 1]}, "must all differ"),
        ({"fields": ["intensity"]}, "has 3 channels"),
        ({"category": "cap"}, "it takes none"),
        ({"label": "kind"}, "has no field kind"),
    ],
)
def test_a_wrong_setting_is_refused(settings, phrase):
    with pytest.raises(onecu.Error, match=phrase):
        onecu.segment(by_height(), town(50)[0], **PLAIN | settings)


@pytest.mark.filterwarnings("ignore::onecu.Note")
@pytest.mark.parametrize(("divide", "expected"), [(1, 255), (2, 100)])
def test_only_a_scaled_field_is_cut_to_the_limit(divide, expected):
    model, fields = Rule(lambda clouds: clouds[..., 2] > 2, channels=4), "x,y,z,red"
    settings = PLAIN | {"fields": fields, "divide": [1, 1, 1, divide], "columns": fields}
    onecu.segment(model, np.c_[town(100)[0], np.full(100, 255)], **settings)
    assert np.all(model.seen[0][..., 3] == expected)


def test_a_ragged_list_is_refused():
    with pytest.raises(onecu.Error, match="the array"):
        onecu.segment(by_height(), [np.ones((5, 3)), np.ones((4, 3))], **PLAIN)
