"""beat.py --trainer: every step of a run of onecu-mlp or onecu-speech, against float64."""

import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import nn

from harness.gradient_errors import BOUND
from harness.mlp_steps import Adam, Momentum, State, UpdateRule, squared_error, step_errors
from harness.program import find_beside
from harness.report import print_result
from harness.settings import Settings
from reference import mlp, speech_files
from reference.command import InputError

STEPS = 100
COURSE_BATCH = 1024

Samples = tuple[np.ndarray, np.ndarray]  # Inputs and targets.


@dataclass(frozen=True)
class Trial:
    """What a run should do. Nothing in it comes from the program."""

    start: State
    rule: UpdateRule
    training: Samples
    batches: list[np.ndarray]  # The rows of each step.
    test: Samples
    test_every: int  # The steps between two printed losses.


@dataclass(frozen=True)
class Outcome:
    steps: Path  # Holds N.h5, the state after step N.
    losses: list[float]
    saved: State  # The weights in the program's output file.


# It runs with a choice of arithmetic, and dumps its steps into a new folder.
Program = Callable[[str, Path], Outcome]


def _state_of(net: nn.Module) -> State:
    return {name: value.double().numpy() for name, value in net.state_dict().items()}


def _output(name: str, words: list[object]) -> str:
    command = [str(word) for word in (find_beside(name), *words)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise InputError(f"{command[0]} failed: {result.stderr.strip() or result.returncode}")
    return result.stdout + result.stderr


def course_trial(table: np.ndarray, training_rows: int, epochs: int, seed: int) -> Trial:
    """gpu-course's network and batch, on a table whose last column is the target."""
    values = table.astype(np.float32).astype(np.float64)
    x, y = values[:, :-1], values[:, -1:]
    random = mlp.Rand48(seed)
    start = _state_of(mlp.course_network((x.shape[1], 256, 256, 256, 1), random))
    cuts = range(COURSE_BATCH, training_rows, COURSE_BATCH)
    orders = islice(mlp.course_orders(training_rows, random), epochs)
    batches = [rows for order in orders for rows in np.split(np.array(order), cuts)]
    test = x[training_rows:], y[training_rows:]
    return Trial(start, Adam(), (x, y), batches, test, len(cuts) + 1)


def run_mlp(flags: list[object], steps: Path) -> Outcome:
    out = steps.with_suffix(".h5")
    log = _output("mlp", [*flags, "--out", out, "--dump-steps", steps])
    with h5py.File(out) as model:
        saved = {name: model[name][()] for name in model if name.startswith("fc")}
    return Outcome(steps, [float(x) for x in re.findall(r"test loss (\S+),", log)], saved)


def table_trial(seed: int, device: str | None, folder: Path) -> tuple[Trial, Program]:
    """Each epoch has five steps, and ends with a partial batch."""
    features, rows, training_rows, epochs = 23, 5000, 4500, STEPS // 5
    generator = np.random.default_rng(seed)
    x = generator.uniform(-1, 1, (rows, features))
    y = 3 * np.sin(x @ generator.normal(0, 0.4, features)) + generator.normal(0, 1, rows)
    table = np.column_stack([x, y]).astype(np.float32)
    np.savetxt(folder / "table.csv", table, "%.9g", ",")
    flags = ["--data", folder / "table.csv", "--epochs", epochs, "--seed", seed]
    flags += ["--device", device] if device else []
    trial = course_trial(table, training_rows, epochs, seed)
    return trial, lambda math, steps: run_mlp([*flags, "--math", math], steps)


def speech_trial(seed: int, device: str | None, folder: Path) -> tuple[Trial, Program]:
    """The recipe's settings, on a narrower network that still takes the large one's kernels."""
    widths, context, offset, bunch = (1548, 320, 256, 129), 11, 5, 128
    rate, momentum, cost = 1, 0.9, 1e-4
    generator = np.random.default_rng(seed)
    bins, lengths = widths[-1], (STEPS * bunch + context - 1, 500)  # To train on, and for CV.
    frames = [generator.normal(0, 1, (n, bins)).astype(np.float32) for n in lengths]
    mixing = generator.normal(0, bins**-0.5, (bins, bins))
    targets = [np.abs(sentence @ mixing).astype(np.float32) for sentence in frames]
    torch.manual_seed(seed)
    start = mlp.network(widths)
    keys: dict[str, object] = {
        f"{key}_file": folder / key for key in ("fea", "targ", "norm", "initwts", "outwts")
    }
    speech_files.write_pfile(folder / "fea", frames)
    speech_files.write_pfile(folder / "targ", targets)
    speech_files.write_norm(folder / "norm", np.zeros(bins), np.ones(bins))
    values = [x.numpy().T for x in start.state_dict().values()]
    layers = list(zip(values[::2], values[1::2], strict=True))
    (folder / "initwts").write_bytes(speech_files.wts_bytes(layers))
    keys |= {"train_sent_range": "0-0", "cv_sent_range": "1-1", "init_randem_seed": seed}
    keys |= {"layersizes": ",".join(map(str, widths)), "bunchsize": bunch, "fea_dim": bins}
    keys |= {"fea_context": context, "targ_offset": offset}
    keys |= {"lrate": rate, "momentum": momentum, "weightcost": cost}
    keys |= {"gpu_used": int(device == "cuda")} if device else {}

    def samples(sentence: int) -> Samples:
        own = torch.from_numpy(frames[sentence]).double()
        windows = own.unfold(0, context, 1).transpose(1, 2).flatten(1)
        x = torch.cat([windows, own[:6].mean(0).expand(len(windows), -1)], 1).numpy()
        return x, targets[sentence][offset : offset + len(x)].astype(np.float64)

    def program(math: str, steps: Path) -> Outcome:
        words = keys | {"math": math, "dump_steps": steps}
        log = _output("speech", [f"{key}={value}" for key, value in words.items()])
        trained = [x.T for layer in speech_files.read_wts(folder / "outwts") for x in layer]
        losses = [float(x) for x in re.findall(r"squared error: (\S+)", log)]
        return Outcome(steps, losses, dict(zip(start.state_dict(), trained, strict=True)))

    batches = np.split(np.argsort(mlp.Rand48(seed).permutation(STEPS * bunch)), STEPS)
    rule = Momentum(rate, momentum, cost)
    return Trial(_state_of(start), rule, samples(0), batches, samples(1), STEPS), program


def _read_state(file: Path, start: State) -> State:
    if not file.exists():
        raise InputError(f"the program wrote no state after step {file.stem}")
    with h5py.File(file) as stored:
        return {
            key: stored[key][()].astype(np.float64).reshape(value.shape)
            for name, value in start.items()
            for key in stored
            if key.startswith(name)
        }


def judge_run(trial: Trial, outcome: Outcome, title: str) -> bool:
    """Prints each tensor's worst error in any step, and returns whether all are within bounds."""
    steps, (x, y) = len(trial.batches), trial.training
    taken = len(list(outcome.steps.glob("*.h5")))
    if (taken, len(outcome.losses)) != (steps, steps // trial.test_every):
        print(
            f"\n{title}: took {taken} steps and printed {len(outcome.losses)} losses, "
            f"not {steps} and {steps // trial.test_every}"
        )
        return False
    errors: dict[str, dict[int, float]] = defaultdict(dict)
    state, flips = trial.start, 0
    for step, rows in enumerate(trial.batches, 1):
        before, state = state, _read_state(outcome.steps / f"{step}.h5", trial.start)
        found, flipped = step_errors(trial.rule, step, x[rows], y[rows], before, state)
        flips += flipped
        if step % trial.test_every == 0:
            printed = outcome.losses[step // trial.test_every - 1]
            found["loss"] = abs(printed / squared_error(state, *trial.test) - 1)
        for name, error in found.items():
            errors[name][step] = error
    is_saved = all(np.array_equal(outcome.saved.get(name, []), state[name]) for name in trial.start)
    errors["saved weights"][steps] = 0 if is_saved else np.inf

    print(f"\n{title}\n{'tensor':<26}{'worst step':>12}{'bound':>10}")
    faults = []
    for name, row in errors.items():
        wrong = [step for step, error in row.items() if not error <= BOUND]
        status = f"WRONG in {len(wrong)} of {len(row)}" if wrong else "ok"
        print(f"{name:<26}{np.max([*row.values()]):>12.1e}{BOUND:>10.0e}  {status}")
        faults += [(wrong[0], name)] if wrong else []
    print(f"ReLUs within rounding of zero that fell the other way, which is no fault: {flips}")
    if faults:
        step, name = min(faults, key=lambda fault: fault[0])
        print(f"first wrong tensor: {name}, step {step}")
    return not faults


def check_trainer(settings: Settings) -> int:
    seed = settings.seed or 0
    maths = [{"layers": "plain", "fused": "fp32"}[path] for path in settings.paths]
    print(f"onecu-{settings.trainer}: {STEPS} steps from --seed {seed}", flush=True)
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        make = table_trial if settings.trainer == "mlp" else speech_trial
        trial, program = make(seed, settings.device, Path(folder))
        for math in maths:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                outcome = program(math, Path(scratch, "steps"))
                failed += not judge_run(trial, outcome, f"math {math}")
    print_result(failed, len(maths))
    return 1 if failed else 0
