"""The commands `onecu segment` and `onecu scene`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from onecu._commands import Failures
from onecu._formats.scan import ReadOptions
from onecu._loading import load
from onecu._model import Model
from onecu._native import Error
from onecu._outputs import printable
from onecu._segmentation.datasets import read_shapes
from onecu._segmentation.label_tile import VOTES, WRITERS, Request, Segmentation, label_tile
from onecu._segmentation.layout import FRAMES, Layout
from onecu._segmentation.model_layout import SETTINGS, layout_of
from onecu._segmentation.progress import Progress, shown_progress
from onecu._segmentation.ranks import Rank
from onecu._segmentation.row_file import Scratch
from onecu._segmentation.scene import MAX_SIZE, is_scene, write_scene
from onecu._segmentation.scores import Scores
from onecu._segmentation.sources import find_tiles, holds_shapes, open_tile
from onecu._segmentation.tile import Tile
from onecu._settings import parse_settings
from onecu_files.atomic import replacing


def add_segment_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--weights", type=Path, required=True, metavar="W", help="a run's folder, or any weights")
    add("--data", type=Path, nargs="+", required=True, metavar="F", help="tiles, or their folders")
    add("--out", type=Path, metavar="F", help=f"{' '.join(WRITERS)}, or a folder for several tiles")
    formats = [suffix[1:] for suffix in WRITERS]
    add("--format", choices=formats, help="of the files in that folder (default: each tile's own)")
    add(
        "--confidence",
        action="store_true",
        help="add a field with each label's confidence, from 0 to 1",
    )
    add("--picture", type=Path, metavar="F.png", help="draw the result; a folder for several tiles")
    add(
        "--votes",
        type=int,
        default=VOTES,
        metavar="N",
        help=f"how many overlapping blocks vote on each point (default: {VOTES})",
    )
    add(
        "--seed",
        type=int,
        default=0,
        metavar="S",
        help="the seed of the points' shuffle (default: 0)",
    )
    add("--category", metavar="NAME", help="the kind of object, for a part model")
    add("--label", metavar="FIELD", help="holds the tile's own labels, and gets the new ones")
    add("--columns", nargs="+", metavar="NAME", help="a table's or an array's columns, in order")
    add("--decimal", metavar="MARK", help='the decimal mark of tables: "." or ","')
    add("--scratch", type=Path, metavar="DIR", help="for temporary files (default: beside --out)")
    add("--keep-going", action="store_true", help="list faulty tiles, do the rest, and exit with 1")
    add("--device", metavar="cpu|cuda|cuda:N", help="default: the GPU if it is usable")
    add("--precision", choices=("fp16", "fp32"), default="fp16", help="default: fp16 on a GPU")

    add = parser.add_argument_group("what a run remembers, and other weights need").add_argument
    add("--frame", choices=FRAMES, help="what x, y and z are measured from")
    add("--block", type=float, metavar="X", help="the side of a block, in the tile's units")
    add("--points", type=int, metavar="N", help="in each cloud that the model is given")
    add("--fields", nargs="+", metavar="NAME", help="the channels, such as x y z intensity")
    add(
        "--subtract",
        type=float,
        nargs="+",
        metavar="X",
        help="a number to subtract from each field",
    )
    add(
        "--divide",
        type=float,
        nargs="+",
        metavar="X",
        help="a number to divide each field by, after that",
    )
    add("--codes", type=int, nargs="+", metavar="N", help="the code to write for each class")
    add("--class-names", nargs="+", metavar="NAME", help="in the same order")
    add("--set", nargs="+", metavar="NAME=VALUE", help="a preset's settings, such as its radii")


def _names(flags: Namespace) -> dict[Path, Path]:
    """Each tile, with the name that its output has within the folder --out."""
    names = {}
    for root in flags.data:
        inside = flags.out and root.resolve() in flags.out.resolve().parents
        for path in find_tiles(root):
            if inside and flags.out.resolve() in path.resolve().parents:
                continue  # An earlier run has written it.
            name = Path(path.name) if path == root else path.relative_to(root)
            own = name.suffix if name.suffix.lower() in WRITERS else ".ply"
            names[path] = name.with_suffix(f".{flags.format}" if flags.format else own)
    if not names:
        raise Error(f"{flags.out}: holds all the tiles, and so cannot be --out")
    return names


def _requests(flags: Namespace) -> dict[Path, Request]:
    names = _names(flags)
    options = flags.confidence, flags.votes, flags.seed, flags.category, flags.label
    request = Request(flags.out, flags.picture, *options)
    is_one = list(names) == flags.data[:1] and not holds_shapes(flags.data[0])
    if is_one and not (flags.out and flags.out.is_dir()):
        requests = {flags.data[0]: request}
    else:
        for path, kinds in ((flags.out, WRITERS), (None if is_one else flags.picture, [".png"])):
            if path and (path.is_file() or (path.suffix.lower() in kinds and not path.is_dir())):
                raise Error(f"{path}: must be a folder, since there are several tiles")
        requests = {
            path: replace(
                request,
                out=flags.out and flags.out / name,
                picture=flags.picture and flags.picture / name.with_suffix(".png"),
            )
            for path, name in names.items()
        }
        if is_one:
            requests = {path: replace(own, picture=flags.picture) for path, own in requests.items()}
    inputs = {path.resolve() for path in names}
    sources: dict[Path, Path] = {}
    for tile, own in requests.items():
        for file in filter(None, (own.out, own.picture)):
            if sources.setdefault(file, tile) != tile:
                raise Error(f"{file}: would hold both {sources[file]} and {tile}")
        own.check([own.out] if own.out and own.out.resolve() in inputs else [])
    return requests


def _require_no_tile_of_data(out: Path | None, roots: list[Path]) -> None:
    """Within a folder of --data, an earlier run's output cannot be told from an original."""
    for root in roots:
        if out and out.is_file() and root.resolve() in out.resolve().parents:
            raise Error(f"{out}: would be overwritten, and lies in --data {root}; remove it first")


def _of_shape(request: Request, path: Path, shape: Tile) -> Request:
    """The shapes of an HDF5 file get a folder of their own."""
    name = shape.name.removeprefix(f"{path}:")
    out, picture = (
        file and file.with_suffix("") / f"{name}{file.suffix}"
        for file in (request.out, request.picture)
    )
    return replace(request, out=out, picture=picture)


def _label_file(
    model: Model, layout: Layout, path: Path, request: Request, flags: Namespace
) -> Iterator[tuple[str, Segmentation]]:
    def label(tile: Tile | None, own: Request) -> tuple[str, Segmentation]:
        with Scratch(flags.scratch or own.out) as scratch, shown_progress(path) as show:
            progress = Progress(show)
            with progress.timing("read"):
                options = ReadOptions.of(columns=flags.columns, decimal=flags.decimal)
                tile = tile or open_tile(path, options, scratch)
            return tile.name, label_tile(model, layout, tile, own, scratch, progress)

    if holds_shapes(path):
        yield from (label(shape, _of_shape(request, path, shape)) for shape in read_shapes(path))
    else:
        yield label(None, request)


def segment(flags: Namespace) -> int:
    requests, rank, failures = _requests(flags), Rank.of_this_process(), Failures(flags)
    own_tiles = rank.share(list(requests))  # The other ranks may be writing theirs already.
    for path in own_tiles:
        _require_no_tile_of_data(requests[path].out, flags.data)
    rank.take_card()
    device, settings = flags.device or "auto", parse_settings(flags.set)
    model = load(flags.weights, device=device, precision=flags.precision, settings=settings)
    layout = layout_of(model, flags.weights, {name: getattr(flags, name) for name in SETTINGS})
    is_one = len(requests) == 1 and not holds_shapes(next(iter(requests)))
    scores: Scores | None = None
    scored = 0
    for path in own_tiles:
        try:
            for name, result in _label_file(model, layout, path, requests[path], flags):
                if not result.scores and not flags.out and not flags.picture:
                    raise Error(f"{name}: has no labels to score; give --out to keep the new ones")
                text = f"{name}: {result.points:,} points in {sum(result.seconds.values()):.1f} s"
                if result.scores:
                    scores, scored = result.scores.pooled(scores, scored), scored + 1
                    text += "" if is_one else f", mIoU {result.scores.miou:.4f}"
                print(printable(text), flush=True)
        except Error as error:
            if not failures.on_error:
                raise
            failures.on_error(error)
    if scores:
        whose = f" of rank {rank.number}'s tiles" if rank.total > 1 else ""
        print(f"against the labels{whose or ' in the input'}:\n{scores}")
    return failures.status()


def add_scene_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="F.las", help="a new .las or .laz file")
    add("--size", type=float, default=128, metavar="X", help="its side in metres (default: 128)")
    add("--seed", type=int, default=0, metavar="S", help="gives another village (default: 0)")


def scene(flags: Namespace) -> int:
    if flags.out.suffix.lower() not in (".las", ".laz"):
        raise Error(f"{flags.out}: must end in .las or .laz")
    if not 0 < flags.size <= MAX_SIZE or flags.seed < 0:
        raise Error(f"size must be above 0 and at most {MAX_SIZE}, and seed at least 0")
    if flags.out.exists() and not is_scene(flags.out):
        raise Error(f"{flags.out}: would overwrite a file that is no such scene; remove it first")
    with replacing(flags.out) as draft:
        count = write_scene(draft, flags.size, flags.seed)
    print(printable(f"{flags.out}: {count:,} points"))
    return 0
