"""The folder that the package's `train` command writes: weights, metrics and a checkpoint."""

import json
import math
from pathlib import Path
from typing import Protocol

import h5py
import numpy as np

from onecu._errors import own_errors, reading, release_notes
from onecu._model import Model
from onecu._native import Error
from onecu._outputs import csv_text, write_csv
from onecu._training.fit import Epoch
from onecu._training.report import Report
from onecu._training.run import BestEpoch, Run
from onecu_files.atomic import replacing_hdf5
from onecu_files.hdf5 import text_attribute

FORMAT, VERSION = "onecu-run", 1
TITLES = ["epoch", "lr", "seconds", "loss", "accuracy"]
TITLES += [f"{held}_{score}" for held in ("test", "validation") for score in ("loss", "accuracy")]


def _cell(value: float | None) -> str:
    return "" if value is None or math.isnan(value) else f"{value:.6g}"


class Resumable(Protocol):
    run: Run
    best: BestEpoch | None


class RunFolder:
    def __init__(self, path: Path, resumes: bool) -> None:
        """It refuses a folder whose files would be lost."""
        self.path, self._checkpoint = path, path / "checkpoint.h5"
        self._metrics: list[list[str]] = []
        self.source = ""  # Describes batches that Python makes, which the trainer cannot check.
        if path.exists() and not path.is_dir():
            raise Error(f"{path}: is not a folder")
        if self._checkpoint.exists():
            if not resumes:
                raise Error(f"{path}: holds a run already; add --resume, or choose another --out")
            return
        # A run writes its checkpoint first, so these are somebody else's.
        for pattern in ("weights.h5", "metrics.csv", "report.csv", "*.weight.txt"):
            for file in path.glob(pattern):
                raise Error(f"{file}: would be overwritten; choose another --out")

    def add_epoch(self, epoch: Epoch) -> None:
        scores: list[float | None] = [epoch.rate, epoch.seconds, epoch.loss, epoch.accuracy]
        for report in (epoch.test, epoch.validation):
            scores += [report.loss, report.accuracy] if report else [None, None]
        self.add_metrics(epoch.number, dict(zip(TITLES[1:], scores, strict=True)))

    def add_metrics(self, epoch: int, metrics: dict[str, float | None]) -> None:
        self._metrics.append([str(epoch), *map(_cell, metrics.values())])
        self._write("metrics.csv", [["epoch", *metrics], *self._metrics])

    def save_checkpoint(self, fit: Resumable) -> None:
        step, settings, state = fit.run.trainer.checkpoint()
        best = fit.best
        progress = {"step": step, "settings": settings, "metrics": self._metrics}
        progress["source"] = self.source
        progress["best"] = [best.number, best.cost] if best and best.tensors else None
        with own_errors(), replacing_hdf5(self._checkpoint) as (file, _):
            file.attrs.update(format=FORMAT, version=VERSION, progress=json.dumps(progress))
            for group, tensors in (("state", state), ("best", best.tensors if best else {})):
                for name, values in tensors.items():
                    file.create_dataset(
                        f"{group}/{name}", data=values, fletcher32=values.ndim * values.size > 0
                    )
        release_notes()  # The run has been accepted, and its end may be hours away.

    def resume(self, fit: Resumable) -> None:
        """With no checkpoint yet, the run starts at its beginning."""
        if not self._checkpoint.exists():
            return
        with reading(self._checkpoint, "a checkpoint"), h5py.File(self._checkpoint) as file:
            if text_attribute(file, "format") != FORMAT:
                raise Error(f"{self._checkpoint}: is from a run with other flags")
            if (version := file.attrs["version"]) != VERSION:
                raise Error(f"{self._checkpoint}: has version {version}; use a newer onecu")
            progress = json.loads(file.attrs["progress"])
            if progress.get("source", "") != self.source:
                raise Error(f"{self._checkpoint}: is from a run with other data or flags")
            state, best = (
                {name: np.array(item, np.float32) for name, item in file.get(group, {}).items()}
                for group in ("state", "best")
            )
            try:
                fit.run.trainer.restore(progress["step"], progress["settings"], state)
            except Error as error:
                raise Error(f"{self._checkpoint}: {error}") from error
            self._metrics = progress["metrics"]
            if fit.best and progress["best"]:
                number, cost = progress["best"]
                fit.best.offer(number, cost, best)

    def write_result(self, model: Model, report: Report | None) -> None:
        model.save(self.path / "weights.h5")
        model.save(self.path)
        if report:
            self.write_report(report.rows())

    def write_report(self, rows: list[list[str]]) -> None:
        self._write("report.csv", [[csv_text(name), *cells] for name, *cells in rows])

    def _write(self, name: str, rows: list[list[str]]) -> None:
        with own_errors():
            write_csv(self.path / name, rows)
