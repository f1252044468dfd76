"""`--module FILE.py:Class`: the user's own module, with a checkpoint's weights and an example."""

import ast
import importlib.util
import itertools
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from onecu._checkpoint import Checkpoint, training_aids
from onecu._errors import note, reading
from onecu._native import Error, Metadata
from onecu_files.errors import as_utf8
from onecu_files.weights import ANY_WEIGHTS, COUNTER, read_stored

EXAMPLE_SHAPE = {"clouds": 2, "points": 1024}


def _call_of(text: str) -> tuple[Path, str, list[Any], dict[str, Any]]:
    found: Any = re.fullmatch(r"(.+\.py):(\w+)(\(.*\))?", text, re.DOTALL)
    try:
        tree: Any = ast.parse(f"f{found[3] or '()'}", mode="eval")
        call = tree.body
        named = {word.arg: ast.literal_eval(word.value) for word in call.keywords}
        return Path(found[1]), found[2], [*map(ast.literal_eval, call.args)], named
    except (SyntaxError, ValueError, TypeError, AttributeError):
        raise Error(
            f"--module takes FILE.py:Class, or 'FILE.py:Class(40, normals=False)' with plain "
            f"values, not {text}"
        ) from None


def make_module(text: str) -> nn.Module:
    """It runs the file, which may import from its own folder and from the current one."""
    path, name, arguments, named = _call_of(text)
    with reading(path, "Python"):
        sys.path[:0] = [str(path.resolve().parent), str(Path.cwd())]
        spec: Any = importlib.util.spec_from_file_location(f"users_{path.stem}", path)
        file = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        argv, sys.argv = sys.argv, [str(path)]  # It may parse flags of its own.
        try:
            spec.loader.exec_module(file)
        finally:
            sys.argv = argv
    if not callable(make := getattr(file, name, None)):
        raise Error(f"{path}: has no class or function named {name}")
    try:
        module = make(*arguments, **named)
    except Exception as error:  # The user's code may raise anything.
        raise Error(f"{text}: raises {type(error).__name__}: {error}") from error
    if not isinstance(module, nn.Module):
        raise Error(f"{text}: gives a {type(module).__name__}, and not a torch.nn.Module")
    return module.eval()


def _plain(name: str) -> str:
    return name.replace("_orig_mod.", "")


def load_state(module: nn.Module, stored: Mapping[str, Any], origin: object) -> None:
    """As load_state_dict(strict=True), but the names may have a prefix, and the tensors be flat."""
    own = {_plain(name): tensor for name, tensor in module.state_dict().items()}
    found = {_plain(name): value for name, value in stored.items()}
    needed = [name for name in own if not name.endswith(COUNTER)]
    prefixes = {
        n.removesuffix(own_name) for n in found for own_name in needed if n.endswith(own_name)
    }
    prefix = max(sorted(prefixes | {""}), key=lambda p: sum(p + name in found for name in needed))
    if missing := [name for name in needed if prefix + name not in found]:
        raise Error(f"{origin}: lacks tensors of the module: {', '.join(missing[:6])}")
    spare = {
        n: v for n, v in found.items() if not (n.startswith(prefix) and n[len(prefix) :] in own)
    }
    if layers := sorted(set(spare) - set(training_aids(spare))):
        raise Error(f"{origin}: has tensors that the module lacks: {', '.join(layers[:6])}")
    if spare:
        note(f"{origin}: these are not used: {', '.join(spare)}")
    for name, tensor in own.items():
        values = np.array(found.get(prefix + name, tensor))
        if values.size != tensor.numel() or (values.ndim > 1 and len(values) != len(tensor)):
            raise Error(
                f"{origin}: {name} has the shape {list(values.shape)}, and the module's has "
                f"{list(tensor.shape)}; give the class its arguments, as in 'FILE.py:Class(40)'"
            )
        tensor.copy_(torch.from_numpy(values).reshape(tensor.shape))


def fill_module(module: nn.Module, path: Path) -> tuple[Metadata, Checkpoint | None]:
    """What the file remembers, and the file's own model if it has a graph."""
    with reading(path, ANY_WEIGHTS):
        stored = read_stored(path)
        metadata = (
            Metadata.from_text(stored.metadata, as_utf8(path)) if stored.metadata else Metadata()
        )
        saved = Checkpoint.of_stored(stored, as_utf8(path)) if metadata.graph else None
        load_state(module, saved.state_dict() if saved else stored.tensors, path)
    return metadata, saved


def _example(word: str) -> torch.Tensor:
    if not (found := re.fullmatch(r"([1-9]\d{0,5}(?:[,x][1-9]\d{0,5})*)(:int)?", word)):
        raise Error(f"--example takes shapes such as 2,3,1024, 2:int or KEY=2,9, not {word}")
    shape = [int(size) for size in re.split("[,x]", found[1])]
    if np.prod(shape, dtype=float) > 1 << 28:
        raise Error(f"--example {word} is larger than a check needs; use fewer clouds")
    generator = torch.Generator().manual_seed(0)
    return (
        torch.zeros(shape, dtype=torch.long) if found[2] else torch.rand(shape, generator=generator)
    )


def _examples(words: list[str]) -> list[Any]:
    """Neighbouring words of the form KEY=SHAPE make one dict."""
    examples: list[Any] = []
    for has_keys, run in itertools.groupby(words, lambda word: "=" in word):
        tensors = [(key, _example(shape)) for key, _, shape in (w.rpartition("=") for w in run)]
        examples += [dict(tensors)] if has_keys else [tensor for _, tensor in tensors]
    return examples


@torch.no_grad()
def examples_for(module: nn.Module, words: list[str] | None, text: str) -> list[Any]:
    """Without `words`, it tries clouds of as many channels as each of the module's layers takes."""
    if words:
        return _examples(words)
    clouds, points = EXAMPLE_SHAPE.values()
    layers = [weight for weight in module.parameters() if weight.ndim > 1]
    for channels in sorted({3, *(weight[0].numel() for weight in layers)})[:3]:
        for shape in (f"{clouds},{channels},{points}", f"{clouds},{points},{channels}"):
            try:
                module(_example(shape))
            except Exception:  # The user's code may raise anything.
                continue
            return [_example(shape)]
    raise Error(
        f"{text}: takes no plain batch of clouds; give its inputs, as in --example 2,3,1024"
    )
