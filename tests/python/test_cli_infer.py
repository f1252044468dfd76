"""`onecu infer` on every back end, against PyTorch in float64."""

import numpy as np
import pytest
from workspace import CPU, STOCK_POINTS, Workspace, assert_refused, random_clouds, relative_error

from reference.architecture import Architecture, Widths
from reference.idx import read_idx
from reference.mnist3d import digit_points
from reference.weights import read_weights


@pytest.fixture
def tiny(onecu, tmp_path):
    return Workspace(onecu, tmp_path)


@pytest.fixture
def stock(onecu, tmp_path):
    return Workspace(onecu, tmp_path, STOCK_POINTS)


def test_ragged_clouds_equal_their_results_alone_in_any_order(stock, backend):
    clouds = random_clouds([1, 10, 11, 129, 27050])
    stock.set_clouds(clouds)
    alone = stock.infer(*backend.flags, "--batch", 1).logp
    assert relative_error(alone, stock.expected()) <= backend.tolerance
    order = [2, 4, 0, 3, 1, 0, 1, 2, 3]
    stock.set_clouds([clouds[i] for i in order])
    np.testing.assert_array_equal(stock.infer(*backend.flags).logp, alone[order])


def test_order_and_repeats_of_points_do_not_matter(stock, backend):
    generator = np.random.default_rng(1)
    cloud = generator.uniform(1, 2, (301, 3)).astype(np.float32)
    stock.set_clouds([cloud, generator.permutation(cloud), np.vstack([cloud, cloud[:170]])])
    logp = stock.infer(*backend.flags).logp
    assert relative_error(logp, stock.expected()) <= backend.tolerance
    np.testing.assert_array_equal(logp, logp[[0, 0, 0]])


ODD = Widths((24, 100, 1000), (100, 24))
ARCHITECTURES = {
    "odd widths": Architecture.uniform(ODD),
    "4 channels, 4 classes": Architecture.uniform(STOCK_POINTS.main, channels=4, classes=4),
    "6 channels, 40 classes": Architecture.uniform(STOCK_POINTS.main, channels=6, classes=40),
    "no feature transform": Architecture.uniform(STOCK_POINTS.main, feature_transform=False),
}


@pytest.mark.parametrize("path", ["fused", "layers"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_sizes_come_from_the_weights(onecu, tmp_path, device, path, name):
    space = Workspace(onecu, tmp_path, ARCHITECTURES[name])
    for precision in ["fp32", "fp16"] if (device, path) == ("cuda", "fused") else ["fp32"]:
        logp = space.infer("--device", device, "--path", path, "--precision", precision).logp
        assert relative_error(logp, space.expected()) <= {"fp32": 1e-5, "fp16": 1e-3}[precision]


def test_too_few_channels(onecu, tmp_path):
    space = Workspace(onecu, tmp_path, ARCHITECTURES["6 channels, 40 classes"])
    space.set_clouds(random_clouds([9]))
    assert_refused(space.run(), space.data, "model needs 6 channels, data has 3")


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
def test_a_coordinate_that_is_no_float32_names_its_cloud(stock, backend, value):
    clouds = [cloud.astype(np.float64) for cloud in random_clouds([40, 700, 9])]
    clouds[1][533, 2] = value
    stock.set_clouds(clouds, names=["a", "bad", "c"])
    assert_refused(stock.run(*backend.flags), stock.data, 'cloud "bad"', "NaN")
    assert not stock.out.exists()


@pytest.mark.parametrize("flags", [("--points", 1), ("--normalize",)])
def test_options_do_not_hide_a_nan(tiny, flags):
    tiny.clouds[2][17, 0] = np.nan
    tiny.set_clouds(tiny.clouds)
    assert_refused(tiny.run(*CPU, *flags), 'cloud "c0002"', "NaN")


def test_a_cloud_with_no_points(tiny):
    tiny.set_clouds(random_clouds([4, 0]))
    assert_refused(tiny.run(), tiny.data, 'cloud "c0001" has no points')


@pytest.mark.parametrize("label", [-1, 10])
def test_a_label_outside_the_classes(tiny, label):
    tiny.set_clouds(tiny.clouds, [0, label, 9])
    assert_refused(tiny.run(), tiny.data, f'cloud "c0001" has label {label}', "0 to 9")


def test_huge_coordinates_are_right_or_name_the_remedy(stock, backend):
    stock.set_clouds([cloud * 1e5 for cloud in stock.clouds])
    result = stock.run(*backend.flags)
    if result.returncode and backend.precision == "fp16":
        assert_refused(result, "c0000", "fp32")
    else:
        stock.assert_matches_pytorch(backend)


def test_normalize_keeps_survey_coordinates_and_identical_points(stock, backend):
    shape = random_clouds([200])[0].astype(np.float64)
    unit = shape - shape.mean(axis=0)
    unit /= np.linalg.norm(unit, axis=1).max()
    stock.set_clouds([shape * 3 + (4.5e5, 5.4e6, 310), np.full((16, 3), 0.1)])
    logp = stock.infer(*backend.flags, "--normalize").logp
    assert relative_error(logp, stock.expected([unit, np.zeros((16, 3))])) <= backend.tolerance


def test_sampling_does_not_depend_on_the_batch(stock, backend):
    stock.set_clouds(random_clouds([10, *range(100, 130)]))
    sampled = [*backend.flags, "--points", 16, "--seed", 5]
    first, *others = (stock.infer(*sampled, "--batch", n) for n in (1, 7, 1000, 1000))
    assert all(other.rows == first.rows for other in others)
    assert f"points: {10 + 30 * 16}\n" in first.stdout
    assert relative_error(first.logp[:1], stock.expected(stock.clouds[:1])) <= backend.tolerance


def test_the_seed_chooses_points_of_the_cloud(tiny):
    tiny.set_clouds(random_clouds([50]))
    each_point = tiny.expected(list(tiny.clouds[0][:, None]))
    chosen = set()
    for seed in range(4):
        logp = tiny.infer(*CPU, "--points", 1, "--seed", seed).logp
        errors = [relative_error(logp[0], row) for row in each_point]
        assert min(errors) <= 1e-5
        chosen.add(np.argmin(errors))
    assert len(chosen) > 1


def test_three_right_of_five_in_batches_of_two(tiny, device):
    clouds = random_clouds([30] * 5)
    predicted = tiny.expected(clouds).argmax(axis=1)
    labels = (predicted + np.array([0, 1, 0, 1, 0])) % 10
    tiny.set_clouds(clouds, list(labels))
    result = tiny.infer("--device", device, "--precision", "fp32", "--batch", 2)
    assert "accuracy: 0.6000 (3 of 5" in result.stdout
    assert [row[1:3] for row in result.rows[1:]] == np.c_[labels, predicted].astype(str).tolist()

    header, *lines = result.stdout.split("prediction)\n")[1].splitlines()
    printed, counted = np.zeros((2, 10, 10), int)
    for label, _, *counts in map(str.split, lines):
        printed[int(label), list(map(int, header.split()))] = list(map(int, counts))
    np.add.at(counted, (labels, predicted), 1)
    np.testing.assert_array_equal(printed, counted)


def test_clouds_past_the_first_slab(onecu, tmp_path, device):
    narrow = Architecture.uniform(Widths((4, 4, 8), (8, 8)), feature_transform=False)
    space = Workspace(onecu, tmp_path, narrow)
    small = random_clouds([2048, 30001, 1000])
    space.set_clouds([*small[:2], np.tile(small[2], (10_000, 1)), small[0]])
    result = space.infer("--device", device, "--precision", "fp32")
    assert relative_error(result.logp, space.expected([*small, small[0]])) <= 1e-5

    small[0][5, 1] = np.nan
    space.set_clouds([*space.clouds[1:3], small[0]])
    assert_refused(space.run("--device", device, "--points", 8), 'cloud "c0002"')


def test_trained_weights_on_the_course_data(tiny, backend, shared):
    count = 3
    images = read_idx(shared / "data/mnist/t10k-images-idx3-ubyte.gz", 3)
    tiny.set_weights(read_weights(shared / "data/pointnet/weights.safetensors"))
    tiny.set_clouds([digit_points(image) for image in images[:count]])
    expected = np.load(shared / "data/pointnet/test_logp.npy")[:count]
    assert relative_error(tiny.infer(*backend.flags).logp, expected) <= backend.tolerance


def test_the_demos_trained_weights_on_its_digits(tiny, backend, root):
    demo, count = root / "data/demo", 2
    tiny.set_weights(read_weights(demo / "weights.h5"))
    images = read_idx(demo / "images-idx3-ubyte.gz", 3)[:count]
    tiny.set_clouds([digit_points(image)[::8].astype(np.float32) for image in images])
    logp = tiny.infer(*backend.flags).logp
    assert relative_error(logp, tiny.expected()) <= backend.tolerance
    assert logp.argmax(1).tolist() == read_idx(demo / "labels-idx1-ubyte.gz", 1)[:count].tolist()
