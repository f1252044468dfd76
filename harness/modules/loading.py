"""The user's module, with its weights."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from reference.command import InputError, reading
from reference.weights import read_weights


def load_module(source: str, weights: str | None, seed: int) -> nn.Module:
    """`source` is FILE.py:NAME, where NAME() gives the module. The result is in eval mode."""
    file, _, name = source.rpartition(":")
    if not file.lower().endswith(".py") or not name.isidentifier():
        raise InputError(f"--module takes FILE.py:Class, not {source}")
    spec = importlib.util.spec_from_file_location("beat_subject", file)
    if not Path(file).is_file() or spec is None or spec.loader is None:
        raise InputError(f"{file}: does not exist")
    sys.path.insert(0, str(Path(file).resolve().parent))  # As when Python runs that file.
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(code)
    except Exception as error:
        raise InputError(f"{file}: importing it raised {one_line(error)}") from error
    if not hasattr(code, name):
        raise InputError(f"{file}: defines no {name}")
    torch.manual_seed(seed)
    try:
        module = getattr(code, name)()
    except Exception as error:
        raise InputError(
            f"{source}: {name}() raised {one_line(error)}; "
            "if it needs arguments, name a function of that file which returns the module"
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{source}: gives a {type(module).__name__}, not a torch.nn.Module")
    module = module.cpu().float().eval().requires_grad_(False)
    if weights:
        _read_into(module, weights)
    else:
        _vary_norms(module)
    return module


def one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _read_into(module: nn.Module, path: str) -> None:
    stored = read_weights(path)
    for name, tensor in module.state_dict().items():
        if name.endswith("num_batches_tracked"):
            continue
        if name not in stored and (file := Path(path, f"{name}.txt")).is_file():
            with reading(file, "numbers"):  # read_weights knows only the usual layers' tensors.
                stored[name] = np.loadtxt(file, encoding="utf-8-sig").ravel()
        if name not in stored:
            raise InputError(f"{path}: has no tensor {name}")
        value = stored[name]
        fits = value.ndim <= 1 or value.squeeze().shape == tensor.squeeze().shape
        if value.size != tensor.numel() or not fits:
            raise InputError(
                f"{path}: {name} has shape {list(value.shape)}, expected {list(tensor.shape)}"
            )
        tensor.copy_(torch.from_numpy(value).reshape(tensor.shape))


def _vary_norms(module: nn.Module) -> None:
    """A new normalisation has ones and zeros, with which a program could leave them out."""
    for layer in module.modules():
        if "Norm" in type(layer).__name__ and not any(layer.children()):
            for name, tensor in layer.state_dict().items():
                if name in ("weight", "running_var"):
                    tensor.uniform_(0.5, 1.5)
                elif name in ("bias", "running_mean"):
                    tensor.uniform_(-0.3, 0.3)
