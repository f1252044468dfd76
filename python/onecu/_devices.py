"""Where a model runs, and in which precision."""

import re
from typing import Any, Literal, NamedTuple

from onecu._errors import note
from onecu._native import Device, Error, why_no_gpu

DeviceName = Any  # "auto", "cpu", "cuda", "cuda:N", or a torch.device.
PrecisionName = Literal["fp16", "fp32"]


def check_choices(device: DeviceName, precision: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,4})?", str(device)):
        raise Error(f'device must be "auto", "cpu" or "cuda" (or "cuda:N"), not {device!r}')
    if precision not in ("fp16", "fp32"):
        raise Error(f'precision must be "fp16" or "fp32", not {precision!r}')


def settle_device(device: DeviceName) -> DeviceName:
    """Where "auto" comes to mean the CPU, it says why."""
    if device == "auto" and (reason := why_no_gpu()):
        note(f"running on the CPU: {reason}")
        return "cpu"
    return device


class Place(NamedTuple):
    """What was asked for, in the native module's terms."""

    device: Device
    gpu: int
    precision: PrecisionName

    @staticmethod
    def of(device: DeviceName, precision: PrecisionName) -> "Place":
        check_choices(device, precision)
        kind, _, gpu = str(settle_device(device)).partition(":")
        return Place(Device[kind], int(gpu or 0), precision)

    @property
    def card(self) -> int | None:
        return None if self.device is Device.cpu else self.gpu

    def name(self, kind: str) -> str:
        return f"{kind}:{self.gpu}" if self.gpu else kind
