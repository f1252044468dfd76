"""onecu.from_module against the modules that it copies."""

import copy
import pickle
import re

import numpy as np
import pytest
import torch
from own_modules import CASES, assert_agrees, seeded
from torch import nn

from reference.architecture import Architecture
from reference.pointnet import PointNet

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")


def capture(name, **options):
    """The example has one cloud, with as many points as some layers have channels."""
    module = CASES[name].make()
    return module, onecu.from_module(module, *CASES[name].inputs(1, 64), **options)


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_module_agrees_at_any_size(name, device):
    for precision in ("fp32", "fp16") if device == "cuda" else ("fp32",):
        module, model = capture(name, device=device, precision=precision)
        for clouds, points in ((3, 129), (1, 1), (2, 3)):
            inputs = CASES[name].inputs(clouds, points)
            assert_agrees(model, module, inputs)
            for _ in range(2 * (device == "cuda")):  # A shape's second call takes a shortcut.
                assert_agrees(model, module, inputs, "cuda")
    other = CASES[name].module()
    other.load_state_dict(model.state_dict(), strict=True)
    torch.testing.assert_close(other.state_dict(), module.state_dict(), rtol=0, atol=0)


class Renamed(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.whole = PointNet(Architecture(channels=channels))

    def forward(self, x):
        return self.whole(x)[0]


def steps_of(model):
    """The plan, with the number of a step's layers in the place of their names."""
    plan = model.plan().replace("whole.", "")
    return [len(line.split()) if "layers:" in line else line for line in plan.splitlines()]


@pytest.mark.parametrize("channels", [3, 6])
def test_the_stock_pointnet_under_other_names_gets_the_presets_plan(channels, device):
    module = seeded(lambda: Renamed(channels))
    model = onecu.from_module(module, torch.rand(1, channels, 16), device=device)
    preset = onecu.PointNet.from_state_dict(module.whole.state_dict(), device=device)
    assert steps_of(model) == steps_of(preset)
    assert model.plan().count("point_mlp_max") == 3
    assert model.plan().strip() in str(model)
    clouds = np.random.default_rng(0).random((2, 50, channels))
    for method in ("predict", "global_features", "critical_points"):
        ours, its = (getattr(each, method)(clouds) for each in (model, preset))
        np.testing.assert_array_equal(ours, its)


def test_predict_takes_ragged_lists_and_categories(device):
    module, model = capture("modern", device=device, precision="fp32")
    clouds = [np.random.default_rng(n).normal(size=(n, 3)).astype(np.float32) for n in (1, 70, 9)]
    for category in (4, [0, 3, 1]):
        found = model.predict(clouds, category=category)
        for cloud, rows, label in zip(clouds, found, np.broadcast_to(category, 3), strict=True):
            wanted = module(torch.tensor(cloud)[None], torch.tensor([label]))["parts"][0].T
            np.testing.assert_allclose(rows, wanted.detach(), atol=1e-5)
    assert model.predict(clouds[1], category=0).shape == (70, 7)
    assert model.predict(np.stack([clouds[2]] * 2), category=0).shape == (2, 9, 7)


def test_arguments_of_any_type_and_layout(device):
    module, model = capture("turns_only_xyz", device=device)
    x, label = (tensor.half().float().to(device) for tensor in CASES["turns_only_xyz"].inputs(2, 9))
    wanted = model(x, label)
    assert wanted.is_contiguous()
    for same in (x.half(), x.double(), x.mT.contiguous().mT, x.clone().requires_grad_()):
        torch.testing.assert_close(model(same, label=label), wanted, rtol=0, atol=0)
    from_numpy = model(x.cpu().numpy(), label.cpu().numpy())
    np.testing.assert_array_equal(from_numpy, wanted.cpu().numpy(), strict=True)
    assert model(x[:0], label[:0]).shape == (0, 9, 5)
    assert not module.training


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x, c: m(x.mT, c), r"x has the shape \[2, 3, 9\].*\[batch, points, 3\]"),
        (lambda m, x, c: m(x, c[:1]), r"category has the shape \[1\].*with batch 2"),
        (lambda m, x, c: m(x), "category must be an array"),
        (lambda m, x, c: m(x, c, c), "arguments are x, category"),
        (lambda m, x, c: m(x, c + 5), "outside 0 to 4"),
        (lambda m, x, c: m(x * torch.nan, c), "NaN"),
        (lambda m, x, c: m.predict(x), "category="),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(onecu.Error, match=message):
        call(capture("modern", device="cpu")[1], *CASES["modern"].inputs(2, 9))


@pytest.mark.parametrize("name", ["tutorial", "binary", "modern", "spiking"])
def test_every_format_and_pickle_keep_the_model(name, tmp_path, device):
    module, model = capture(name, device=device)
    inputs = CASES[name].inputs(2, 20)
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    for file in ("a.h5", "a.pth", "a.safetensors", "folder"):
        model.save(tmp_path / file)
        copies.append(onecu.load(tmp_path / file, device=device))
    for other in copies:
        assert (other.device, other.precision) == (model.device, model.precision)
        torch.testing.assert_close(other(*inputs), model(*inputs), rtol=0, atol=0)
        torch.testing.assert_close(other.state_dict(), module.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("file", ["a.h5", "a.pth", "a.safetensors", "folder"])
def test_a_model_without_tensors_is_saved_too(file, tmp_path):
    module, x = nn.AdaptiveMaxPool1d(1).eval(), torch.rand(2, 3, 9)
    onecu.from_module(module, x, device="cpu").save(tmp_path / file)
    assert_agrees(onecu.load(tmp_path / file, device="cpu"), module, [x])


def test_a_preset_is_a_model_too():
    model = onecu.load(onecu.DEMO / "weights.h5", device="cpu", normalize=True)
    cloud = onecu.read_dataset(onecu.DEMO / "digits.h5").clouds[3][:200]
    assert isinstance(model, onecu.PointNet)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(cloud), model.predict(cloud))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("onecu-graph 1", "onecu-graph 2", "newer onecu"),
        ("= relu", "= swoosh", "swoosh"),
        ('[["b"],[3],["n"]]', '[["b"],[4],["n"]]', '"call" lines'),
        ('"output":0', '"output":1', '"call" lines'),
        ('call results {"', "call results {", '"call" lines'),
        ('"0.weight",[64', '"9.weight",[64', '"call" lines'),
    ],
)
def test_a_damaged_graph_is_refused_by_name(tmp_path, old, new, message):
    capture("sequential", device="cpu")[1].save(tmp_path)
    file = tmp_path / "onecu_metadata.txt"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(onecu.Error, match=f"{re.escape(str(tmp_path))}.*{message}"):
        onecu.load(tmp_path)


def test_wrappers_are_seen_through_and_keep_their_names():
    inner, (x,) = CASES["sequential"].make(), CASES["sequential"].inputs(2, 9)
    compiled_inside = nn.Sequential(torch.compile(inner)).eval()
    wrappers = [compiled_inside, torch.compile(inner), copy.deepcopy(inner).double()]
    wrappers += [nn.DataParallel(copy.deepcopy(inner)).eval()]
    for wrapper in wrappers:
        model = onecu.from_module(wrapper, x.numpy(), device="cpu")
        assert_agrees(model, inner, [x])
        wrapper.load_state_dict(model.state_dict(), strict=True)
        assert "_orig_mod" not in model.plan()


def test_capture_leaves_the_module_the_example_and_the_random_numbers_alone():
    module, (x,) = CASES["attention_pool"].make(), CASES["attention_pool"].inputs(2, 9)
    before = x.clone(), torch.get_rng_state(), copy.deepcopy(module.state_dict())
    model = onecu.from_module(module, x, device="cpu")
    torch.testing.assert_close((x, torch.get_rng_state(), module.state_dict()), before)
    assert not any(inner._forward_hooks for inner in module.modules())
    wanted = model(x)
    nn.init.zeros_(module.value.weight)
    torch.testing.assert_close(model(x), wanted)


def test_each_call_of_a_submodule_knows_its_node():
    from onecu._capture.module import capture as trace

    captured = trace(CASES["spiking"].make(), *CASES["spiking"].inputs(1, 1))
    calls = [call for call in captured.calls if call.submodule == "fc"]
    lines = captured.checkpoint.metadata.graph.splitlines()[1:]
    assert [call.number for call in calls] == [0, 1, 2, 3]
    assert all(f"name={call.name} " in lines[call.node] for call in calls)
    assert ["tensors=fc " in lines[call.node] for call in calls] == [False, True, True, True]


@pytest.fixture
def gpu(onecu_info):
    if onecu_info["device"] != "cuda":
        pytest.skip("needs a GPU")
    return f"cuda:{torch.cuda.device_count() - 1}"


@pytest.mark.parametrize("name", ["tutorial", "modern", "patches", "cnn"])
def test_a_cuda_module_is_captured_and_replayed_in_a_cuda_graph(name, gpu):
    module = CASES[name].make()
    old, new = CASES[name].inputs(4, 96), [x.flip(0) for x in CASES[name].inputs(4, 96)]
    placed = [x.to(gpu) for x in old]
    with torch.cuda.device(gpu):
        model = onecu.from_module(copy.deepcopy(module).to(gpu), *placed)
        assert torch.device(model.device).index in (None, torch.device(gpu).index)
        assert_agrees(model, module, old, gpu)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            replayed = model(*placed)
        for tensor, values in zip(placed, new, strict=True):
            tensor.copy_(values)
        graph.replay()
        torch.testing.assert_close(replayed, model(*placed), rtol=1e-6, atol=1e-6)


def test_a_cuda_call_is_queued_on_the_current_stream(gpu):
    module, model = capture("tutorial", device=gpu)
    (source,), stream = CASES["tutorial"].inputs(5, 300), torch.cuda.Stream(gpu)
    with torch.cuda.stream(stream):
        on_gpu = source.to(gpu)
        x = torch.zeros_like(on_gpu)
        model(x)  # Fills the memory pool.
        torch.cuda.synchronize()
        torch.cuda._sleep(400_000_000)
        results = model(x.copy_(on_gpu))
        assert not stream.query()
        torch.testing.assert_close(results[0].cpu(), model(source)[0])
    assert_agrees(capture("tutorial", device="cpu")[1], module, [source], gpu)
    with pytest.raises(onecu.Error):
        capture("tutorial", device="cuda:99")
