"""Work that is slow to prepare, as with torch.compile, in a process of its own.

Several such processes prepare at the same time. Each then waits, so that its work is timed alone.
"""

import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection

Prepare = Callable[[], Callable[[], float]]  # Its result times the work, in milliseconds.


def _serve(prepare: Prepare, parent: Connection) -> None:
    measure = prepare()
    parent.send("ready")
    parent.recv()
    parent.send(measure())


class TimingProcess:
    def __init__(self, prepare: Prepare) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, child = context.Pipe()
        self._process = context.Process(target=_serve, args=(prepare, child))
        self._process.start()
        child.close()

    def wait(self, seconds: float | None) -> None:
        """Waits until the work is prepared, and gives it up if that takes over `seconds`."""
        try:
            if self._pipe.poll(seconds) and self._pipe.recv():
                return
        except EOFError:  # The process has printed its error.
            pass
        self.close()

    def milliseconds(self) -> float | None:
        """Call it once, after `wait`. None if the work failed or was given up."""
        if self._pipe.closed:
            return None
        try:
            self._pipe.send("time it")
            return float(self._pipe.recv())
        except (EOFError, BrokenPipeError):
            return None
        finally:
            self.close()

    def close(self) -> None:
        self._process.terminate()
        self._process.join()
        self._pipe.close()
