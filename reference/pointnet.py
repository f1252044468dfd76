"""PointNet in PyTorch, with the course's tensor names. Inputs are [batch, channels, points].

Every step is a named module, so that `reference.trace` can record it under the name that
`onecu dump` gives it.
"""

from typing import TypeVar

import torch
from torch import Tensor, nn

from reference.architecture import STOCK_WIDTHS, Architecture, Tensors, Widths, select

ModuleT = TypeVar("ModuleT", bound=nn.Module)
STOCK = Architecture()


class MaxOverPoints(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.max(dim=-1).values


class AddIdentity(nn.Module):
    """[batch, k * k] -> [batch, k, k], with 1 added along the diagonal."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def forward(self, x: Tensor) -> Tensor:
        return x.view(-1, self.k, self.k) + torch.eye(self.k, dtype=x.dtype, device=x.device)


class Align(nn.Module):
    """Multiplies the first k channels of each point, as a row, by its cloud's k x k transform."""

    def forward(self, x: Tensor, transform: Tensor) -> Tensor:
        k = transform.shape[1]
        turned = transform.mT @ x[:, :k]
        return turned if k == x.shape[1] else torch.cat([turned, x[:, k:]], dim=1)


class PointLayers(nn.Module):
    """The three per-point layers that the T-Nets and the encoder each own."""

    def __init__(self, channels: int, widths: Widths) -> None:
        super().__init__()
        a, b, c = widths.point
        self.conv1, self.bn1, self.relu1 = nn.Conv1d(channels, a, 1), nn.BatchNorm1d(a), nn.ReLU()
        self.conv2, self.bn2, self.relu2 = nn.Conv1d(a, b, 1), nn.BatchNorm1d(b), nn.ReLU()
        self.conv3, self.bn3 = nn.Conv1d(b, c, 1), nn.BatchNorm1d(c)
        self.pool = MaxOverPoints()


class TNet(PointLayers):
    """Predicts one k x k transform per cloud."""

    def __init__(self, channels: int, k: int, widths: Widths) -> None:
        super().__init__(channels, widths)
        pooled, (a, b) = widths.point[-1], widths.dense
        self.relu3 = nn.ReLU()
        self.fc1, self.bn4, self.relu4 = nn.Linear(pooled, a), nn.BatchNorm1d(a), nn.ReLU()
        self.fc2, self.bn5, self.relu5 = nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU()
        self.fc3, self.transform = nn.Linear(b, k * k), AddIdentity(k)

    def forward(self, x: Tensor) -> Tensor:
        x = self.relu1(self.bn1(self.conv1(x)))
        x = self.relu2(self.bn2(self.conv2(x)))
        x = self.pool(self.relu3(self.bn3(self.conv3(x))))
        x = self.relu4(self.bn4(self.fc1(x)))
        x = self.relu5(self.bn5(self.fc2(x)))
        transform: Tensor = self.transform(self.fc3(x))
        return transform


class STN3d(TNet):
    """The input transform: it sees every channel and turns only xyz."""

    def __init__(self, channels: int = 3, widths: Widths = STOCK_WIDTHS) -> None:
        super().__init__(channels, 3, widths)


class STNkd(TNet):
    """The feature transform."""

    def __init__(self, k: int = 64, widths: Widths = STOCK_WIDTHS) -> None:
        super().__init__(k, k, widths)


class Encoder(PointLayers):
    """Returns the global features and the feature transform, if there is one."""

    def __init__(self, architecture: Architecture = STOCK) -> None:
        super().__init__(architecture.channels, architecture.main)
        self.stn = STN3d(architecture.channels, architecture.stn)
        k = architecture.main.point[0]
        self.fstn = STNkd(k, architecture.fstn) if architecture.fstn else None
        self.aligned_points, self.aligned_features = Align(), Align()

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        x = self.aligned_points(x, self.stn(x))
        x = self.relu1(self.bn1(self.conv1(x)))
        transform = None
        if self.fstn is not None:
            transform = self.fstn(x)
            x = self.aligned_features(x, transform)
        x = self.relu2(self.bn2(self.conv2(x)))
        return self.pool(self.bn3(self.conv3(x))), transform


class PointNet(nn.Module):
    """The classifier. Returns log-probabilities and the feature transform, if there is one."""

    def __init__(self, architecture: Architecture = STOCK) -> None:
        super().__init__()
        pooled, (a, b) = architecture.main.point[-1], architecture.main.dense
        self.feat = Encoder(architecture)
        self.fc1, self.bn1, self.relu1 = nn.Linear(pooled, a), nn.BatchNorm1d(a), nn.ReLU()
        self.fc2, self.bn2, self.relu2 = nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU()
        self.dropout = nn.Dropout(0.4)
        self.fc3, self.logp = nn.Linear(b, architecture.classes), nn.LogSoftmax(dim=1)

    @staticmethod
    def from_tensors(tensors: Tensors, dtype: torch.dtype = torch.float64) -> "PointNet":
        """A model in eval mode, sized by its weights: NumPy arrays, flat or shaped."""
        return load(PointNet(Architecture.of(tensors)), tensors, dtype=dtype)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        x, transform = self.feat(x)
        x = self.relu1(self.bn1(self.fc1(x)))
        x = self.relu2(self.bn2(self.dropout(self.fc2(x))))
        return self.logp(self.fc3(x)), transform


def regulariser(transform: Tensor) -> Tensor:
    """The loss's term that keeps the feature transforms near orthogonal."""
    identity = torch.eye(transform.shape[1], dtype=transform.dtype, device=transform.device)
    norms: Tensor = torch.linalg.matrix_norm(transform @ transform.mT - identity)
    return 1e-3 * norms.mean()


def load(
    module: ModuleT, tensors: Tensors, prefix: str = "", dtype: torch.dtype = torch.float64
) -> ModuleT:
    """Fill `module` from the tensors whose names start with `prefix`, and set eval mode."""
    state = module.to(dtype).state_dict(prefix=prefix)
    shapes = {
        name: tuple(value.shape) for name, value in state.items() if value.is_floating_point()
    }
    for name, value in select(tensors, shapes).items():
        state[name].copy_(torch.tensor(value))
    return module.eval().requires_grad_(False)


def tensors_of(module: nn.Module) -> Tensors:
    """The state dict as NumPy arrays."""
    return {name: value.cpu().numpy() for name, value in module.state_dict().items()}
