"""onecu.PointNet against its users' PyTorch modules."""

from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import torch
from their_models import VARIANTS, expected, make
from workspace import random_clouds, relative_error

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")
TOLERANCES = {"fp32": 1e-5, "fp16": 1e-3}


def load(variant, **options):
    return onecu.PointNet.from_state_dict(make(variant).state_dict(), **options)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_matches_its_module_and_exports_to_it(variant, device):
    module = make(variant)
    for precision in TOLERANCES:
        model = load(variant, device=device, precision=precision)
        assert model.precision == (precision if device == "cuda" else "fp32")
        clouds = random_clouds([1, 129, 300], model.channels)
        error = relative_error(model.predict(clouds), expected(module, clouds))
        assert error <= TOLERANCES[model.precision]
    other = VARIANTS[variant]()
    other.load_state_dict(model.state_dict(), strict=True)
    torch.testing.assert_close(other.state_dict(), module.state_dict(), rtol=0, atol=0)


def test_learning3ds_checkpoint_gives_its_logits(shared, device):
    folder = shared / "data/modelnet"
    model = onecu.PointNet.load(folder / "learning3d_pointnet_modelnet40.pth", device=device)
    clouds = onecu.read_dataset(folder / "modelnet40_test_airplane_bathtub.h5").clouds
    logits = torch.tensor(np.loadtxt(folder / "expected_logits_first1024.txt"))
    error = relative_error(model.predict(np.stack(clouds)[:, :1024]), logits.log_softmax(1).numpy())
    print(f"{model}: relative L2 error {error:.2e}")
    assert error <= TOLERANCES[model.precision]


def test_a_checkpoint_like_learning3ds_gives_its_modules_logits(tmp_path, device):
    """As above, for a clone that has no data: the older file format, and a stack of clouds."""
    module, batch = make("learning3d"), np.stack(random_clouds([64] * 3))
    torch.save(module.state_dict(), tmp_path / "a.pth", _use_new_zipfile_serialization=False)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=batch, compression="gzip")
        file["label"] = np.arange(3, dtype=np.uint8)[:, None]
    model = onecu.PointNet.load(tmp_path / "a.pth", device=device)
    logp = model.predict(onecu.read_dataset(tmp_path / "a.h5").clouds)
    assert relative_error(logp, expected(module, list(batch))) <= TOLERANCES[model.precision]


def test_the_fallback_to_the_cpu_is_said_with_its_reason(onecu_info, recwarn):
    load("dgcnn", device="cpu")
    assert not recwarn
    model = load("dgcnn")
    assert model.device == onecu_info["device"]
    said = [str(note.message) for note in recwarn if note.filename == __file__]
    assert len(said) == (model.device == "cpu")
    assert all(text.removeprefix("running on the CPU: ") in onecu_info["gpu"] for text in said)


def test_every_way_to_give_clouds(device):
    model = load("dgcnn", device=device)
    batch = np.stack(random_clouds([50] * 3))
    logp = model.predict(batch)
    assert (type(logp), logp.dtype, logp.shape) == (np.ndarray, np.float32, (3, 7))
    frozen = batch.copy()
    frozen.flags.writeable = False
    tracked = torch.tensor(batch, requires_grad=True)
    for same in (
        list(batch),
        batch.tolist(),
        batch.astype(">f8"),
        np.asfortranarray(batch),
        frozen,
        tracked,
        tuple(tracked),
    ):
        np.testing.assert_array_equal(model.predict(same), logp)
    for one in (batch[1], batch[1].tolist(), [batch[1]]):
        np.testing.assert_array_equal(model.predict(one), logp[1:2])
    assert model.predict([]).shape == model.predict(batch[:0]).shape == (0, 7)


@pytest.mark.parametrize(
    ("clouds", "message"),
    [
        (np.zeros((2, 3, 50)), "swap the last two"),
        (np.zeros((50, 6)), "model needs 3 channels, data has 6"),
        (np.zeros(3), "expected"),
        ([np.zeros((4, 3)), np.zeros((4, 2))], "cloud 1 has shape"),
        ([np.zeros((4, 3)), np.zeros((0, 3))], "cloud 1 has no points"),
        ([np.zeros((4, 3)), np.full((4, 3), np.nan)], "cloud 1 has a NaN"),
        ("chair.ply", "real numbers"),
    ],
)
@pytest.mark.parametrize("normalize", [False, True])
def test_bad_clouds(clouds, message, normalize, device):
    model = load("dgcnn", device=device, normalize=normalize)
    for method in (model.predict, model.global_features, model.critical_points):
        with pytest.raises(onecu.Error, match=message):
            method(clouds)


def test_features_and_critical_points(device):
    module, model = make("yanx27"), load("yanx27", device=device, precision="fp32")
    clouds = random_clouds([1, 9000, 700])  # The second lies in two pieces.
    lifted = []
    module.feat.bn3.register_forward_hook(lambda _, __, output: lifted.append(output[0].numpy()))
    expected(module, clouds)
    maxima = np.array([features.max(1) for features in lifted])
    assert relative_error(model.global_features(clouds), maxima) <= 1e-5
    winners = model.critical_points(clouds)
    assert winners.dtype == np.int32
    at_winners = [f[np.arange(len(f)), rows] for f, rows in zip(lifted, winners, strict=True)]
    np.testing.assert_allclose(at_winners, maxima, atol=1e-5)


def test_critical_points_of_fp16_lose_no_more_than_its_rounding(device):
    module, model = make("yanx27"), load("yanx27", device=device)
    clouds = random_clouds([1, 900, 70])
    clouds[1] = np.vstack([clouds[1], clouds[1]])
    lifted = []
    module.feat.bn3.register_forward_hook(lambda _, __, output: lifted.append(output[0].numpy()))
    expected(module, clouds)
    winners = model.critical_points(clouds)
    assert winners[1].max() < 900
    at_winners = [f[np.arange(len(f)), rows] for f, rows in zip(lifted, winners, strict=True)]
    assert relative_error(np.array(at_winners), np.array([f.max(1) for f in lifted])) <= 1e-3


def test_a_list_of_any_arrays_gives_what_its_clouds_give_alone(device):
    model = load("yanx27", device=device)
    clouds = [cloud.astype(np.float32) for cloud in random_clouds([5, 50_000, 1, 300])]
    alone = np.vstack([model.predict(cloud) for cloud in clouds])
    for last in (clouds[3], clouds[3].astype(np.float64), np.asfortranarray(clouds[3])):
        np.testing.assert_array_equal(model.predict([*clouds[:3], last]), alone)


def test_survey_coordinates_survive_normalising(device):
    module, model = (
        make("yanx27 with normals"),
        load("yanx27 with normals", device=device, normalize=True),
    )
    cloud = random_clouds([300], 6)[0].astype(np.float64)
    cloud[:, :3] -= cloud[:, :3].mean(0)
    cloud[:, :3] /= np.linalg.norm(cloud[:, :3], axis=1).max()
    surveyed = cloud * [2, 2, 2, 1, 1, 1] + [665187.5, 5648349.9, 241.7, 0, 0, 0]
    repeated = np.tile(surveyed[:1], (16, 1))
    logp = expected(module, [cloud, repeated * [0, 0, 0, 1, 1, 1]])
    assert relative_error(model.predict([surveyed, repeated]), logp) <= TOLERANCES[model.precision]


def test_threads_share_a_model(device):
    model = load("yanx27", device=device)
    batches = [random_clouds([200 + i, 7], seed=i) for i in range(12)]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(model.predict, batches))
    np.testing.assert_array_equal(together, [model.predict(batch) for batch in batches])


@pytest.fixture
def gpu_model(onecu_info):
    if onecu_info["device"] != "cuda":
        pytest.skip("needs a GPU")
    return load("yanx27")


def test_cuda_tensors_run_on_the_callers_stream_without_waiting(gpu_model):
    batch = np.stack(random_clouds([300] * 5))
    source, stream = torch.tensor(batch).cuda(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        points = torch.zeros_like(source)
        gpu_model.predict(points)  # Fills the memory pool.
        torch.cuda.synchronize()
        torch.cuda._sleep(400_000_000)
        logp = gpu_model.predict(points.copy_(source))
        assert not stream.query()
        np.testing.assert_array_equal(logp.cpu(), gpu_model.predict(batch))


def test_cuda_tensors_of_every_kind(gpu_model):
    batch = np.stack(random_clouds([40] * 3000))  # More than one batch.
    points = torch.tensor(batch).cuda().requires_grad_()
    for name in ("predict", "global_features", "critical_points"):
        method, count = getattr(gpu_model, name), 9 if name == "critical_points" else len(batch)
        some = points[:count]
        for same in (some, some.double(), some.mT.contiguous().mT, list(some)):
            np.testing.assert_array_equal(method(same).cpu(), method(batch[:count]))

    normalizing = load("yanx27", normalize=True)
    far = normalizing.predict(points[:9].double() + 5e6).cpu().numpy()
    assert relative_error(far, normalizing.predict(batch[:9])) <= 1e-3
    faulty = points[:2].detach().clone()
    faulty[1, 3, 0] = torch.nan
    for model in (gpu_model, normalizing):
        assert model.predict(faulty).isnan().all(1).tolist() == [False, True]
    with pytest.raises(onecu.Error, match="the model is on the CPU"):
        load("dgcnn", device="cpu").predict(points)


def test_two_threads_on_their_own_streams(gpu_model):
    def work(seed):
        batch = np.stack(random_clouds([500] * 4, seed=seed))
        with torch.cuda.stream(torch.cuda.Stream()):
            points = torch.tensor(batch).cuda()
            results = torch.stack([gpu_model.predict(points) for _ in range(100)]).cpu().numpy()
        return (results == gpu_model.predict(batch)).all()

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(work, range(4)))


@pytest.mark.parametrize("name", ["cupy", "jax.numpy"])
def test_other_libraries_get_their_own_arrays_back(gpu_model, name, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library = pytest.importorskip(name)
    batch = np.stack(random_clouds([300] * 5))
    points = library.asarray(batch)
    for clouds in (points, list(points)):
        logp = gpu_model.predict(clouds)
        assert type(logp) is type(points)
        np.testing.assert_array_equal(logp.tolist(), gpu_model.predict(batch))
