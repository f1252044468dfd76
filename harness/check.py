"""One run of beat.py: make the inputs, run both sides, compare."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.cases import Case, case_folders, read_case, write_cases
from harness.compare import compare
from harness.dumps import open_dumps
from harness.expected import expected_layers, write_expected
from harness.ledger import renewing
from harness.program import find_program
from harness.report import print_result, print_table
from harness.settings import Settings
from harness.subject import Subject, layer_shapes, load_subject, named_layer
from onecu_files.weights import FOREIGN_SUFFIXES
from reference.command import InputError, reading
from reference.random_weights import random_tensors
from reference.weights import write_weights


def check(settings: Settings) -> int:
    """The exit status: 0 only if every case passed in every folder of dumps."""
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

    has_fused_path = subject.target == "model" or subject.name == "conv2d"
    paths = settings.paths if has_fused_path else ("layers",)
    dump_folders: dict[Path, str | None] = {cuout / path: path for path in paths}
    if settings.dumps:
        dump_folders = {settings.dumps: None}
    if settings.mode != "beat":
        if not settings.dumps:
            for path in paths:
                with renewing(cuout / path) as scratch:
                    _run_onecu(settings, subject, cases, path, scratch)
        with renewing(pyout) as scratch:
            write_expected(scratch, subject, cases)
    elif not settings.dumps and any((cuout / case.name).is_dir() for case in cases):
        dump_folders = {cuout: None}  # The user's own program wrote them there.

    layers = expected_layers(pyout, subject, cases)
    layers = [layer for layer in layers if settings.argmax or layer != "argmax"]
    failed: set[str] = set()
    for folder, onecu_path in dump_folders.items():
        dumps = open_dumps(folder, subject, cases, layers, onecu_path, settings.precision)
        verdicts = compare(subject.target, dumps, pyout, cases)
        print_table(dumps, verdicts)
        failed |= {verdict.case for row in verdicts.values() for verdict in row if verdict.fault}
    print_result(len(failed), len(cases))
    return 1 if failed else 0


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


def _run_onecu(
    settings: Settings, subject: Subject, cases: list[Case], path: str, out: Path
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        inputs, weights = Path(scratch, "inputs"), subject.weights
        for case in cases:  # onecu dumps every case that it finds, and data_num may be fewer.
            shutil.copytree(case.folder, inputs / case.name)
        if weights and weights.suffix.lower() in FOREIGN_SUFFIXES:
            weights = Path(scratch, "weights.h5")
            write_weights(weights, subject.tensors)
        flags = {
            "--target": subject.target,
            "--name": subject.name,
            "--weights": weights,
            "--prefix": subject.prefix,
            "--input": inputs,
            "--out": out,
            "--device": settings.device,
            "--path": path,
        }
        if path == "fused":
            flags |= {"--precision": settings.precision, "--kernel": settings.kernel}
        words = [str(word) for flag, value in flags.items() if value for word in (flag, value)]
        words += subject.window.flags() if subject.window else []
        program = find_program()
        result = subprocess.run([program, "dump", *words], stdout=subprocess.DEVNULL, check=False)
    if result.returncode:
        raise InputError(f"{program}: dump --path {path} ended with status {result.returncode}")
