"""onecu.ops against plain PyTorch, and the modules that are written with it."""

import numpy as np
import pytest
import torch
from test_own_training import assert_steps_as_pytorch
from test_pointnet2 import assert_close, clouds_of, lively, saved
from torch import nn

from reference import searches

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")
utils = pytest.importorskip("onecu.ops.pointnet2_utils")
modules = pytest.importorskip("onecu.ops.pointnet2_modules")
ops = onecu.ops


def test_the_searches_give_the_references_indices(device):
    for xyz in (clouds_of(3, 300, 3), clouds_of(2, 200, 3).mul(6).round() / 2 + 700):
        picks = searches.farthest_points(xyz, 64)
        centres = searches.take(xyz, picks)
        for place in (torch.Tensor.numpy, lambda x: x.to(device)):
            x, c = place(xyz), place(centres)
            squared, nearest = ops.nearest_neighbours(c, x, 5)
            assert type(nearest) is type(x)
            assert ops.farthest_points(x, 64).tolist() == picks.tolist()
            assert ops.gather(x, place(picks)).tolist() == centres.tolist()
            assert nearest.tolist() == searches.nearest_neighbours(centres, xyz, 5).tolist()
            sorted_distances = searches.squared_distances(centres, xyz).sort(2).values
            assert squared.tolist() == sorted_distances[..., :5].tolist()
            for radius in (0.1, 0.5):
                theirs = searches.ball_query(xyz, centres, radius, 9)
                assert ops.ball_query(x, c, radius, 9).tolist() == theirs.tolist()


def test_a_list_gives_what_each_cloud_gives_alone(device):
    def chain(xyz):
        centres = ops.gather(xyz, ops.farthest_points(xyz, 6))
        squared, nearest = ops.nearest_neighbours(centres, xyz, 3)
        return ops.interpolate(centres, nearest, ops.interpolation_weights(squared))

    clouds = [clouds_of(size, 3, seed=size).to(device) for size in (40, 1, 17)]
    for given in (clouds, [cloud.cpu().numpy() for cloud in clouds]):
        for cloud, ours in zip(given, chain(given), strict=True):
            assert ours.tolist() == chain(cloud[None])[0].tolist()


def test_gradients_are_autograds(device):
    x, weights = (clouds_of(*s).to(device).requires_grad_() for s in ((2, 9, 5), (2, 30, 3)))
    indices = torch.randint(9, (2, 30, 3), generator=torch.Generator().manual_seed(1)).to(device)
    rows = searches.take(x, indices)
    pairs = [
        (ops.gather(x, indices), rows, [x]),
        (torch.stack(ops.gather([*x], [*indices])), rows, [x]),
        (ops.interpolate(x, indices, weights), (rows * weights[..., None]).sum(2), [x, weights]),
    ]
    for ours, theirs, leaves in pairs:
        dy = clouds_of(*ours.shape, seed=2).to(device)
        both = [(y, *torch.autograd.grad(y, leaves, dy, retain_graph=True)) for y in (ours, theirs)]
        torch.testing.assert_close(*both)


def test_tensors_without_storage_get_their_shapes():
    with torch._subclasses.FakeTensorMode():
        xyz, features = torch.empty(2, 50, 3), torch.empty(2, 4, 50, requires_grad=True)
        centres, pooled = modules.PointnetSAModule([4, 8], 10, 0.5, 6)(xyz, features)
        fine = modules.PointnetFPModule([12, 7])(xyz, centres, features, pooled)
        fine.sum().backward()
    assert (fine.shape, features.grad.shape) == ((2, 7, 50), (2, 4, 50))


XYZ = np.zeros((2, 4, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.farthest_points(XYZ[0], 2), r"xyz has shape \[4, 3\]"),
        (lambda: ops.farthest_points(XYZ.transpose(0, 2, 1), 2), "x, y and z, not 4 channels"),
        (lambda: ops.farthest_points(XYZ, 0), "count must be"),
        (lambda: ops.farthest_points([XYZ[0], XYZ[0, :0]], 2), "cloud 1 has no points"),
        (lambda: ops.ball_query(XYZ, XYZ[:1], 1, 2), "2 clouds of points and 1"),
        (lambda: ops.ball_query(XYZ, torch.zeros(2, 4, 3), 1, 2), "must lie in one place"),
        (lambda: ops.gather(XYZ, XYZ), "indices must hold whole numbers"),
        (lambda: ops.interpolate(XYZ, XYZ.astype(int), XYZ[:, :2]), "shape of the indices"),
    ],
)
def test_a_bad_call_is_refused(call, message):
    with pytest.raises(onecu.Error, match=message):
        call()


def test_an_index_outside_its_cloud_reads_nan():
    rows = ops.gather(XYZ, np.array([[3, 4, -1, 2**32]] * 2))
    assert np.isnan(rows[..., 0]).tolist() == [[False, True, True, True]] * 2


class OpsModel(nn.Module):
    """A small model with the layout and the names of pointnet2_ops' own."""

    def __init__(self, segments):
        super().__init__()
        first = modules.PointnetSAModuleMSG(32, [0.2, 0.4], [4, 8], [[2, 8, 8], [2, 8, 24]])
        second = modules.PointnetSAModuleMSG(8, [0.5, 0.9], [8, 3], [[32, 16], [32, 16]])
        self.SA_modules = nn.ModuleList([first, second])
        self.FP_modules = nn.ModuleList()
        if segments:
            self.FP_modules += map(modules.PointnetFPModule, ([26, 16], [64, 24, 24]))
            hidden = nn.Conv1d(16, 16, 1, bias=False), nn.BatchNorm1d(16), nn.ReLU()
            self.fc_lyaer = nn.Sequential(*hidden, nn.Dropout(), nn.Conv1d(16, 4, 1))
            return
        self.SA_modules.append(modules.PointnetSAModule([32, 16, 40]))
        self.fc_layer = nn.Sequential(
            *(nn.Linear(40, 20, bias=False), nn.BatchNorm1d(20), nn.ReLU()),
            *(nn.Linear(20, 12, bias=False), nn.BatchNorm1d(12), nn.ReLU()),
            *(nn.Dropout(), nn.Linear(12, 4)),
        )

    def forward(self, points):
        levels = [(points[..., :3].contiguous(), points[..., 3:].transpose(1, 2).contiguous())]
        for module in self.SA_modules:
            levels.append(module(*levels[-1]))
        coarse, x = levels.pop()
        if not self.FP_modules:
            return self.fc_layer(x.squeeze(-1))
        for module, (fine, skip) in zip(self.FP_modules[::-1], levels[::-1], strict=True):
            coarse, x = fine, module(fine, coarse, skip, x)
        return self.fc_lyaer(x)


@pytest.mark.parametrize("segments", [False, True])
def test_a_pointnet2_ops_model_loads_and_is_captured_whole(segments, device, tmp_path):
    torch.manual_seed(3)
    module, points = lively(OpsModel(segments)), clouds_of(3, 100, 5)
    settings = {"centres": "32,8", "radii": "0.2/0.4,0.5/0.9", "neighbours": [[4, 8], [8, 3]]}
    loaded = onecu.load(saved(module, tmp_path), device=device, settings=settings)
    assert_close(loaded, loaded.predict(points), module(points).log_softmax(1).movedim(1, -1))
    captured = onecu.from_module(module, clouds_of(2, 64, 5), device=device)
    assert_close(captured, captured(points).numpy(), module(points))
    assert captured.plan().count("plain farthest_points") == 1


@pytest.mark.parametrize("segments", [False, True])
def test_such_a_model_takes_pytorchs_training_steps(segments, device):
    torch.manual_seed(5)
    module, points = OpsModel(segments).eval(), clouds_of(6, 50, 5)
    (module.fc_lyaer if segments else module.fc_layer)[-2].p = 0
    labels = torch.randint(4, (6, 50) if segments else (6,))

    def loss(scores):
        return nn.functional.cross_entropy(scores, labels)

    assert_steps_as_pytorch(module, [points], points, labels, loss, device)


class HandWritten(nn.Module):
    """Edges around every point, balls around centres, and weights that are worked out by hand."""

    def __init__(self):
        super().__init__()
        self.edge, self.ball = nn.Linear(6, 8), nn.Conv2d(11, 8, 1)

    def forward(self, xyz):
        around = ops.gather(xyz, ops.nearest_neighbours(xyz, xyz, 4)[1].long())
        own = xyz.unsqueeze(2).expand_as(around)
        x = self.edge(torch.cat([own, around - own], 3)).relu().mean(2).mT
        centres = utils.gather_operation(xyz.mT, utils.furthest_point_sample(xyz, 12)).mT
        ball = utils.ball_query(0.45, 5, xyz, centres)
        offsets = utils.grouping_operation(xyz.mT, ball)
        offsets -= centres.mT.unsqueeze(-1)
        grouped = self.ball(torch.cat([offsets, utils.grouping_operation(x, ball)], 1))
        coarse = nn.functional.max_pool2d(grouped, [1, grouped.size(3)]).squeeze(-1)
        coarse = torch.cat([coarse, coarse.amax(2, True).expand(-1, -1, 12)], 1)
        distances, nearest = utils.three_nn(xyz, centres)
        weights = 1 / (distances + 1e-8)
        fine = utils.three_interpolate(coarse, nearest, weights / weights.sum(2, keepdim=True))
        return fine, centres, coarse, grouped


def test_a_module_may_use_the_ops_freely_and_return_its_centres(device, tmp_path):
    torch.manual_seed(4)
    module, xyz = lively(HandWritten()), clouds_of(3, 70, 3)
    onecu.from_module(module, clouds_of(2, 40, 3), device="cpu").save(tmp_path / "own.h5")
    model = onecu.load(tmp_path / "own.h5", device=device)
    for ours, theirs in zip(model(xyz), module(xyz), strict=True):
        assert_close(model, ours.numpy(), theirs)


def test_a_cloud_without_features_may_be_gathered(device):
    class Grouped(nn.Linear):
        def forward(self, points):
            xyz, features = points[..., :3], points[..., 3:]
            near = ops.nearest_neighbours(xyz, xyz, 4)[1]
            rows = torch.cat([ops.gather(features, near), ops.gather(xyz, near)], 3)
            return super().forward(rows).amax(2)

    module, points = lively(Grouped(3, 5)), clouds_of(3, 70, 3)
    model = onecu.from_module(module, clouds_of(2, 40, 3), device=device)
    assert_close(model, model(points).numpy(), module(points))


def test_a_count_that_follows_the_size_of_the_cloud_is_refused():
    class Halves(nn.Module):
        def forward(self, xyz):
            return ops.gather(xyz, ops.farthest_points(xyz, xyz.shape[1] // 2)).mean(1)

    with pytest.raises(onecu.Error, match=r"farthest_points.*depends on the number of points"):
        onecu.from_module(Halves().eval(), clouds_of(2, 40, 3), device="cpu")
