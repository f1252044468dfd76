"""The expected outputs of a case, from PyTorch in float64."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from harness.cases import Case
from harness.images import IMAGE_LAYERS
from harness.presets import preset_arguments
from harness.pytorch_images import image_layer_tensors
from harness.subject import Subject
from reference.architecture import Architecture, Widths, outputs
from reference.pointnet import Encoder, PointNet, STN3d, STNkd, load
from reference.trace import trace, trace_calls

OPS: dict[str, Callable[[Tensor], Tensor]] = {
    "max": lambda x: x.amax(dim=-1),
    "argmax": lambda x: x.argmax(dim=-1),
    "transpose": lambda x: x.mT.contiguous(),
}


class Twin:
    """The subject as a PyTorch module."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        if subject.target != "op" and subject.name not in IMAGE_LAYERS:
            prefix = f"{subject.prefix}." if subject.prefix else ""
            self.module = load(_build(subject), subject.tensors, prefix)

    def __call__(self, case: Case, keep: Callable[[str], bool] = bool) -> dict[str, np.ndarray]:
        """Each tensor that a full dump holds, in order. Of a model's, those that `keep` takes."""
        if self.subject.name in IMAGE_LAYERS:
            return image_layer_tensors(self.subject, case)
        if self.subject.target != "model":
            function = OPS.get(self.subject.name) or self.module
            return {"output": function(torch.tensor(case.input, dtype=torch.float64)).numpy()}
        if self.subject.preset:
            tensors = trace_calls(self.module, _preset_calls(case), keep=keep)
        else:
            tensors = trace(self.module, case.clouds, self.subject.prefix, keep)
        if "logp" in tensors:
            tensors["argmax"] = tensors["logp"].argmax(axis=1)
        return tensors


def _preset_calls(case: Case) -> Iterator[list[Tensor]]:
    for number, cloud in enumerate(case.clouds):
        category = None if case.categories is None else case.categories[[number]]
        yield preset_arguments(torch.tensor(cloud, dtype=torch.float64)[None], category)


def _build(subject: Subject) -> nn.Module:
    if subject.preset:
        return subject.preset.module()
    name, prefix, channels, tensors = (
        subject.name,
        subject.prefix,
        subject.channels,
        subject.tensors,
    )
    if name in ("pointnet", "encoder"):
        return (PointNet if name == "pointnet" else Encoder)(Architecture.of(tensors))
    if name in ("stn3d", "stnkd"):
        widths = Widths.of(tensors, f"{prefix}.conv", f"{prefix}.fc")
        return (STN3d if name == "stn3d" else STNkd)(channels, widths)
    if name == "batchnorm1d":
        return nn.BatchNorm1d(channels)
    width = outputs(tensors, prefix)
    return nn.Linear(channels, width) if name == "linear" else nn.Conv1d(channels, width, 1)
