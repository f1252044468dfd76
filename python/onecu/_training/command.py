"""`onecu train` for what the C++ program does not take: any model, scans, and validation."""

import math
import time
import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from onecu._commands import open_model
from onecu._datasets import read_dataset
from onecu._devices import Place
from onecu._errors import import_optional, reading
from onecu._loading import from_module, model_of
from onecu._model import Model
from onecu._model_files import kind_of
from onecu._native import Error
from onecu._outputs import printable, require_no_input
from onecu._presets import PRESETS, new_model
from onecu._segmentation import train_command as segmenters
from onecu._settings import parse_settings
from onecu._training.fit import Epoch, Fit
from onecu._training.request import Given, Request
from onecu._training.run import recipe_settings
from onecu._training.run_folder import RunFolder
from onecu._weight_files import is_native, read_checkpoint

# The C++ program describes these and checks their values.
RECIPE_FLAGS = (
    *("epochs", "batch", "points", "dense-share", "dense-points", "optimizer", "lr"),
    *("weight-decay", "momentum", "schedule", "warm-up", "dropout", "label-smoothing"),
    *("point-dropout", "warp", "stretch", "rotate", "axis", "scale", "shift", "jitter"),
)
SHARED_FLAGS = {"data", "test", "out", "init", "resume", "save-every", "normalize", "class-names"}
SHARED_FLAGS |= {"channels", "device", "precision", "seed", "no-augment", *RECIPE_FLAGS}


def add_flags(parser: ArgumentParser) -> None:
    """Besides those of the data, the metadata and the device, which other commands share."""
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="gets the weights and the metrics")
    add("--model", "--init", metavar="W", help="weights or a preset's name (default: PointNet)")
    add("--set", nargs="+", metavar="NAME=VALUE", help="override that model's settings")
    add("--test", type=Path, nargs="+", metavar="F", help="clouds to score after each epoch")
    add("--validation", type=float, metavar="X", help="hold out this share; keep the best epoch")
    add("--patience", type=int, metavar="N", help="stop after N epochs without a better one")
    add("--class-weights", nargs="+", metavar="X", help='one for each class, or "balanced"')
    add("--freeze", nargs="+", default=[], metavar="NAME", help="modules that keep their weights")
    add("--targets", type=Path, metavar="F.npy", help="a row of floats for each cloud, in order")
    add("--loss", choices=("cross_entropy", "mse", "l1"), help="default: mse with --targets")
    add("--channels", type=int, metavar="C", help="of a new model: 4 adds intensity, 6 normals")
    add("--resume", action="store_true", help="go on from DIR's checkpoint, with the same flags")
    add("--save-every", type=float, default=30, metavar="SECONDS", help="default: 30")
    segmenters.add_flags(parser)
    recipe = parser.add_argument_group("the recipe, as described above")
    recipe.add_argument("--no-augment", action="store_true")
    for name in RECIPE_FLAGS:
        recipe.add_argument(f"--{name}", metavar="X")


def recipe_of(flags: Namespace) -> dict[str, Any]:
    names = [name.replace("-", "_") for name in (*RECIPE_FLAGS, "no-augment", "seed")]
    return {name: value for name in names if (value := getattr(flags, name))}


def needs_package(parser: ArgumentParser, words: list[str]) -> bool:
    """Whether the C++ program cannot do it. That one runs under MPI, so it does what it can."""
    named = {word[2:].partition("=")[0] for word in words if word.startswith("--")}
    if any(
        f"--{name}" in parser._option_string_actions for name in named - SHARED_FLAGS - {"help"}
    ):
        return True
    if not named <= SHARED_FLAGS:
        return False
    try:
        flags = parser.parse_args(words)
        sources = [*flags.data, *(flags.test or [])]
        if any(path.is_dir() or (path.is_file() and not is_native(path)) for path in sources):
            return True
        return names_preset(flags) or (bool(flags.model) and not _is_pointnet(Path(flags.model)))
    except Error:
        return False  # The program says what is wrong.


def names_preset(flags: Namespace) -> bool:
    """Weights of the same name are written as ./NAME."""
    return flags.model in PRESETS


def _is_pointnet(path: Path) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Whoever trains it reads it again.
        return kind_of(path) == "weights" and read_checkpoint(path).is_pointnet


def _class_weights(words: list[str] | None) -> str | list[float] | None:
    if words is None or words == ["balanced"]:
        return words[0] if words else None
    try:
        return [float(word) for word in words]
    except ValueError as error:
        raise Error(
            f'--class-weights takes numbers or "balanced", not {" ".join(words)}'
        ) from error


def _preset_model(flags: Namespace, data: Given) -> Model:
    """A new one, for the data's channels and classes."""
    if flags.targets:
        raise Error(f"{flags.model} gives classes, and does not go with --targets")
    count = max(2, int(np.max(data.labels)) + 1, len(flags.class_names or data.class_names or ()))
    options: dict[str, Any] = {"seed": flags.seed, "settings": parse_settings(flags.set)}
    channels = data.clouds[0].shape[1]
    return new_model(flags.model, channels, count, device="cpu", fields=data.fields, **options)


def _prepare(flags: Namespace, model: Model | None) -> Fit:
    loss = flags.loss or ("mse" if flags.targets else "cross_entropy")
    if (loss == "cross_entropy") == bool(flags.targets) or (flags.targets and flags.test):
        raise Error("--targets goes with --loss mse or l1, and takes --validation but not --test")
    naming = flags.normalize, flags.class_names, flags.fields, flags.channels
    weights = _class_weights(flags.class_weights)
    request = Request(model, *naming, loss, weights, flags.freeze, True, flags.patience)

    if model and not model.channels:
        raise Error("the model takes no clouds; onecu.train takes its inputs as arrays, in Python")
    if flags.keep_going:
        raise Error("--keep-going does not go with train; onecu pack --keep-going leaves scans out")

    def read(paths: list[Path], targets: np.ndarray | None = None) -> Given:
        dataset = read_dataset(
            *paths,
            channels=request.known_channels,
            fields=request.known_fields or None,
            columns=flags.columns,
            decimal=flags.decimal,
            mesh_points=flags.mesh_points,
            seed=flags.seed,
            split=flags.split,
        )
        if dataset.labels is None and targets is None:
            raise Error(f"{paths[0]}: not every cloud has a label; see onecu train --help")
        return request.read(dataset, targets)

    targets = None
    if flags.targets:
        with reading(flags.targets, "a NumPy array"):
            targets = np.load(flags.targets).astype(float)
    data, test = read(flags.data, targets), read(flags.test) if flags.test else None
    if names_preset(flags):
        request = replace(request, init=_preset_model(flags, data))
    place = Place.of(flags.device or "auto", flags.precision)
    return request.fit(data, flags.validation, test, recipe_settings(recipe_of(flags)), place)


def _line(epoch: Epoch, epochs: int) -> str:
    scores = {"loss": epoch.loss, "accuracy": epoch.accuracy}
    for name, report in (("validation", epoch.validation), ("test", epoch.test)):
        if report:
            accuracy = math.nan if report.accuracy is None else report.accuracy
            scores |= {f"{name} loss": report.loss, f"{name} accuracy": accuracy}
    text = ", ".join(f"{name} {x:.4f}" for name, x in scores.items() if not math.isnan(x))
    return f"epoch {epoch.number} of {epochs}: {text}, {epoch.seconds:.2f} s"


def starting_model(flags: Namespace) -> Model | None:
    if flags.set and flags.model is None:
        raise Error("--set goes with --model")
    if flags.model is None or names_preset(flags):
        if flags.model and flags.module:
            raise Error(f"--module does not go with the preset {flags.model}")
        return _new_module(flags) if flags.module else None
    require_no_input(flags.out, [Path(flags.model)])
    return model_of(open_model(flags, Path(flags.model)).checkpoint, "cpu", "fp32")


def _new_module(flags: Namespace) -> Model:
    """With the weights that PyTorch draws for the run's seed."""
    import_optional("torch", "--module").manual_seed(flags.seed)
    from onecu._module_flag import examples_for, make_module

    module = make_module(flags.module)
    return from_module(module, *examples_for(module, flags.example, flags.module), device="cpu")


def train(flags: Namespace) -> int:
    model = (
        starting_model(flags)
        if flags.module
        else segmenters.new_model_name(flags) or starting_model(flags)
    )
    if isinstance(model, str) or (model and model.per_point):
        return segmenters.train(flags, model, recipe_of(flags), _class_weights(flags.class_weights))
    segmenters.require_no_flags(flags)
    folder = RunFolder(flags.out, flags.resume)
    fit = _prepare(flags, model)
    folder.resume(fit)
    folder.save_checkpoint(fit)
    saved = time.monotonic()
    for epoch in fit.epochs():
        print(_line(epoch, fit.run.trainer.epochs), flush=True)
        folder.add_epoch(epoch)
        if time.monotonic() - saved >= flags.save_every:
            folder.save_checkpoint(fit)
            saved = time.monotonic()
    folder.save_checkpoint(fit)
    if fit.best and fit.best.tensors:
        print(f"kept epoch {fit.best.number}, which has the lowest validation loss")
    scored = fit.test or fit.validation or fit.data
    report = fit.score(fit.kept_tensors(), scored)
    folder.write_result(fit.result(), report)
    if report:
        print(f"\n{scored.count} {'training ' * (scored is fit.data)}{scored.noun}s\n{report}\n")
    print(f"weights: {printable(flags.out)}")
    return 0
