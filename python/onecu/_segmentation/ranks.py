"""Shares tiles among the processes that mpirun or srun has started.

Tiles are independent, so the ranks exchange nothing and need no MPI library.
"""

import os
from pathlib import Path
from typing import NamedTuple

# The variables that give a rank, the number of ranks, and a rank's place on its machine.
LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)


class Rank(NamedTuple):
    number: int = 0
    total: int = 1
    local: int = 0

    @staticmethod
    def of_this_process() -> "Rank":
        for number, total, local in LAUNCHERS:
            if number in os.environ and total in os.environ:
                place = os.environ.get(local, os.environ.get("SLURM_LOCALID", os.environ[number]))
                return Rank(int(os.environ[number]), int(os.environ[total]), int(place))
        return Rank()

    def share(self, paths: list[Path]) -> list[Path]:
        """Largest first, each file goes to the rank that has the fewest bytes so far."""
        loads, own = [0] * self.total, set()
        sizes = {path: path.stat().st_size + 1 if path.exists() else 1 for path in paths}
        for path in sorted(paths, key=lambda path: -sizes[path]):
            rank = loads.index(min(loads))
            loads[rank] += sizes[path]
            if rank == self.number:
                own.add(path)
        return [path for path in paths if path in own]

    def take_card(self) -> None:
        """The ranks of a machine take its cards in turn. It must come before CUDA starts."""
        present = ",".join(str(i) for i, _ in enumerate(Path("/dev").glob("nvidia[0-9]*")))
        cards = os.environ.get("CUDA_VISIBLE_DEVICES", present).split(",")
        if self.total > 1 and len(cards) > 1:
            os.environ["CUDA_VISIBLE_DEVICES"] = cards[self.local % len(cards)]
