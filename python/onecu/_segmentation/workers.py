"""Shares NumPy's work among threads. It releases the GIL on large arrays."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")
MAX_THREADS = 16


def in_threads(
    work: Callable[[ItemT], ResultT], items: Iterable[ItemT], most: int = MAX_THREADS
) -> Iterator[ResultT]:
    """As `map`, with only as many items in flight as there are threads, which bounds the memory.

    `items` is advanced by the caller's thread.
    """
    threads = min(len(os.sched_getaffinity(0)), most)
    pending: deque[Future[ResultT]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
