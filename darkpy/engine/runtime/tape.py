"""A tape is a list of kernel calls. It is recorded once, and replay.py runs it again and again.

    with replay.record(threads) as recording:
        for rows in parallel_slices(n):   # the body runs once for each worker
            some_kernel(x[rows])
    recording.run()

A tape is cut into stages. In a stage each worker has its own list of calls, and all workers finish
before the next stage starts. Arrays are captured by address: refill them in place. The recording
fixes which worker does what, and that makes results repeat bit for bit.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

Items = TypeVar("Items", bound=Sequence[Any])
_recording = threading.local()


class Tape:
    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.worker: int | None = None  # whose calls are being recorded, inside a parallel loop
        self.stages: list[list[list[int]]] = []  # [stage][worker]: kernel, word count, words, ...
        self.is_open = False  # whether independent work may join the last stage
        self.python: dict[int, Callable[[], None]] = {}  # the stages that are Python functions
        self.labels: list[Hashable] = []  # what each stage is for, so that it can be profiled
        self.label: Hashable = None  # of the stages that are recorded next
        self.precision = 32  # the bits that the operands of matrix products may be rounded to
        self.multiply_adds = 0  # of vectors, so far; prefetching is spread over them
        self.owners: dict[int, Any] = {}  # keeps the memory of every captured array alive
        # Tapes that never run at the same time may share these two.
        self.buffers: list[Any] = []  # what memory.borrow lends
        self.packed: dict[Hashable, Any] = {}  # weights in the layouts that kernels read
        self.setup: Tape | None = None  # takes the calls whose results last until weights change

    def add(self, address: int, words: list[int], args: tuple[Any, ...]) -> None:
        if self.worker is None:
            self.new_stage()
        self.stages[-1][self.worker or 0] += (address, len(words), *words)
        for array in args:
            if isinstance(array, np.ndarray):
                self._keep(array)

    def _keep(self, array: np.ndarray) -> np.ndarray:
        """Hold on to the array that owns this one's memory, and not to any view in between."""
        link: Any = array
        while (
            link := link.obj if isinstance(link, memoryview) else getattr(link, "base", None)
        ) is not None:
            array = link if isinstance(link, np.ndarray) else array
        self.owners[id(array)] = array
        return array

    def unleased(self, array: np.ndarray) -> np.ndarray:
        """A view of the same memory that does not stop memory.borrow from lending it on."""
        owner = self._keep(array)
        offset = array.ctypes.data - owner.ctypes.data
        return np.ndarray(array.shape, array.dtype, owner, offset, array.strides)

    def add_python(self, function: Callable[[], None]) -> None:
        self.python[len(self.stages)] = function
        self.new_stage()

    def new_stage(self) -> None:
        self.stages.append([[] for _ in range(self.workers)])
        self.labels.append(self.label)
        self.is_open = False


def current() -> Tape:
    tape = getattr(_recording, "tape", None)
    assert tape, "kernels can be called only inside `record` or `run_now`"
    return tape


def worker() -> int:
    """The worker whose calls are being recorded."""
    return current().worker or 0


@contextmanager
def onto(tape: Tape | None) -> Iterator[None]:
    """Record on another tape for a while. None stands for the current one."""
    previous = getattr(_recording, "tape", None)
    _recording.tape = tape or previous
    try:
        yield
    finally:
        _recording.tape = previous


@contextmanager
def labelled(label: Hashable) -> Iterator[None]:
    tape = current()
    previous, tape.label = tape.label, label
    yield
    tape.label = previous


def free_workers() -> int:
    """How many workers a parallel loop that starts here would get."""
    return current().workers if current().worker is None else 1


def each_worker(is_independent: bool = False) -> Iterator[int]:
    """Record one stage: the loop's body once for each worker. Inside another, just once.
    Loops in a row that are all independent of each other make a single stage."""
    tape = current()
    if tape.worker is not None:
        yield 0
        return
    if not (is_independent and tape.is_open):
        tape.new_stage()
    tape.is_open = is_independent
    try:
        for index in range(tape.workers):
            tape.worker = index
            yield index
    finally:
        tape.worker = None


def share(items: Items, part: int, parts: int) -> Items:
    """Part number `part`, when `items` is cut as evenly as it goes."""
    return items[len(items) * part // parts : len(items) * (part + 1) // parts]  # type: ignore[return-value]


def parallel_slices(count: int, step: int = 1) -> Iterator[slice]:
    """Give each worker its share of `count` elements, cut at multiples of `step`."""
    starts, workers = range(0, count, step), free_workers()
    for index in each_worker():
        if mine := share(starts, index, min(workers, len(starts)) or 1):
            yield slice(mine.start, min(mine.stop, count))
