"""However an operation is spelled, capture gives PyTorch's answer or names the line at fault."""

import inspect
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from own_modules import assert_agrees, seeded
from torch import nn

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")


class Spelled(nn.Module):
    """`function` gets the module, with its layers, and the inputs."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.fc, self.matrix, self.conv = nn.Linear(4, 6), nn.Linear(4, 16), nn.Conv1d(4, 6, 1)
        self.scale, self.w = nn.Parameter(torch.ones(4)), nn.Parameter(torch.randn(4, 5))
        self.register_buffer("order", torch.randperm(256))

    def forward(self, *inputs):
        return self.function(self, *inputs)


def turn(m, x):
    return m.matrix(x.amax(1)).view(-1, 4, 4)


def filled(m, x):
    out = torch.zeros(*x.shape[:2], 8, dtype=x.dtype)
    out[..., :6], out[..., 7] = m.fc(x), x[..., 0]
    view = out.transpose(1, 2)
    out.relu_()
    return view


CLOUDS = {
    "empty slices": lambda m, x: torch.cat([x[..., :0], m.fc(x), x[..., 4:] * x[..., :1]], 2),
    "a NaN that where leaves out": lambda m, x: x.log().where(x > 0, 0),
    "bmm on the left": lambda m, x: turn(m, x) @ x.mT,
    "einsum of a transform": lambda m, x: torch.einsum("bnk,bjk->bjn", x, turn(m, x)),
    "a matrix that is not square": lambda m, x: x @ turn(m, x)[:, :, :2],
    "two matrices": lambda m, x: turn(m, x) @ turn(m, x).mT - torch.eye(4),
    "gram matrix": lambda m, x: x.mT @ x / x.shape[1],
    "weights on the left": lambda m, x: m.w.T @ x.mT,
    "expanded weights": lambda m, x: torch.bmm(x, m.w.expand(len(x), -1, -1)),
    "addmm": lambda m, x: torch.addmm(m.fc.bias, x.reshape(-1, 4), m.fc.weight.t()),
    "shared layer": lambda m, x: m.fc(x).amax(1) - m.fc(-x).amin(1),
    "average pool": lambda m, x: F.avg_pool1d(m.conv(x.mT), x.size(1)),
    "pool over the last": lambda m, x: F.adaptive_max_pool2d(x, (1, 4)),
    "expand_as": lambda m, x: torch.cat([x, x.mean(1, keepdim=True).expand_as(x)], -1),
    "repeat_interleave": lambda m, x: x.amax(1).repeat_interleave(x.shape[1], 0) * x.flatten(0, 1),
    "tile": lambda m, x: x.sum(1).tile(1, x.shape[1]).view_as(x),
    "picks": lambda m, x: torch.cat([x[..., [2, 0]], x.flip(2), *x.chunk(2, 2)[::-1]], 2),
    "stack": lambda m, x: torch.stack(x.unbind(2)[::2], 1),
    "pad": lambda m, x: F.pad(x, (1, 2), value=1.5),
    "in place": filled,
    "learned scale": lambda m, x: (x * m.scale).amax(1) / torch.tensor([1.0, 2, 3, 4]),
    "unit sphere": lambda m, x: x / x.norm(dim=2).max(1)[0].view(-1, 1, 1),
    "deviation": lambda m, x: (x.std(1), x.var(2, unbiased=False)),
    "instance norm": lambda m, x: F.instance_norm(x.mT, weight=m.scale),
    "group norm": lambda m, x: F.group_norm(m.conv(x.mT), 2),
    "mask": lambda m, x: x.masked_fill(x[..., :1] > 1, -torch.inf).amax(1),
    "where": lambda m, x: (torch.where(x > 0, x, 0.1 * x), x.abs() <= 0.5),
    "activations": lambda m, x: [f(x) for f in (F.mish, F.selu, F.softplus, F.relu6, F.hardswish)],
    "more of them": lambda m, x: [F.glu(x), F.logsigmoid(x), F.gelu(x, approximate="tanh"), 2 / x],
    "groups of channels": lambda m, x: m.fc(torch.stack([x, x * x], 2)).amax(2).softmax(2),
    "batches end to end": lambda m, x: m.fc(torch.cat([x, -x])).amax(1).chunk(2),
    "logsumexp": lambda m, x: x.logsumexp(1),
    "unused indices": lambda m, x: (x.max(1)[0], x.argmax(1) + 1)[0],
}
PICTURES = {
    "pools": lambda m, x: F.max_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 3, 2, 1),
    "rounding up": lambda m, x: F.max_pool2d(x, 2, ceil_mode=True),
    "padding not counted": lambda m, x: F.avg_pool2d(x, 3, 2, 1, True, False),
    "uneven adaptive pools": lambda m, x: F.adaptive_avg_pool2d(x, 3) * F.adaptive_max_pool2d(x, 3),
    "groups and dilation": lambda m, x: F.conv2d(
        x, m.matrix.weight.view(8, 2, 2, 2), None, 1, 1, 2, 2
    ),
    "same padding": lambda m, x: F.conv2d(x, m.matrix.weight.view(4, 4, 2, 2), padding="same"),
    "reflection": lambda m, x: F.pad(x, (1, 1, 2, 0), "reflect").amax(1),
    "prelu": lambda m, x: F.prelu(x, m.scale / 4) * m.scale.view(4, 1, 1),
    "a signal": lambda m, x: F.conv1d(x.flatten(2), m.matrix.weight.view(4, 4, 4), stride=3),
}


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("name", [*CLOUDS, *PICTURES])
def test_spellings(name, device):
    module = seeded(lambda: Spelled((CLOUDS | PICTURES)[name]))
    shapes = [(1, 6, 4), (3, 21, 4)] if name in CLOUDS else [(1, 4, 7, 8), (3, 4, 7, 8)]
    example, x = map(torch.randn, shapes)
    assert_agrees(onecu.from_module(module, example, device=device, precision="fp32"), module, [x])


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda m, x: m.fc(x).relu().max(0)[0], [("n", 4)]),
        (lambda m, x: m.fc(x), [("b", 4)]),
        (lambda m, x, y: m.fc(torch.cat([x, y.mT], 2)).amax(1), [("b", "n", 3), ("b", 1, "n")]),
        (lambda m, y, x: (m.fc(x) * y[..., None]).sum(1), [("b", "n"), ("b", "n", 4)]),
        (lambda m, x, _: m.fc(x).amax(1), [("b", "n", 4), ("b", 2)]),
    ],
)
def test_inputs_of_other_forms(function, shapes):
    module = seeded(lambda: Spelled(function))
    example, inputs = (
        [torch.randn([sizes.get(size, size) for size in shape]) for shape in shapes]
        for sizes in ({"b": 2, "n": 10}, {"b": 5, "n": 33})
    )
    assert_agrees(onecu.from_module(module, *example, device="cpu"), module, inputs)


def test_members_of_dicts_and_lists_are_inputs():
    def arguments(b, n):
        return [{"pose": (torch.randn(b, 6), torch.rand(b, 1)), 7: torch.randn(b, n, 4)}]

    module = seeded(lambda: Spelled(lambda m, d: m.fc(d[7]).amax(1) + d["pose"][0] * d["pose"][1]))
    model, (given,) = onecu.from_module(module, *arguments(2, 9), device="cpu"), arguments(3, 20)
    assert_agrees(model, module, [dict(reversed(given.items()))])
    np.testing.assert_array_equal(model.predict(given[7], *given["pose"]), model(given))
    with pytest.raises(onecu.Error, match=r"argument_0\[7\] must be an array"):
        model({"pose": given["pose"]})
    with pytest.raises(onecu.Error, match="members of the example's"):
        model(given | {"mask": given[7]})


@pytest.mark.parametrize(
    "encode",
    [
        lambda k: torch.eye(6)[k],
        lambda k: torch.zeros(len(k), 6).scatter_(1, k.view(-1, 1), 1),
        lambda k: (k[:, None] == torch.arange(6)).float(),
    ],
)
def test_categories_become_one_hot_inputs(encode):
    module = seeded(lambda: Spelled(lambda m, x, k: m.fc(x).amax(1) * encode(k)))
    model = onecu.from_module(module, torch.randn(1, 9, 4), torch.tensor([0]), device="cpu")
    assert "channels, [6] ->" in repr(model)
    assert_agrees(model, module, [torch.randn(3, 5, 4), torch.tensor([5, 0, 2])])


def test_a_module_written_for_one_size_takes_any_with_a_note():
    fixed = seeded(lambda: Spelled(lambda m, x: F.max_pool1d(m.conv(x), 64).view(2, 6)))
    with pytest.warns(onecu.Note, match="written for 64 points"):
        model = onecu.from_module(fixed, torch.randn(2, 4, 64), device="cpu")
    fixed.function = lambda m, x: m.conv(x).amax(2)
    assert_agrees(model, fixed, [torch.randn(3, 4, 100)])


def test_a_cloud_of_one_size_is_not_taken_for_a_picture():
    module = seeded(lambda: nn.Sequential(nn.Conv2d(1, 6, (1, 3)), nn.MaxPool2d((64, 1), 1)))
    with pytest.warns(onecu.Note, match="written for 64 points"):
        model = onecu.from_module(module, torch.randn(2, 1, 64, 3), device="cpu")
    module[1] = nn.AdaptiveMaxPool2d(1)
    assert_agrees(model, module, [torch.randn(3, 1, 100, 3)])


@pytest.mark.parametrize(
    ("function", "samples"),
    [
        (lambda m, x: m.fc(x).amax(1) * (2 if len(x) > 1 else 1), 3),
        (lambda m, x: m.fc(x[:, -512:]).amax(1), 3),
        (lambda m, x: sum(m.fc(part).amax(1) for part in x.split(2048, 1)), 3),
        (lambda m, x: m.fc(x / x.abs().amax((0, 1))).amax(1), 1),
    ],
)
def test_other_results_at_other_sizes_get_a_note(function, samples):
    module = seeded(lambda: Spelled(function))
    with pytest.warns(onecu.Note, match="does something else on"):
        onecu.from_module(module, torch.randn(samples, 9, 4), device="cpu")


@torch.library.custom_op("their::sample", mutates_args=())
def their_sample(x: torch.Tensor) -> torch.Tensor:
    return x[:, :2].clone()


REFUSED = {
    "cumsum.*does not have": lambda m, x: x.cumsum(1),
    "topk.*onecu.ops": lambda m, x: x.topk(2, 1)[0],
    "their::sample": lambda m, x: their_sample(x),
    "control flow": lambda m, x: x if x.sum() > 0 else -x,
    "is_nonzero.*control flow": lambda m, x: x if (x > 0).any() else -x,
    "numpy.*control flow": lambda m, x: torch.from_numpy(np.sin(x.numpy())),
    "randperm.*random": lambda m, x: x[:, torch.randperm(x.shape[1])],
    "dropout.*training mode": lambda m, x: F.dropout(m.fc(x), 0.5),
    "fits only 256 points": lambda m, x: m.fc(x[:, m.order[:32]]).amax(1),
    "only the first 512 points": lambda m, x: m.fc(x[:, :512]).amax(1),
    "mean.*samples of the batch": lambda m, x: m.fc(x - x.mean(0)),
    "pairs the points": lambda m, x: (m.fc(x) @ m.fc(x).mT).amax(1),
    "slides along the 256 points": lambda m, x: F.max_pool1d(m.fc(x).mT, 2),
    "argmax.*indices": lambda m, x: m.fc(x).amax(1).argmax(1),
    "a mask": lambda m, x: m.fc(x * (torch.arange(256)[:, None] < x.sum((1, 2), True))),
    "too many": lambda m, x: x.amax(1)[..., None].expand(-1, -1, 600_000).relu(),
    "norm of order 0": lambda m, x: torch.linalg.vector_norm(m.fc(x), 0, 2),
    "rounds to whole numbers": lambda m, x: m.fc(x).long(),
    "div.*depends on the number of points": lambda m, x: m.fc(x).sum(1) / x.shape[1] ** 0.5,
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_operator_and_the_line(message):
    module = seeded(lambda: Spelled(REFUSED[message]))
    with pytest.raises(onecu.Error) as refusal:
        onecu.from_module(module, torch.randn(2, 256, 4), device="cpu")
    line = f"{__file__}:{inspect.getsourcelines(REFUSED[message])[1]}"
    assert line in str(refusal.value)
    assert re.search(message, str(refusal.value))


@pytest.mark.parametrize(
    ("module", "example", "message"),
    [
        (
            nn.Sequential(nn.BatchNorm1d(4)),
            torch.ones(2, 4, 9),
            r"0 \(BatchNorm1d\) is in training",
        ),
        (nn.Linear(4, 2), torch.ones(2, 4), "it is in training mode"),
        (nn.Sequential(nn.Upsample(4)).eval(), torch.ones(2, 4, 9), r"in 0 \(Upsample\)"),
        (nn.Linear(4, 2).eval(), torch.ones(2, 9, 3), "raises RuntimeError"),
        (nn.Linear(4, 2).eval(), {"x": object()}, r"input\['x'\] must be a tensor"),
        (Spelled(lambda m, x: (m.fc(x), x.shape[1])).eval(), torch.ones(2, 9, 4), "on the sizes"),
        (Spelled(lambda m, x: m.fc(x[:, :3])).eval(), torch.ones(2, 3, 9), "raises RuntimeError"),
        (nn.LazyLinear(2).eval(), torch.ones(2, 4), "weight has no values"),
        (nn.Linear(4, 2, device="meta").eval(), torch.ones(2, 4), "weight has no values"),
        ({"weight": 1}, torch.ones(2, 4), "not a dict"),
    ],
)
def test_other_refusals(module, example, message):
    with pytest.raises(onecu.Error, match=message):
        onecu.from_module(module, example, device="cpu")


def test_an_example_is_needed():
    with pytest.raises(onecu.Error, match="give an example"):
        onecu.from_module(nn.Tanh().eval(), device="cpu")


def test_the_self_check_catches_a_wrong_translation(monkeypatch):
    from onecu._capture import aten

    monkeypatch.setitem(aten.OPERATORS, "tanh", aten.OPERATORS["sigmoid"])
    with pytest.raises(onecu.Error, match="disagree"):
        onecu.from_module(nn.Tanh().eval(), torch.randn(2, 9, 3), device="cpu")


class Block(nn.Module):
    """One step on [batch, points, channels], in one of several spellings."""

    def __init__(self, channels, kind, width, norm, activation):
        super().__init__()
        self.kind, self.activation = kind, activation()
        self.width = width if kind in ("linear", "conv1d", "conv2d", "global") else channels
        inputs = channels * (2 if kind == "global" else 1)
        self.layer = {
            "conv1d": lambda: nn.Conv1d(inputs, width, 1, bias=width % 2 == 0),
            "conv2d": lambda: nn.Conv2d(1, width, (1, inputs)),
            "transform": lambda: nn.Linear(inputs, min(channels, 5) ** 2),
        }.get(kind, lambda: nn.Linear(inputs, self.width))()
        self.norm = norm(self.width) if self.width > 2 else nn.Identity()

    def forward(self, x):
        b, n, c = x.shape
        if self.kind == "conv1d":
            x = self.layer(x.transpose(1, 2)).transpose(1, 2)
        elif self.kind == "conv2d":
            x = self.layer(x[:, None]).squeeze(3).permute(0, 2, 1)
        elif self.kind == "global":
            x = self.layer(torch.cat([x, x.amax(1, keepdim=True).repeat(1, n, 1)], 2))
        elif self.kind == "transform":
            k = min(c, 5)
            matrix = self.layer(x.mean(1)).view(b, k, k) + torch.eye(k)
            x = torch.cat([x[..., :k] @ matrix, x[..., k:]], 2)
        else:
            x = self.layer(x) + (x if self.kind == "residual" else 0)
        return self.activation(self.norm(x.reshape(b * n, -1)).view(b, n, -1))


POOLS = [
    lambda x: x.max(1)[0],
    lambda x: F.adaptive_max_pool1d(x.mT, 1).flatten(1),
    lambda x: x.mean(1),
    lambda x: x.sum(1),
    lambda x: (x * x.softmax(1)).sum(1),
    lambda x: x,
]


class Composed(nn.Module):
    def __init__(self, channels, blocks, pool):
        super().__init__()
        self.blocks, self.pool = nn.Sequential(), pool
        for block in blocks:
            channels = self.blocks.append(Block(channels, *block))[-1].width
        self.head = nn.Linear(channels, 4)

    def forward(self, x):
        return self.head(self.pool(self.blocks(x)))


BLOCKS = st.tuples(
    st.sampled_from(["linear", "conv1d", "conv2d", "global", "transform", "residual"]),
    st.sampled_from([1, 3, 7, 16, 53, 64, 130]),
    st.sampled_from([nn.BatchNorm1d, nn.LayerNorm, nn.Identity]),
    st.sampled_from([nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.LeakyReLU, nn.ELU, nn.Identity]),
)
SIZES = st.tuples(st.sampled_from([1, 3, 7]), st.sampled_from([3, 7, 16, 64]))


@settings(max_examples=40)
@given(st.integers(1, 9), st.lists(BLOCKS, min_size=1, max_size=4), st.sampled_from(POOLS), SIZES)
def test_randomly_composed_modules(device, channels, blocks, pool, sizes):
    module = seeded(lambda: Composed(channels, blocks, pool))
    example = torch.randn(*sizes, channels)
    model = onecu.from_module(module, example, device=device, precision="fp32")
    assert_agrees(model, module, [torch.randn(2, 70, channels)])
