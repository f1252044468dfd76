"""SeetaFace's model files, as a tree of nets. It trusts its input: onecu-face is the checker."""

import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

Link = tuple[int, int]  # A child, or -1 for the container's inputs; then which of its values.
BLOB_COUNTS = {"Conv": 1, "InnerProduct": 1, "BiasAdder": 1, "BAIS_ADDER": 1, "Bn": 3}


@dataclass
class Net:
    type: str
    params: dict[str, Any] = field(default_factory=dict)
    blobs: list[Tensor] = field(default_factory=list)
    children: list["Net"] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)  # The children's inputs, then the outputs.

    @property
    def op(self) -> str:
        return str(self.params["eltwise_op"]) if self.type == "Eltwise" else self.type

    @property
    def inputs(self) -> int:
        return 2 if self.type == "SpatialTransform" else int(self.params.get("num_in", 1))


@dataclass
class Model:
    crop: tuple[int, ...]  # Channels, height and width.
    feature_size: int
    net: Net


def container(children: list[Net], links: list[Link], inputs: int = 1) -> Net:
    outputs = len(links) - sum(child.inputs for child in children)
    params = {"num_subnet": len(children), "num_in": inputs, "num_out": outputs}
    return Net("Common", params, [], children, links)


def chain(*children: Net) -> Net:
    return container(list(children), [(i - 1, 0) for i in range(len(children) + 1)])


def integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def text(value: str) -> bytes:
    return integers(len(value)) + value.encode()


def blob_bytes(blob: Tensor) -> bytes:
    return integers(*blob.shape) + blob.float().numpy().tobytes()


def net_bytes(net: Net) -> bytes:
    parts = [text(net.type)]
    for key, value in net.params.items():
        if isinstance(value, str):
            parts += [text(key), integers(3), text(value)]
        elif isinstance(value, float):
            parts += [text(key), struct.pack("<if", 2, value)]
        else:
            parts += [text(key), integers(1, value)]
    parts += [text("end"), *map(blob_bytes, net.blobs), *map(net_bytes, net.children)]
    return b"".join(parts + [integers(*link) for link in net.links])


def model_bytes(model: Model) -> bytes:
    return integers(*model.crop, model.feature_size) + net_bytes(model.net)


def take(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))


def read_text(file: BinaryIO) -> str:
    return file.read(*take(file, "i")).decode()


def read_blob(file: BinaryIO) -> Tensor:
    shape = take(file, "4i")
    return torch.from_numpy(np.fromfile(file, "<f4", int(np.prod(shape))).reshape(shape))


def read_net(file: BinaryIO) -> Net:
    net = Net(read_text(file))
    while (key := read_text(file)) != "end":
        (tag,) = take(file, "i")
        net.params[key] = read_text(file) if tag == 3 else take(file, "i" if tag == 1 else "f")[0]
    net.blobs = [read_blob(file) for _ in range(BLOB_COUNTS.get(net.op, 0))]
    if net.type == "Common":
        net.children = [read_net(file) for _ in range(net.params["num_subnet"])]
        count = sum(child.inputs for child in net.children) + net.params["num_out"]
        net.links = [take(file, "2i") for _ in range(count)]
    return net


def read_model(path: Path) -> Model:
    with path.open("rb") as file:
        *crop, feature_size = take(file, "4i")
        return Model(tuple(crop), feature_size, read_net(file))
