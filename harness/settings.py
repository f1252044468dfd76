"""config.yaml, and the flags that override it."""

import argparse
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from harness.images import IMAGE_LAYERS, Window
from harness.program import ROOT
from reference.command import InputError, positive, reading

PRESETS = (
    *("pointnet_sem_seg", "pointnet_dense_cls", "pointnet_part_seg"),
    *("pointnet2_cls_ssg", "pointnet2_cls_msg", "pointnet2_part_seg_ssg", "pointnet2_part_seg_msg"),
    *("pointnet2_sem_seg", "pointnet2_sem_seg_msg"),
    *("pointnet2_ops_cls_ssg", "pointnet2_ops_cls_msg"),
    *("pointnet2_ops_sem_seg", "pointnet2_ops_sem_seg_msg"),
)
NAMES = {
    "model": ("pointnet", "encoder", "stn3d", "stnkd", *PRESETS),
    "layer": ("linear", "conv1d", "batchnorm1d", *IMAGE_LAYERS),
    "op": ("max", "argmax", "transpose"),
}
TARGET_OF = {name: target for target, names in NAMES.items() for name in names}
MODES = ("regenerate", "test", "beat")
PATHS = ("layers", "fused")
MAX_POINTS = 65_536  # Per case: the limit of `onecu dump`.
MAX_COUNT = 16_384  # For data_num and for a layer's sizes.
MAX_WINDOW = 256
MAX_INPUT_VALUES = 2**24  # Of a module, in one case.
DEMO_WEIGHTS = ROOT / "data/demo/weights.h5"
DEFAULTS: dict[str, Any] = {
    "target": "model",
    "name": "pointnet",
    "param_path": str(DEMO_WEIGHTS),
    "data_dir": "data",
    "data_num": 10,
    "mode": "regenerate",
    "linear": {"in_features": 100, "out_features": 129},
    "conv1d": {"in_channels": 64, "out_channels": 128},
    "batchnorm1d": {"in_channels": 100},
    "conv2d": {
        "in_channels": 24,
        "out_channels": 70,
        "kernel_size": [3, 2],
        "stride": [2, 1],
        "padding": [1, 2],
    },
    "maxpool2d": {"kernel_size": [3, 3], "stride": [2, 2], "padding": [0, 0], "ceil_mode": True},
    "batchnorm2d": {"in_channels": 20},
    "pointnet": {"argmax": True},
}


@dataclass(frozen=True)
class ModuleSubject:
    source: str  # FILE.py:Class
    input_shape: tuple[int, ...]
    weights: str | None


@dataclass(frozen=True)
class Settings:
    target: str
    name: str
    param_path: str
    param_base: Path  # Where a relative param_path starts.
    data_dir: Path
    data_num: int
    mode: str
    sizes: tuple[int, ...]  # A layer's input width, then its output width if it has one.
    window: Window
    argmax: bool
    gradients: bool
    trainer: str | None
    dumps: Path | None
    points: int | None
    seed: int | None
    paths: tuple[str, ...]
    device: str | None
    precision: str | None
    kernel: str | None
    module: ModuleSubject | None = None
    overrides: dict[str, str] = field(default_factory=dict)  # Of a preset's settings.


def read_settings(description: str | None = None, argv: list[str] | None = None) -> Settings:
    args = _parser(description).parse_args(argv)
    with reading(args.config, "YAML"):
        written = yaml.safe_load(args.config.read_bytes())
    config = _merge(DEFAULTS, written, f"{args.config}: ")

    module = _module_subject(args)
    if args.trainer and (
        args.gradients or args.dumps or args.name or args.precision or args.kernel
    ):
        raise InputError("--trainer goes only with --seed, --device and --path")
    if args.gradients:
        if args.dumps or args.mode or args.kernel or args.name not in (None, "pointnet", *PRESETS):
            raise InputError(
                "--gradients takes no --dumps, --mode or --kernel, and a --name is a whole model's"
            )
        configured = config["name"].lower()
        args.name = args.name or (configured if configured in PRESETS else "pointnet")
    name = args.name or config["name"].lower()
    target = args.target or TARGET_OF.get(args.name) or config["target"].lower()
    # New inputs would make the user's dumps stale, so only the flag can ask for both.
    mode = args.mode or config["mode"].lower()
    if args.dumps and not args.mode and mode == "regenerate":
        mode = "test"
    for key, value, choices in (
        ("target", target, tuple(NAMES)),
        (f"with target {target}, name", name, NAMES.get(target, ())),
        ("mode", mode, MODES),
    ):
        if value not in choices:
            raise InputError(f"{args.config}: {key} is one of {', '.join(choices)}; not {value}")

    section = config[name] if target == "layer" else {}
    sizes = {key: value for key, value in section.items() if not hasattr(Window, key)}
    counts = {"data_num": config["data_num"]} | sizes
    counts = {key: getattr(args, key) or value for key, value in counts.items()}
    for key, count in counts.items():
        if not 1 <= count <= MAX_COUNT:
            raise InputError(f"{args.config}: {key} is between 1 and {MAX_COUNT}; not {count}")
    window = _window(section, args)
    if math.prod([*(counts[key] for key in sizes), *window.kernel_size]) > MAX_COUNT**2:
        raise InputError(f"a layer has at most {MAX_COUNT**2} weights")
    if args.points and args.points > MAX_POINTS:
        raise InputError(f"--points is at most {MAX_POINTS}; not {args.points}")
    if args.seed and args.seed < 0:
        raise InputError(f"--seed is at least 0; not {args.seed}")
    return Settings(
        target=target,
        name=name,
        param_path=args.param_path or config["param_path"],
        param_base=Path() if args.param_path else args.config.parent,
        data_dir=args.data_dir or args.config.parent / Path(config["data_dir"]).expanduser(),
        data_num=counts["data_num"],
        mode=mode,
        sizes=tuple(counts[key] for key in sizes),
        window=window,
        argmax=config["pointnet"]["argmax"] if args.argmax is None else args.argmax,
        gradients=args.gradients,
        trainer=args.trainer,
        dumps=args.dumps,
        points=args.points,
        seed=args.seed,
        paths=(args.path,) if args.path else PATHS,
        device=args.device,
        precision=args.precision,
        kernel=args.kernel,
        module=module,
        overrides=_overrides(name, args),
    )


def _overrides(name: str, args: argparse.Namespace) -> dict[str, str]:
    if name in PRESETS and args.dumps and not args.module:
        raise InputError(f"--dumps does not go with {name}; check your own program with --module")
    if args.set and (name not in PRESETS or args.trainer):
        raise InputError("--set goes with the --name of a segmenter or a PointNet++")
    for word in args.set:
        if "=" not in word:
            raise InputError(f"--set takes NAME=VALUE, such as radii=0.2,0.4; not {word}")
    return dict(word.split("=", 1) for word in args.set)


def _module_subject(args: argparse.Namespace) -> ModuleSubject | None:
    if bool(args.module) != bool(args.input_shape):
        raise InputError("--module and --input-shape go together")
    if not args.module:
        return None
    allowed = {"config", "module", "input_shape", "param_path", "data_dir", "data_num", "seed"}
    allowed |= {"precision", "dumps"} if args.dumps else {"precision", "path", "device"}
    for key, value in vars(args).items():
        if value and key not in allowed:
            company = "--module and --dumps" if args.dumps else "--module"
            raise InputError(f"--{key.replace('_', '-')} does not go with {company}")
    if math.prod(args.input_shape) > MAX_INPUT_VALUES:
        raise InputError(f"--input-shape has at most {MAX_INPUT_VALUES} values; use a small batch")
    return ModuleSubject(args.module, tuple(args.input_shape), args.param_path)


def _window(section: dict[str, Any], args: argparse.Namespace) -> Window:
    chosen = {}
    for key in vars(Window()):
        flag = getattr(args, key)
        if key in section:
            chosen[key] = section[key] if flag is None else flag
        elif flag is not None:
            raise InputError(f"--{key.replace('_', '-')} does not go with this --name")
    for key, least in (("kernel_size", 1), ("stride", 1), ("padding", 0)):
        pair = chosen.get(key, [least])
        fits = all(type(size) is int and least <= size <= MAX_WINDOW for size in pair)
        if not fits or len(pair) not in (1, 2):
            raise InputError(
                f"{key} is one or two numbers from {least} to {MAX_WINDOW}; not {pair}"
            )
        chosen[key] = (pair[0], pair[-1])
    window = Window(**chosen)
    pairs = zip(window.padding, window.kernel_size, strict=True)
    if "ceil_mode" in section and any(2 * padding > size for padding, size in pairs):
        raise InputError(f"a pool's padding is at most half its kernel_size; not {window.padding}")
    return window


def _merge(defaults: dict[str, Any], written: object, where: str) -> dict[str, Any]:
    """`defaults` with the written values in their place. Each must have its default's type."""
    if written is not None and not isinstance(written, dict):
        raise InputError(f"{where}expected lines of `key: value`")
    merged = dict(defaults)
    for key, value in (written or {}).items():
        if key not in defaults:
            raise InputError(f"{where}unknown key {key!r}; the keys are {', '.join(defaults)}")
        if isinstance(defaults[key], dict):
            merged[key] = _merge(defaults[key], value, f"{where}{key}: ")
        elif type(value) is type(defaults[key]):
            merged[key] = value
        elif type(value) is int and isinstance(defaults[key], list):
            merged[key] = [value]
        elif value is not None:
            raise InputError(f"{where}{key} takes a value like {defaults[key]}; not {value!r}")
    return merged


def _parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, epilog="See docs/beat.md.")
    parser.add_argument(
        "--config",
        type=Path,
        default=ROOT / "config.yaml",
        metavar="FILE",
        help="a file of settings (default: config.yaml)",
    )

    add = parser.add_argument_group("overrides of config.yaml").add_argument
    add("--target", choices=tuple(NAMES), help="the kind of thing to check; --name implies it")
    add(
        "--name",
        choices=tuple(TARGET_OF),
        metavar="NAME",
        help="the model, layer or op: %(choices)s",
    )
    add(
        "--mode",
        choices=MODES,
        help="regenerate makes new inputs, test reuses the last ones, and beat only compares",
    )
    for key, kind, text in (
        ("param_path", str, "a model's weights, or a layer's tensor-name prefix"),
        ("data_dir", Path, "the folder for the inputs and for both sides' outputs"),
        ("data_num", positive, "the number of cases"),
        ("in_features", positive, "for linear"),
        ("out_features", positive, "for linear"),
        ("in_channels", positive, "for conv1d, conv2d, batchnorm1d and batchnorm2d"),
        ("out_channels", positive, "for conv1d and conv2d"),
    ):
        add("--" + key.replace("_", "-"), type=kind, help=text)
    for flag in ("--kernel-size", "--stride", "--padding"):
        add(flag, type=int, nargs="+", metavar=("H", "W"), help="for conv2d and maxpool2d")
    add("--ceil-mode", action=argparse.BooleanOptionalAction, help="for maxpool2d")
    add("--argmax", action=argparse.BooleanOptionalAction, help="compare the predicted classes")

    add = parser.add_argument_group("inputs").add_argument
    add(
        "--seed", type=int, help="default: one more than last time; with --module or --gradients, 0"
    )
    add("--points", type=positive, help="give every cloud this many points (default: ragged)")

    add = parser.add_argument_group("what to check").add_argument
    add("--module", metavar="FILE.py:Class", help="any PyTorch module, in place of PointNet")
    add(
        "--input-shape",
        type=positive,
        nargs="+",
        metavar="N",
        help="the shape of that module's input, batch included",
    )
    add("--set", nargs="+", default=[], metavar="NAME=VALUE", help="the settings of a preset")
    add("--gradients", action="store_true", help="a model's training steps, in place of inference")
    add(
        "--trainer",
        choices=("mlp", "speech"),
        help="100 training steps of that program, in place of PointNet",
    )
    add("--dumps", type=Path, metavar="DIR", help="your own program's dumps, in place of onecu")
    add(
        "--path",
        choices=PATHS,
        help="a plain kernel for each layer, or the fast kernels (default: both)",
    )
    add("--device", choices=("cpu", "cuda"), help="default: the GPU if there is one")
    add("--precision", choices=("fp16", "fp32"), help="of the fused path, or of your dumps")
    add("--kernel", choices=("auto", "wgmma", "mma", "wmma", "fma"), help="of the fused path")
    return parser
