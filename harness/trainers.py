"""beat.py --trainer: a hundred steps of onecu-mlp or onecu-speech beside a PyTorch twin."""

import copy
import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import nn

from harness.program import find_beside
from harness.report import print_result
from harness.settings import Settings
from reference import mlp, speech_files
from reference.command import InputError

STEPS = 100
# In 100 steps, rounding puts a few sums on the other side of a ReLU, and the runs drift apart.
# That takes PyTorch's own fp32 up to about a hundredth of the way from its float64.
DRIFT_BOUND = 5e-2
LOSS_BOUND = 1e-3


@dataclass(frozen=True)
class Outcome:
    tensors: dict[str, np.ndarray]
    losses: list[float]

    @staticmethod
    def of(net: nn.Module, losses: list[float]) -> "Outcome":
        return Outcome({name: x.double().numpy() for name, x in net.state_dict().items()}, losses)


@dataclass(frozen=True)
class Trial:
    """`twin` trains a copy of `start`, and returns the losses that the program should log."""

    description: str
    start: nn.Module
    twin: Callable[[nn.Module, torch.dtype], list[float]]
    program: Callable[[str], Outcome]  # For a choice of arithmetic.

    def in_pytorch(self, dtype: torch.dtype) -> Outcome:
        net = copy.deepcopy(self.start).to(dtype)
        return Outcome.of(net, self.twin(net, dtype))


def _output(name: str, words: list[object]) -> str:
    command = [str(word) for word in (find_beside(name), *words)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise InputError(f"{command[0]} failed: {result.stderr.strip() or result.returncode}")
    return result.stdout + result.stderr


def _table_trial(seed: int, device: str | None, folder: Path) -> Trial:
    """gpu-course's network and batch. Each epoch ends with a partial batch."""
    widths, rows, training_rows, batch, epochs = (23, 256, 256, 256, 1), 5000, 4500, 1024, 20
    generator = np.random.default_rng(seed)
    x = generator.uniform(-1, 1, (rows, widths[0]))
    y = 3 * np.sin(x @ generator.normal(0, 0.4, widths[0])) + generator.normal(0, 1, rows)
    table = np.column_stack([x, y]).astype(np.float32)
    np.savetxt(folder / "table.csv", table, "%.9g", ",")
    random = mlp.Rand48(seed)
    start = mlp.course_network(widths, random)

    def twin(net: nn.Module, dtype: torch.dtype) -> list[float]:
        values = torch.from_numpy(table).to(dtype)
        losses = mlp.course_epochs(net, values, training_rows, batch, copy.copy(random))
        return list(islice(losses, epochs))

    def program(math: str) -> Outcome:
        flags = ["--data", folder / "table.csv", "--out", folder / "model.h5", "--math", math]
        flags += ["--epochs", epochs, "--seed", seed, *(("--device", device) if device else ())]
        losses = re.findall(r"test loss ([\d.]+)", _output("mlp", flags))
        with h5py.File(folder / "model.h5") as model:
            return Outcome({n: model[n][()] for n in start.state_dict()}, list(map(float, losses)))

    return Trial(f"{'-'.join(map(str, widths))}, batch {batch}, Adam", start, twin, program)


def _speech_trial(seed: int, device: str | None, folder: Path) -> Trial:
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

    def samples(sentence: int, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
        own = torch.from_numpy(frames[sentence]).to(dtype)
        windows = own.unfold(0, context, 1).transpose(1, 2).flatten(1)
        x = torch.cat([windows, own[:6].mean(0).expand(len(windows), -1)], 1)
        return x, torch.from_numpy(targets[sentence][offset : offset + len(x)]).to(dtype)

    def twin(net: nn.Module, dtype: torch.dtype) -> list[float]:
        x, y = samples(0, dtype)
        rule = mlp.BpGpuRule(net, rate, momentum, cost)
        for rows in np.argsort(mlp.Rand48(seed).permutation(len(x))).reshape(STEPS, bunch):
            rule.step(x[rows], y[rows])
        x, y = samples(1, dtype)
        return [float((net(x).detach() - y).square().sum() / len(x))]

    def program(math: str) -> Outcome:
        log = _output("speech", [f"{k}={value}" for k, value in (keys | {"math": math}).items()])
        trained = [x.T for layer in speech_files.read_wts(folder / "outwts") for x in layer]
        losses = re.findall(r"squared error: ([\d.]+)", log)
        return Outcome(
            dict(zip(start.state_dict(), trained, strict=True)), list(map(float, losses))
        )

    return Trial(f"{'-'.join(map(str, widths))}, bunch {bunch}, momentum", start, twin, program)


def errors_of(outcome: Outcome, exact: Outcome, start: Outcome) -> dict[str, float]:
    """Each tensor's error, as a share of how far training moved it; then the worst loss's."""
    errors = {
        name: float(
            np.linalg.norm(outcome.tensors[name] - x) / np.linalg.norm(x - start.tensors[name])
        )
        for name, x in exact.tensors.items()
    }
    return errors | {"loss": float(np.max(np.abs(np.divide(outcome.losses, exact.losses) - 1)))}


def check_trainer(settings: Settings) -> int:
    seed = settings.seed or 0
    maths = [{"layers": "plain", "fused": "fp32"}[p] for p in settings.paths]
    with tempfile.TemporaryDirectory() as folder:
        make = _table_trial if settings.trainer == "mlp" else _speech_trial
        trial = make(seed, settings.device, Path(folder))
        print(f"{trial.description}: {STEPS} steps from --seed {seed}", flush=True)
        outcomes = {f"onecu {math}": trial.program(math) for math in maths}
    outcomes["PyTorch fp32"] = trial.in_pytorch(torch.float32)
    exact, start = trial.in_pytorch(torch.float64), Outcome.of(trial.start, [])
    columns = {title: errors_of(outcome, exact, start) for title, outcome in outcomes.items()}

    print(f"\n{'off float64 by':<16}{''.join(f'{title:>14}' for title in columns)}{'bound':>10}")
    failed: set[str] = set()
    for name in columns["PyTorch fp32"]:
        bound = LOSS_BOUND if name == "loss" else DRIFT_BOUND
        wrong = {math for math in maths if not columns[f"onecu {math}"][name] <= bound}
        cells = "".join(f"{column[name]:>14.1e}" for column in columns.values())
        print(f"{name:<16}{cells}{bound:>10.0e}  {'WRONG' if wrong else 'ok'}")
        failed |= wrong
    print_result(len(failed), len(maths))
    return 1 if failed else 0
