"""The `onecu` command: the package's own commands, and those of the C++ program."""

import argparse
import io
import os
import re
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from onecu import _check, _commands, _native, _plot
from onecu._errors import holding_notes
from onecu._formats import READERS
from onecu._formats.scan import MESH_POINTS
from onecu._model_files import open_file
from onecu._native import Error
from onecu._outputs import printable
from onecu._segmentation import segment_command
from onecu._training import command as training
from onecu._weight_files import is_native, write_checkpoint

PROGRAM = Path(__file__).parent / "bin" / "onecu"
WEIGHTS = "a .pth, .safetensors, .h5, .onnx or .pt2 file, or a txt folder"
WEIGHT_FLAGS = ("--weights", "--init")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(f"{message}; see --help")


def _add_data_flags(parser: Parser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        nargs="+",
        required=True,
        metavar="F",
        help="scans, meshes, HDF5 files, or folders of scans or of one sub-folder a class",
    )
    parser.add_argument("--split", metavar="NAME", help="a sub-folder of each class, such as train")
    parser.add_argument(
        "--fields", nargs="+", metavar="NAME", help="the channels, such as x y z intensity"
    )
    parser.add_argument(
        "--columns", nargs="+", metavar="NAME", help="a table's or an array's columns, in order"
    )
    parser.add_argument("--decimal", metavar="MARK", help='the decimal mark of tables: "." or ","')
    parser.add_argument(
        "--keep-going", action="store_true", help="list faulty scans, do the rest, and exit with 1"
    )
    parser.add_argument(
        "--mesh-points",
        type=int,
        default=MESH_POINTS,
        metavar="N",
        help=f"points to draw from each mesh (default: {MESH_POINTS})",
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="S", help="of that draw (default: 0)"
    )


def _add_metadata_flags(parser: Parser, class_names: bool = True) -> None:
    parser.add_argument(
        "--normalize",
        action="store_true",
        help="the model wants clouds centred and scaled to the unit sphere",
    )
    if class_names:
        parser.add_argument(
            "--class-names", nargs="+", metavar="NAME", help="in the order of labels"
        )


def _add_module_flags(parser: Parser) -> None:
    parser.add_argument(
        "--module",
        metavar="FILE.py:Class",
        help="the checkpoint's module, which is run; 'FILE.py:Class(40)' gives it arguments",
    )
    parser.add_argument(
        "--example",
        nargs="+",
        metavar="SHAPE",
        help="its inputs: 2,3,1024; 2:int for categories; KEY=2,9 in a dict (default: a guess)",
    )


def _add_run_flags(parser: Parser, needs_weights: bool = True) -> None:
    parser.add_argument("--weights", type=Path, required=needs_weights, metavar="W", help=WEIGHTS)
    _add_module_flags(parser)
    if needs_weights:
        parser.add_argument("--category", type=int, metavar="K", help="for a model that takes one")
    _add_data_flags(parser)
    _add_device_flags(parser)


def _add_device_flags(parser: Parser) -> None:
    parser.add_argument(
        "--device", choices=("cpu", "cuda"), help="default: the GPU if it is usable"
    )
    parser.add_argument(
        "--precision",
        choices=("fp16", "fp32"),
        default="fp16",
        help="default: fp16 where tensor cores run, else fp32",
    )


def _parsers() -> dict[str, Parser]:
    parsers = {}

    def command(run: Callable[[argparse.Namespace], int], summary: str) -> Parser:
        parser = Parser(prog=f"onecu {run.__name__}", description=summary, allow_abbrev=False)
        parser.set_defaults(run=run)
        parsers[run.__name__] = parser
        return parser

    command(_commands.demo, "Classify ten digits with the model that comes with the package.")

    predict = command(_commands.predict, "Classify scans, meshes and HDF5 files, a line each.")
    _add_run_flags(predict)
    _add_metadata_flags(predict)
    predict.add_argument(
        "--out", type=Path, metavar="F.csv", help="write log-probabilities or raw outputs here"
    )

    segment_command.add_segment_flags(
        command(segment_command.segment, "Label every point of scans of any size.")
    )
    segment_command.add_scene_flags(
        command(segment_command.scene, "Make a labelled LAS tile of a village, to try segment on.")
    )

    check = command(_check.check, "Compare a model's answers with its source's on your data.")
    _add_run_flags(check)
    _add_metadata_flags(check, class_names=False)

    convert = command(_commands.convert, "Convert weights between any two formats.")
    convert.add_argument("source", type=Path, help=WEIGHTS)
    convert.add_argument("destination", type=Path, help=".pth, .safetensors, .h5, or a folder")
    _add_module_flags(convert)
    _add_metadata_flags(convert)
    convert.add_argument(
        "--set", nargs="+", metavar="NAME=VALUE", help="override settings that onecu info lists"
    )
    convert.add_argument("--fields", nargs="+", metavar="NAME", help="a name for each channel")

    pack = command(_commands.pack, "Make a training file from one sub-folder of scans a class.")
    _add_data_flags(pack)
    pack.add_argument("--out", type=Path, required=True, metavar="F.h5", help="the file to write")
    pack.add_argument(
        "--channels", type=int, metavar="C", help="4 adds intensity, 6 normals (default: 3)"
    )

    train = command(training.train, "Train any model, on HDF5 files or on folders of scans.")
    _add_data_flags(train)
    _add_metadata_flags(train)
    _add_device_flags(train)
    _add_module_flags(train)
    training.add_flags(train)

    plot = command(_plot.plot, "Draw a cloud, a run's training curves or a confusion matrix.")
    plot.epilog = (
        "--data decides the picture. A run's folder gives its curves, a CSV of predictions its "
        "confusion matrix, and anything else a cloud. --weights adds its critical points."
    )
    _add_run_flags(plot, needs_weights=False)
    _add_metadata_flags(plot)
    plot.add_argument("--cloud", metavar="NAME", help="the one to draw (default: the first)")
    plot.add_argument("--out", type=Path, required=True, metavar="F.png", help="the picture")
    return parsers


def _names_file(word: str, path: Path) -> bool:
    named = Path(word.partition("=")[2] if word.startswith("--") else word)
    return named.exists() and named.samefile(path)


def _with_native_weights(words: list[str], scratch: Path) -> list[str]:
    """The words, with a copy in our format in the place of each model in another."""
    result = []
    for index, word in enumerate(words):
        flag, _, value = word.partition("=")
        if flag not in (*WEIGHT_FLAGS, "--data"):
            flag, value = words[index - 1], word
        path = Path(value)
        if flag == "--data" and path.suffix.lower() in READERS and not is_native(path):
            raise Error(f"{path}: onecu {words[0]} reads HDF5; see onecu predict and onecu pack")
        if flag in WEIGHT_FLAGS and path.is_file() and not is_native(path):
            if sum(_names_file(other, path) for other in words) > 1:
                raise Error(f"{path}: is named twice; an output would overwrite it")
            copy = scratch / f"{index}-{path.name}.h5"
            write_checkpoint(copy, open_file(path).checkpoint)
            word = word.removesuffix(value) + str(copy)
        result.append(word)
    return result


def _require_command(word: str, own: list[str]) -> None:
    """The C++ program takes one of its commands, or a folder of weights."""
    if not PROGRAM.exists():
        raise Error(
            f"{word}: this package was built without HDF5's headers (Debian: libhdf5-dev), so its "
            f"only commands are {', '.join(own)}"
        )
    if not Path(word).is_dir():
        usage = subprocess.run([PROGRAM, "--help"], stdout=subprocess.PIPE, text=True, check=False)
        commands = re.findall(r"^  (\w+)", usage.stdout, re.MULTILINE)
        if commands and word not in commands:
            raise Error(
                f"{word}: is neither a command nor a folder of weights; the commands are "
                f"{', '.join(dict.fromkeys(own + commands))}"
            )


def _run_program(words: list[str]) -> NoReturn:
    with tempfile.TemporaryDirectory() as scratch:
        converted = _with_native_weights(words, Path(scratch))
        if converted != words:
            # The program handles Ctrl-C itself, and the copies must last until it has.
            program = subprocess.Popen([PROGRAM, *converted])
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, lambda *_: program.terminate())
            status = program.wait()
            sys.exit(status if status >= 0 else 128 - status)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(PROGRAM, [str(PROGRAM), *words])


def _run_own(flags: argparse.Namespace) -> int:
    """Notes are held back until the end or until training starts, so that a refusal is one line."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # It then tidies up.
    with holding_notes(_note):
        return int(flags.run(flags))


def _dispatch(words: list[str]) -> int:
    parsers = _parsers()
    if words[:1] == ["train"] and PROGRAM.exists():
        if {"--help", "-h"} & set(words):
            subprocess.run([PROGRAM, "train", "--help"], check=False)
            print("\nWith the Python package, it also takes scans, any model and these flags.\n")
        elif not training.needs_package(parsers["train"], words[1:]):
            _run_program(words)
    if words and words[0] in parsers:
        return _run_own(parsers[words[0]].parse_args(words[1:]))
    if words == ["--version"]:
        print(f"onecu {_native.version}")
        return 0
    if words not in ([], ["--help"], ["-h"]):
        _require_command(words[0], list(parsers))
        _run_program(words)
    if PROGRAM.exists():
        subprocess.run([PROGRAM, "--help"], check=False)
        print()
    print("commands of the Python package, each with its own --help:")
    for name, parser in parsers.items():
        print(f"  {name:<9}{parser.description}")
    return 0


def _note(message: object, *_: object, **__: object) -> None:
    print("onecu:", printable(message), file=sys.stderr)


def main() -> NoReturn:
    warnings.showwarning = _note
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may not be UTF-8.
    try:
        sys.exit(_dispatch(sys.argv[1:]))
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except (Error, OSError, MemoryError) as error:
        if isinstance(error, OSError) and error.filename:
            _note(f"{error.filename}: {error.strerror}")
            sys.exit(1)
        _note(error if str(error) else "out of host memory")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
