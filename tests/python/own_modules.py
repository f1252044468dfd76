"""Modules as people write them, each in its own style, with the inputs that each takes."""

import copy
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable
from torch.utils._pytree import tree_leaves, tree_map


class TutorialTnet(nn.Module):
    def __init__(self, k, from_numpy):
        super().__init__()
        self.k, self.from_numpy = k, from_numpy
        self.c1, self.c2 = nn.Conv1d(k, 16, 1), nn.Conv1d(16, 64, 1)
        self.f1, self.f2 = nn.Linear(64, 24), nn.Linear(24, k * k)
        self.n1, self.n2, self.n3 = nn.BatchNorm1d(16), nn.BatchNorm1d(64), nn.BatchNorm1d(24)

    def forward(self, input):
        bs = input.size(0)
        xb = F.relu(self.n2(self.c2(F.relu(self.n1(self.c1(input))))))
        flat = nn.Flatten(1)(nn.MaxPool1d(xb.size(-1))(xb))
        xb = self.f2(F.relu(self.n3(self.f1(flat))))
        if self.from_numpy:
            eye = torch.from_numpy(np.eye(self.k).flatten().astype(np.float32))
            iden = Variable(eye).view(1, self.k * self.k).repeat(bs, 1).to(xb.device)
            return (xb + iden).view(-1, self.k, self.k)
        init = torch.eye(self.k, requires_grad=True).repeat(bs, 1, 1)
        if xb.is_cuda:
            init = init.cuda()
        return xb.view(-1, self.k, self.k) + init


class Tutorial(nn.Module):
    def __init__(self):
        super().__init__()
        self.input_transform, self.feature_transform = TutorialTnet(3, True), TutorialTnet(8, False)
        self.a, self.b, self.c = nn.Conv1d(3, 8, 1), nn.Conv1d(8, 32, 1), nn.Conv1d(32, 64, 1)
        self.na, self.nb, self.nc = nn.BatchNorm1d(8), nn.BatchNorm1d(32), nn.BatchNorm1d(64)
        self.out, self.dropout = nn.Linear(64, 5), nn.Dropout(p=0.3)
        self.logsoftmax = nn.LogSoftmax(dim=1)

    def forward(self, input):
        matrix3x3 = self.input_transform(input)
        xb = torch.bmm(torch.transpose(input, 1, 2), matrix3x3).transpose(1, 2)
        xb = F.relu(self.na(self.a(xb)))
        matrix8x8 = self.feature_transform(xb)
        xb = torch.bmm(torch.transpose(xb, 1, 2), matrix8x8).transpose(1, 2)
        xb = self.nc(self.c(F.relu(self.nb(self.b(xb)))))
        xb = nn.Flatten(1)(nn.MaxPool1d(xb.size(-1))(xb))
        return self.logsoftmax(self.out(self.dropout(xb))), matrix3x3, matrix8x8, None


def sequential():
    return nn.Sequential(
        *(nn.Conv1d(3, 64, 1, bias=False), nn.ReLU(inplace=True), nn.Conv1d(64, 96, 1), nn.ReLU()),
        *(nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(96, 4, bias=False)),
    )


class FromTensorFlow(nn.Module):
    """The cloud is a picture of one channel, and the first window is 1 x 3."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            *(nn.Conv2d(1, 16, (1, 3)), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 40, 1))
        )
        self.fc = nn.Linear(40, 6)

    def forward(self, cloud):
        x = self.net(cloud.unsqueeze(1))
        return self.fc(F.max_pool2d(x, (x.shape[2], 1)).squeeze(3).squeeze(2))


class Retrieval(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv1d(a, b, 1) for a, b in ((3, 64), (64, 64), (64, 128)))

    def forward(self, points):
        x = points.permute(0, 2, 1)
        for layer in self.layers:
            x = layer(x).relu()
        return F.normalize(torch.max(x, 2)[0].contiguous(), dim=-1)


class DiffusionPolicy(nn.Module):
    def __init__(self):
        super().__init__()
        pairs = (6, 64), (64, 128), (128, 256), (256, 512)
        blocks = [m for a, b in pairs for m in (nn.Linear(a, b), nn.LayerNorm(b), nn.ReLU())]
        self.mlp = nn.Sequential(*blocks[:-2])
        self.final_projection = nn.Sequential(nn.Linear(512, 64), nn.LayerNorm(64))

    def forward(self, x):
        return self.final_projection(torch.max(self.mlp(x), 1)[0])


class PatchEncoder(nn.Module):
    def __init__(self):
        super().__init__()

        def block(a, b, c):
            layers = nn.Conv1d(a, b, 1), nn.BatchNorm1d(b), nn.ReLU(True), nn.Conv1d(b, c, 1)
            return nn.Sequential(*layers)

        self.first_conv, self.second_conv = block(3, 128, 256), block(512, 512, 384)

    def forward(self, point_groups):
        bs, g, n, _ = point_groups.shape
        feature = self.first_conv(point_groups.reshape(bs * g, n, 3).transpose(2, 1))
        feature_global = torch.max(feature, dim=2, keepdim=True)[0]
        feature = self.second_conv(torch.cat([feature_global.expand(-1, -1, n), feature], dim=1))
        return torch.max(feature, dim=2, keepdim=False)[0].reshape(bs, g, 384)


class Pillars(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(9, 64, bias=False)
        self.norm = nn.BatchNorm1d(64, eps=1e-3, momentum=0.01)

    def forward(self, inputs):
        x = self.norm(self.linear(inputs).permute(0, 2, 1).contiguous()).permute(0, 2, 1)
        return torch.max(F.relu(x), dim=1, keepdim=True)[0]


class DeepSets(nn.Module):
    def __init__(self):
        super().__init__()
        self.gamma, self.lambda_ = nn.Linear(3, 32), nn.Linear(3, 32, bias=False)
        self.phi = nn.Sequential(nn.Tanh(), nn.Linear(32, 24), nn.ELU(inplace=True))
        self.rho = nn.Linear(96, 3)

    def forward(self, x):
        x = self.phi(self.gamma(x) - self.lambda_(x.max(1, keepdim=True).values))
        pools = x.amax(1), x.mean(1), x.sum(1) * 0.01, x.sum(dim=1) / x.shape[1]
        return self.rho(torch.cat(pools, dim=-1))


class Binary(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(4, 32) / 2)
        self.b = nn.Parameter(torch.zeros(32))
        self.norm, self.head = nn.BatchNorm1d(32), nn.Linear(32, 1)

    def forward(self, x):
        h = torch.einsum("bnc,cd->bnd", x, self.w) + self.b
        h = self.norm(h.flatten(0, 1)).relu().unflatten(0, x.shape[:2])
        return torch.sigmoid(self.head(h.amax(1))).squeeze(-1)


class Modern(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.up, self.down = nn.Linear(3, 32), nn.Linear(32, 48), nn.Linear(48, 32)
        self.embed, self.head = nn.Embedding(5, 6), nn.Linear(32 + 32 + 5 + 6, 7)

    def forward(self, x, category):
        h = F.leaky_relu(self.stem(x), 0.2)
        h = h + self.down(F.gelu(self.up(h)))
        pooled = F.silu(h).amax(1)
        context = torch.cat([pooled, F.one_hot(category, 5).to(h.dtype), self.embed(category)], 1)
        local = torch.cat([h, context[:, None].repeat(1, x.shape[1], 1)], 2)
        return {"parts": self.head(local).log_softmax(-1).transpose(1, 2), "feature": pooled}


class TurnsOnlyXyz(nn.Module):
    def __init__(self):
        super().__init__()
        self.see, self.matrix = nn.Conv1d(6, 16, 1), nn.Linear(16, 9)
        self.conv, self.seg = nn.Conv1d(6, 64, 1), nn.Conv1d(64 + 64 + 16, 5, 1)

    def forward(self, x, label):
        _, _, n = x.size()
        trans = self.matrix(self.see(x).relu().max(2)[0]) + torch.eye(3).to(x).flatten()
        xyz, feature = x.transpose(2, 1).split(3, dim=2)
        x = torch.cat([torch.bmm(xyz, trans.view(-1, 3, 3)), feature], dim=2).transpose(2, 1)
        local = F.relu(self.conv(x))
        both = torch.cat([torch.max(local, 2, keepdim=True)[0].view(-1, 64), label.squeeze(1)], 1)
        x = self.seg(torch.cat([both.view(-1, 80, 1).repeat(1, 1, n), local], 1))
        x = F.log_softmax(x.transpose(2, 1).contiguous().view(-1, 5), dim=-1)
        return x.view(-1, n, 5)


Attended = namedtuple("Attended", "feature weights")


class AttentionPool(nn.Module):
    """It centres its input in place, and weighs its points."""

    def __init__(self):
        super().__init__()
        self.value, self.score, self.act = nn.Linear(4, 12), nn.Linear(12, 1), nn.PReLU()

    def forward(self, x):
        x = x.clone()
        x[:, :, :3] -= x[:, :, :3].mean(1, keepdim=True)
        h = self.act(self.value(x))
        weights = self.score(h).softmax(1)
        return Attended((weights.transpose(1, 2) @ h)[:, 0], weights[..., 0])


class SmallCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(2, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 8, (3, 2), stride=(1, 2), bias=False), nn.Tanh(), nn.AvgPool2d(2, 1)),
        )
        self.fc, self.side = nn.Linear(8 * 3 * 2, 10), nn.Linear(8, 10)

    def forward(self, x):
        x = self.features(x)
        return self.fc(torch.flatten(x, 1)) + self.side(F.adaptive_avg_pool2d(x, 1).flatten(1))


class Spiking(nn.Module):
    """Integrate-and-fire neurons, over four time steps."""

    def __init__(self):
        super().__init__()
        self.conv, self.pool, self.fc = nn.Conv2d(1, 3, 5), nn.MaxPool2d(2), nn.Linear(48, 10)

    def forward(self, x):
        v, steps = torch.zeros_like(self.conv(x)), []
        for _ in range(4):
            v += self.conv(x)
            spikes = (v >= 0.5).to(x.dtype)
            v = v - spikes * 0.5
            steps.append(self.fc(self.pool(spikes).flatten(1)))
        return torch.stack(steps).mean(0)


class Observed(nn.Module):
    """It takes a dict, and adds its result to that."""

    def __init__(self):
        super().__init__()
        self.lift, self.state = nn.Linear(3, 8), nn.Linear(5, 8)

    def forward(self, seen):
        seen["action"] = self.lift(seen["cloud"]).amax(1) * self.state(seen["joints"])
        return seen["action"]


@dataclass(frozen=True)
class Case:
    module: object
    shapes: (
        tuple  # Of its inputs, with "b" clouds of "n" points. A number is a count of categories.
    )

    def make(self):
        return seeded(self.module)

    def inputs(self, b, n):
        generator = torch.Generator().manual_seed(b * n)
        return [
            torch.randint(shape, (b,), generator=generator)
            if isinstance(shape, int)
            else torch.randn([{"b": b, "n": n}.get(s, s) for s in shape], generator=generator)
            for shape in self.shapes
        ]


def seeded(make):
    """In eval mode, with norms that are not the identity."""
    torch.manual_seed(1)
    module = make().eval()
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.ndim == 1 and name.endswith(("running_var", "weight")):
                tensor.uniform_(0.5, 1.5)
            elif tensor.ndim == 1 and tensor.is_floating_point():
                tensor.uniform_(-0.2, 0.2)
    return module


FIRST, LAST = ("b", 3, "n"), ("b", "n", 3)
CASES = {
    "tutorial": Case(Tutorial, (FIRST,)),
    "sequential": Case(sequential, (FIRST,)),
    "conv2d": Case(FromTensorFlow, (LAST,)),
    "retrieval": Case(Retrieval, (LAST,)),
    "diffusion_policy": Case(DiffusionPolicy, (("b", "n", 6),)),
    "patches": Case(PatchEncoder, (("b", 2, "n", 3),)),
    "pillars": Case(Pillars, (("b", "n", 9),)),
    "deep_sets": Case(DeepSets, (LAST,)),
    "binary": Case(Binary, (("b", "n", 4),)),
    "modern": Case(Modern, (LAST, 5)),
    "turns_only_xyz": Case(TurnsOnlyXyz, (("b", 6, "n"), ("b", 1, 16))),
    "attention_pool": Case(AttentionPool, (("b", "n", 4),)),
    "cnn": Case(SmallCnn, (("b", 2, 12, 12),)),
    "spiking": Case(Spiking, (("b", 1, 12, 12),)),
}


def assert_agrees(model, module, inputs, device="cpu"):
    """The same structure, shapes and device, and the values of the module in float64."""
    exact = copy.deepcopy(module).double()
    with torch.no_grad():
        wanted = exact(*tree_map(lambda x: x.double() if x.is_floating_point() else x, inputs))
    found = model(*tree_map(lambda x: x.to(device), inputs))
    assert type(found).__name__ == type(wanted).__name__
    assert list(getattr(found, "keys", list)()) == list(getattr(wanted, "keys", list)())
    for ours, theirs in zip(tree_leaves(found), tree_leaves(wanted), strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        assert (ours.shape, ours.device) == (theirs.shape, torch.zeros(1).to(device).device)
        error = (ours.cpu().double() - theirs.double()).norm()
        assert error <= {"fp32": 1e-5, "fp16": 1e-3}[model.precision] * theirs.double().norm()
