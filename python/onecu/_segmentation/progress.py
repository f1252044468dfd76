"""How far a tile has come, and where its time went."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onecu._outputs import printable

OnProgress = Callable[[str, float], object]  # Takes an activity, and the share of it that is done.


class Progress:
    def __init__(self, on_progress: OnProgress | None = None) -> None:
        self.report: OnProgress = on_progress or (lambda *_: None)
        self.seconds: dict[str, float] = defaultdict(float)
        self._timed = 0.0

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        """Adds the block's wall time to `stage`, less that of the stages within it."""
        start, timed_before = time.perf_counter(), self._timed
        yield
        own = time.perf_counter() - start - (self._timed - timed_before)
        self.seconds[stage] += own
        self._timed += own


@contextmanager
def shown_progress(name: object) -> Iterator[OnProgress]:
    """Rewrites one line of a terminal, or adds a line to a log every five seconds."""
    is_terminal = sys.stderr.isatty()
    interval, last = 0.2 if is_terminal else 5, time.monotonic()

    def show(activity: str, share: float) -> None:
        nonlocal last
        if time.monotonic() - last >= interval:
            last, text = time.monotonic(), printable(f"{name}: {activity} {share:.0%}")
            sys.stderr.write(f"\r{text}\x1b[K" if is_terminal else f"{text}\n")
            sys.stderr.flush()

    try:
        yield show
    finally:
        if is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
