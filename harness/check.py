"""One run of beat.py: make the inputs, run both sides, compare."""

from pathlib import Path

from harness.cases import case_folders, read_case, write_cases
from harness.compare import compare, failed_cases
from harness.dumps import Run, open_dumps
from harness.expected import expected_layers, write_expected
from harness.large_clouds import check_large_clouds
from harness.ledger import renewing
from harness.onecu_dump import run_onecu
from harness.report import print_result, print_table
from harness.settings import Settings
from harness.subject import Subject, layer_shapes, load_subject, named_layer
from reference.command import InputError, reading
from reference.random_weights import random_tensors
from reference.weights import write_weights


def check(settings: Settings) -> int:
    """The exit status: 0 only if every case passed in every folder of dumps."""
    if settings.module:
        from harness.modules.check import check_module

        return check_module(settings.module, settings)
    if settings.gradients:
        from harness.gradients import check_gradients  # It imports PyTorch, which takes seconds.

        return check_gradients(settings)
    if settings.trainer:
        from harness.trainers import check_trainer

        return check_trainer(settings)
    inputs, pyout, cuout = (settings.data_dir / name for name in ("beat", "pyout", "cuout"))
    if settings.mode == "regenerate":
        _regenerate(settings, inputs)
    folders = case_folders(inputs)
    if not folders:
        raise InputError(f"{inputs}: has no inputs; use --mode regenerate")
    subject = load_subject(settings, inputs / "params")
    cases = [read_case(folder, subject) for folder in folders[: settings.data_num]]
    print(f"{subject}: {len(cases)} of the {len(folders)} cases in {inputs}", flush=True)

    paths = _paths(settings, subject)
    dump_folders: dict[Path, str | None] = {cuout / path: path for path in paths}
    if settings.dumps:
        if settings.dumps.resolve() == pyout.resolve():
            raise InputError(f"{settings.dumps}: holds PyTorch's outputs, not your program's")
        dump_folders = {settings.dumps: None}
    runs_onecu = settings.mode != "beat" and not settings.dumps

    def dump(path: str) -> None:
        if runs_onecu:
            with renewing(cuout / path) as scratch:
                run_onecu(settings, subject, cases, path, scratch)

    for path in paths:
        dump(path)
    if settings.mode != "beat":
        with renewing(pyout) as scratch:
            write_expected(scratch, subject, cases)
    elif not settings.dumps and any((cuout / case.name).is_dir() for case in cases):
        dump_folders = {cuout: None}  # The user's own program wrote them there.

    layers = expected_layers(pyout, subject, cases)
    layers = [layer for layer in layers if settings.argmax or layer != "argmax"]
    failed: set[str] = set()
    total = len(cases)

    def judge(folder: Path, path: str | None) -> Run:
        dumps = open_dumps(folder, subject, cases, layers, path, settings)
        verdicts = compare(subject.target, dumps, pyout, cases)
        print_table(dumps, verdicts)
        failed.update(failed_cases(dumps, verdicts))
        return dumps.run

    runs = {path: judge(folder, path) for folder, path in dump_folders.items()}
    if subject.target == "model" and (fused := runs.get("fused")):
        if fused.pruning:
            dump("pruned")
            judge(cuout / "pruned", "pruned")
        if runs_onecu and (fused.precision == "fp16" or fused.kernel == "mma"):
            prunes = bool(fused.pruning)
            failed |= check_large_clouds(settings, subject, cases, layers, prunes=prunes)
            total += 1
        if not fused.pruning and not subject.preset:
            print("\npruning did not run: it needs the CPU, or tensor cores and narrow layers")
    print_result(len(failed), total)
    return 1 if failed else 0


def _paths(settings: Settings, subject: Subject) -> tuple[str, ...]:
    """Refuses a flag that names something which would then not be checked."""
    has_fused_path = subject.target == "model" or subject.name == "conv2d"
    paths = tuple(path for path in settings.paths if has_fused_path or path != "fused")
    if settings.dumps:
        return paths
    if not paths:
        raise InputError(f"{subject.name} has no fused path to check")
    if "fused" not in paths and settings.kernel not in (None, "auto"):
        raise InputError(f"--kernel {settings.kernel} is for a fused path, and none would run")
    return paths


def _regenerate(settings: Settings, inputs: Path) -> None:
    seed, last = settings.seed or 0, inputs / "seed.txt"
    if settings.seed is None and last.exists():
        with reading(last, "a seed"):
            seed = abs(int(last.read_text())) + 1
    with renewing(inputs) as scratch:
        if settings.sizes and not named_layer(settings):
            sizes = (*settings.sizes, *settings.window.kernel_size)
            shapes = layer_shapes(settings.name, settings.name, sizes)
            write_weights(scratch / "params", random_tensors(shapes, seed))
        subject = load_subject(settings, scratch / "params")
        write_cases(scratch, subject, settings.data_num, seed, settings.points)
        (scratch / last.name).write_text(f"{seed}\n")
    print(f"new inputs from --seed {seed}")
