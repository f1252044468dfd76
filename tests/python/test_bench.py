"""The benchmark's peers compute PointNet, and its checks can fail. No time is asserted."""

import time
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import trimesh
from tiles import las_of, town
from workspace import Workspace, random_clouds, relative_error

from bench import chart
from bench.folded import FoldedPointNet
from bench.pytorch_peers import Batches, run_folded, run_modules
from bench.skipping import cases
from bench.table import Row
from bench.timing_process import TimingProcess
from reference import pointnet2, searches
from reference.architecture import Architecture, Widths
from reference.pointnet import PointNet
from reference.random_weights import random_pointnet
from reference.trace import log_probabilities

WIDTHS = Widths((64, 128, 512), (32, 16))
ARCHITECTURES = {
    "feature-transform": Architecture(3, 10, WIDTHS, WIDTHS, WIDTHS),
    "six-channels": Architecture(6, 4, WIDTHS, WIDTHS, None),
}


@pytest.fixture(params=ARCHITECTURES.values(), ids=ARCHITECTURES)
def case(request):
    tensors = random_pointnet(request.param)
    clouds = random_clouds([1, 530, 129], request.param.channels)
    expected = log_probabilities(PointNet.from_tensors(tensors), clouds)
    return PointNet.from_tensors(tensors, torch.float32), clouds, expected


def test_the_pytorch_peers_match_float64(case):
    model, clouds, expected = case
    batches = Batches(clouds, "cpu")
    assert relative_error(run_modules(model, batches).numpy(), expected) <= 1e-5
    folded = run_folded(FoldedPointNet(model), batches, torch.float32)
    assert relative_error(folded.numpy(), expected) <= 1e-5


def test_the_triton_peer_matches_float64(case):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    pytest.importorskip("triton")
    from bench import triton_peer

    model, clouds, expected = case
    folded = FoldedPointNet(model.to(device))
    assert triton_peer.supports(folded)
    logp = folded.log_probabilities(triton_peer.TritonPool(clouds, device))
    assert relative_error(logp.cpu().numpy(), expected) <= 1e-3


def test_each_broken_promise_is_a_fault():
    expected = np.tile([-0.6931, -0.6932], (1000, 1))

    def faults(logp, precision="fp16", peak_bytes=1 << 30):
        return " ".join(Row("ours", precision, logp, 1, 1, peak_bytes).faults(expected))

    def swapped(count):
        return np.vstack([expected[:count, ::-1], expected[count:]])

    assert faults(swapped(1)) == faults(expected * 1.0001) == ""
    assert "2 of 1000 classes differ" in faults(swapped(2))
    assert "over 1e-05" in faults(expected * 1.0001, "fp32")
    assert "over 0.001" in faults(expected * np.nan)
    assert "GPU memory" in faults(expected, peak_bytes=(1 << 30) + 1)


def test_the_command_checks_the_program_against_the_named_rows(onecu, onecu_bin, python, tmp_path):
    workspace = Workspace(onecu, tmp_path)
    workspace.set_clouds(random_clouds(range(1, 13)), names=[str(i) for i in range(12)])
    files = ("--weights", workspace.weights, "--data", workspace.data, "--program", onecu_bin)
    command = ("-m", "bench.inference", *files, "--device", "cpu", "--repeats", 1)
    expected = workspace.expected()
    expected[2] += 0.1  # The file's order is 0, 1, 10, 11, 2.
    np.save(tmp_path / "logp.npy", expected)

    passed = python(*command, "--expected", tmp_path / "logp.npy", "--count", 4)
    assert passed.returncode == 0, passed.stderr
    assert "4 clouds, 26 points" in passed.stdout
    assert "| onecu, fused " in passed.stdout and "| PyTorch, defaults " in passed.stdout
    failed = python(*command, "--expected", tmp_path / "logp.npy")
    assert failed.returncode == 1
    assert "FAILED onecu, fused: the relative L2 error" in failed.stderr


def test_the_harder_clouds_are_what_their_names_say(tmp_path):
    trimesh.creation.icosphere().export(tmp_path / "ball.ply")
    distinct = random_clouds([300])[0].astype(np.float32)
    made = cases([np.tile(distinct, (2, 1))] * 2, [tmp_path / "ball.ply"], with_normals=False)
    shuffled, meshes, outliers, noise, specks = (list(clouds) for _, clouds in made)
    assert sorted(shuffled[0].tolist()) == sorted(distinct.tolist())
    assert not np.array_equal(*shuffled)
    assert meshes[1].shape == (20_000, 3) and not np.array_equal(*meshes)
    assert np.allclose(np.linalg.norm(meshes[1], axis=1), 1, atol=0.03)
    assert len(outliers[0]) == 601 and outliers[0].max() > 10 * distinct.max()
    assert len(noise) == 2
    assert specks[0].shape == distinct.shape and np.ptp(specks[0], 0).max() < 0.01


def test_whole_runs_report_the_points_that_they_used(
    onecu, onecu_bin, python, tmp_path, monkeypatch
):
    workspace = Workspace(onecu, tmp_path)
    workspace.set_clouds(random_clouds([100, 5]), labels=[0, 1])
    monkeypatch.setenv("ONECU_BIN", str(onecu_bin))
    result = python("-m", "bench.process", "--weights", workspace.weights, "--data", workspace.data)
    assert result.returncode == 0, result.stderr
    points = [line.split("|")[2].strip() for line in result.stdout.splitlines()[4:]]
    assert points == ["105", "1,050", "69", "105", "105", "105"]


def test_the_chart_is_drawn_from_the_performance_page():
    page = chart.PAGE.read_text(encoding="utf-8")
    bars = chart.draw(page).axes[0].patches
    assert min(bar.get_width() for bar in bars) == chart.resident_times(page)["onecu, wgmma"]


def test_the_triton_searches_give_the_references_indices():
    peer = pytest.importorskip("bench.triton_searches")
    xyz = torch.rand(2, 150, 3, generator=torch.Generator().manual_seed(1))
    xyz = xyz.to("cuda" if torch.cuda.is_available() else "cpu")
    few = xyz[:, :4].contiguous()
    for name, arguments in {
        "farthest_points": (xyz, 5),
        "ball_query": (xyz, few, 0.25, 8),
        "nearest_neighbours": (xyz[:, 4:20], few, 3),
    }.items():
        assert torch.equal(getattr(peer, name)(*arguments), getattr(searches, name)(*arguments))


@pytest.mark.parametrize("name", ["pointnet2_part_seg_msg", "pointnet_dense_cls"])
def test_the_peers_products_are_its_convolutions(name):
    pytest.importorskip("onecu", reason="needs the package; test.sh builds it")
    bench = pytest.importorskip("bench.pointnet2")
    levels = [replace(level, centres=4) for level in pointnet2.LEVELS["pointnet2_part_seg_msg"]]
    module = pointnet2.build(name, 6, 5, levels=levels).eval()
    inputs = bench.inputs_of(name, bench.ellipsoids(2, 20, 6))
    expected = module(*inputs)
    torch.testing.assert_close(bench.with_products(module)(*inputs), expected)
    assert not any("Conv" in type(layer).__name__ for layer in module.modules())
    module(*inputs).sum().backward()  # A layer that is registered but not called gets no gradient.
    assert all(parameter.grad is not None for parameter in module.parameters())


@pytest.mark.parametrize(
    ("prepare", "seconds", "expected"),
    [
        (partial(partial, float, "2.5"), None, 2.5),
        (partial(partial, float, "fails when timed"), None, None),
        (partial(float, "fails at once"), None, None),
        (partial(time.sleep, 600), 0.1, None),
    ],
)
def test_a_timing_process_gives_a_time_only_for_work_that_succeeds(prepare, seconds, expected):
    process = TimingProcess(prepare)
    process.wait(seconds)
    assert process.milliseconds() == expected
    process.close()


def test_the_errors_of_a_pointnet2_show_a_fault_in_its_deepest_level():
    pytest.importorskip("onecu", reason="needs the package; test.sh builds it")
    bench = pytest.importorskip("bench.pointnet2")
    levels = [pointnet2.Level(16, [0.5], [4], [(16,)]), pointnet2.Level(4, [0.9], [8], [(16,)])]
    case, points = bench.Case("pointnet2_sem_seg", (8, 32, 3)), bench.ellipsoids(16, 32)
    torch.manual_seed(0)
    module = pointnet2.build(case.model, 3, bench.CLASSES, levels=levels)

    def faults(radius):
        settings, found = {"centres": "16,4", "radii": [0.5, radius], "neighbours": "4,8"}, []
        model = bench.loaded(module.state_dict(), device="cpu", settings=settings)
        cells = bench.error_cells(case, module, [model], points, found)
        return " ".join(found), float(cells["fp32 L2"])

    assert "so its errors mean little" in faults(0.9)[0]
    bench.train(case.model, module.float().train(), 32, 3, 80)
    assert faults(0.9)[0] == ""
    message, error = faults(0.8)
    assert "the error is" in message and error > bench.TOLERANCES["fp16"]


@pytest.mark.filterwarnings("ignore::onecu.Note")
def test_onecu_and_pytorch_take_the_same_first_step_on_a_tile(tmp_path, capsys, monkeypatch):
    onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")
    from bench import segmentation

    monkeypatch.setattr(onecu, "segment", segment := Mock(wraps=onecu.segment))
    las_of(*town(600, (40, 20))).write(tmp_path / "a.las")
    flags = "--seeds 1 --epochs 1 --steps 1 --points 64 --side east"
    flags += " --set centres=16,8,4,4 neighbours=2,2,2,2"
    segmentation.main(["accuracy", str(tmp_path / "a.las"), *flags.split()])
    rows = capsys.readouterr().out.splitlines()[-2:]
    assert [row.split()[1] for row in rows] == ["onecu", "PyTorch"]
    ours, peer = (call.args[0] for call in segment.call_args_list)
    theirs = peer.module.cpu().state_dict()
    # Dropout follows every BatchNorm, and Adam's first step has the size of the learning rate.
    for name, values in ours.state_dict().items():
        if name.endswith("running_var") or name == "conv2.bias":
            torch.testing.assert_close(values, theirs[name], rtol=2e-2, atol=0, msg=name)
