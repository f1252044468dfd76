"""An image layer's outputs and gradients, from PyTorch in float64."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from harness.cases import Case
from harness.images import Window
from harness.subject import Subject

STATISTICS = ("running_mean", "running_var")


def image_layer_tensors(subject: Subject, case: Case) -> dict[str, np.ndarray]:
    """Each tensor that a full dump holds, in order."""
    state = {
        name.removeprefix(f"{subject.prefix}."): torch.tensor(value, dtype=torch.float64)
        for name, value in subject.tensors.items()
    }
    x = torch.tensor(case.input, dtype=torch.float64)
    leaves = {"input": x} | {name: state[name] for name in ("weight", "bias") if name in state}
    for leaf in leaves.values():
        leaf.requires_grad_()

    def normalize(values: Tensor, prefix: str, *, training: bool = False) -> Tensor:
        mean, variance, weight, bias = (state[prefix + n] for n in (*STATISTICS, "weight", "bias"))
        return functional.batch_norm(values, mean, variance, weight, bias, training=training)

    window = subject.window or Window()
    if subject.name == "conv2d":
        y = functional.conv2d(x, state["weight"], state.get("bias"), window.stride, window.padding)
        tensors = {"output": y}
        if "bn.weight" in state:
            tensors["bn_relu.output"] = normalize(y, "bn.").relu()
    elif subject.name == "maxpool2d":
        y = functional.max_pool2d(x, **vars(window))
        tensors = {"output": y}
    else:
        tensors = {"output": normalize(x, "")}
        y = tensors["training.output"] = normalize(x, "", training=True)
        tensors |= {name: state[name] for name in STATISTICS}

    dy = torch.tensor(case.gradient, dtype=torch.float64)
    gradients = torch.autograd.grad(y, list(leaves.values()), dy)
    tensors |= {f"{name}.grad": value for name, value in zip(leaves, gradients, strict=True)}
    return {name: value.detach().numpy() for name, value in tensors.items()}
