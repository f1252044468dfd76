from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

version: str

class Error(ValueError): ...

class Device(Enum):
    auto = 0
    cpu = 1
    cuda = 2

class Output(Enum):
    log_probabilities = 0
    global_features = 1
    critical_points = 2

class Metadata:
    normalize: bool
    class_names: list[str]
    fields: list[str]
    graph: str
    settings: dict[str, str]
    def __init__(
        self,
        normalize: bool = ...,
        class_names: Sequence[str] = ...,
        fields: Sequence[str] = ...,
        graph: str = ...,
        settings: Mapping[str, str] = ...,
    ) -> None: ...
    def empty(self) -> bool: ...
    def to_text(self) -> str: ...
    @staticmethod
    def from_text(text: str, origin: str, /) -> Metadata: ...

class TxtWeights:
    def __init__(self, folder: bytes, /) -> None: ...
    def names(self) -> list[str]: ...
    def metadata(self) -> Metadata: ...
    def read(self, name: str, /) -> np.ndarray: ...

class Predictor:
    channels: int
    classes: int
    feature_width: int
    variant: str
    device: str
    precision: str
    kernel: str
    def __init__(
        self,
        tensors: Mapping[str, np.ndarray],
        metadata: Metadata,
        origin: str,
        device: Device,
        fp32: bool,
        gpu: int,
        /,
    ) -> None: ...
    def run(
        self,
        output: Output,
        points: object,
        sizes: Sequence[int],
        stream: int = ...,
        wait: bool = ...,
        out: object = ...,
    ) -> Any: ...

class Model:
    name: str
    settings: dict[str, str]
    is_classifier: bool
    gpu: int
    channels: int
    input_shapes: list[list[int]]
    outputs: list[tuple[str, bool, list[int]]]
    device: str
    precision: str
    def __init__(
        self,
        tensors: Mapping[str, np.ndarray],
        metadata: Metadata,
        origin: str,
        device: Device,
        fp32: bool,
        gpu: int = ...,
        log_probabilities: bool = ...,
    ) -> None: ...
    def plan(self) -> str: ...
    def run(
        self,
        points: object,
        sizes: Sequence[int],
        inputs: Sequence[object],
        outs: Sequence[object],
        stream: int = ...,
        wait: bool = ...,
    ) -> None: ...

class Loss(Enum):
    cross_entropy = 0
    mse = 1
    l1 = 2

class Objective:
    def __init__(
        self, loss: Loss, class_weights: Sequence[float], frozen: Sequence[str], /
    ) -> None: ...

class Training:
    epochs: int
    epochs_done: int
    def __init__(
        self,
        tensors: Mapping[str, np.ndarray],
        metadata: Metadata,
        data: object,
        settings: Mapping[str, str],
        objective: Objective,
        device: Device,
        fp32: bool,
        gpu: int,
        /,
    ) -> None: ...
    def run_epoch(self) -> tuple[float, float, float, float]: ...
    def weights(self) -> dict[str, np.ndarray]: ...
    def checkpoint(self) -> tuple[int, dict[str, str], dict[str, np.ndarray]]: ...
    def restore(
        self, step: int, settings: Mapping[str, str], state: Mapping[str, np.ndarray], /
    ) -> None: ...
    def plan(self) -> str: ...

def recognise(
    tensors: Mapping[str, np.ndarray], origin: str, /
) -> tuple[dict[str, tuple[str, int]], list[str], int]: ...
def pointnet_start(
    init: Mapping[str, np.ndarray] | None, channels: int, classes: int, settings: Mapping[str, str]
) -> dict[str, np.ndarray]: ...
def join(
    clouds: Sequence[object], channels: int, takes_doubles: bool, gpu: int, /
) -> tuple[np.ndarray, list[int]] | None: ...
def why_no_gpu() -> str: ...
def preset_names() -> list[str]: ...
def new_preset_weights(
    name: str, channels: int, classes: int, settings: Mapping[str, str], seed: int, /
) -> tuple[dict[str, np.ndarray], Metadata]: ...

# The kernels of onecu.ops fill `out`. A batch is an array and its clouds' sizes.
_Batch = tuple[object, Sequence[int]]

def farthest_points(out: object, stream: int, xyz: _Batch, count: int, /) -> None: ...
def ball_query(
    out: object, stream: int, xyz: _Batch, centres: _Batch, radius: float, count: int, /
) -> None: ...
def nearest_neighbours(
    out: object, stream: int, xyz: _Batch, queries: _Batch, count: int, /
) -> None: ...
def neighbour_distances(
    out: object, stream: int, xyz: _Batch, queries: _Batch, nearest: object, /
) -> None: ...
def interpolation_weights(out: object, stream: int, distances: object, form: str, /) -> None: ...
def gather(out: object, stream: int, x: _Batch, indices: _Batch, /) -> None: ...
def interpolate(
    out: object, stream: int, x: _Batch, indices: _Batch, weights: object, /
) -> None: ...
def scatter(
    out: object, stream: int, x: _Batch, indices: _Batch, dy: object, weights: object
) -> None: ...
def interpolate_backward_weights(
    out: object, stream: int, x: _Batch, indices: _Batch, dy: object, /
) -> None: ...
