"""Kernel calls are recorded once and replayed natively, so a training step runs no Python.

    with record(threads) as tape:
        for rows in parallel(range(n)):   # one round per thread
            some_kernel(x[rows.start : rows.stop])
    tape.run()

A tape is a list of stages. In a stage each thread has its own lane of calls, and all lanes end
before the next stage starts. Arrays are captured by address: refill them in place. Which lane
does which work is fixed by the recording, and that makes results repeat bit for bit.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

Items = TypeVar("Items", bound=Sequence[Any])
_recording = threading.local()


class Tape:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.lane: int | None = None  # set inside a `parallel` loop
        self.setup = self  # takes the calls whose results last until the weights change
        self.blocks: list[Any] = []  # the buffers that memory.py has lent to this tape
        self._stages: list[list[list[int]]] = []  # [stage][lane]: kernel, word count, words, ...
        self._owners: dict[int, Any] = {}  # keeps every captured array's memory alive

    def __len__(self) -> int:
        return len(self._stages)

    def add(self, address: int, words: list[int], args: tuple[Any, ...]) -> None:
        if self.lane is None:
            self.new_stage()
        self._stages[-1][self.lane or 0] += (address, len(words), *words)
        for owner in args:
            if isinstance(owner, np.ndarray):
                while (base := getattr(owner, "base", None)) is not None:
                    owner = base
                self._owners[id(owner)] = owner

    def new_stage(self) -> None:
        self._stages.append([[] for _ in range(self.threads)])

    def seal(self) -> None:
        """Lay the calls out in one array, with the addresses where each lane starts and ends."""
        from darkpy.engine.runtime.threads import Program  # which is itself made of kernels

        lanes = [lane for stage in self._stages for lane in stage]
        self._code = np.array([word for lane in lanes for word in lane], np.int64)
        ends = np.cumsum([0, *map(len, lanes)])
        self._program = Program(self._code.ctypes.data + 8 * ends, self.threads)
        self._stages = [[]] * len(self._stages)

    def run(self, start: int = 0, stop: int | None = None) -> None:
        """Replay the stages from `start` to `stop`."""
        self._program.run(start, len(self._stages) if stop is None else stop)


def current() -> Tape:
    assert is_recording(), "kernels can be called only inside `record` or `run_now`"
    return _recording.tape


def is_recording() -> bool:
    return getattr(_recording, "tape", None) is not None


def lane() -> int:
    """The thread whose calls are being recorded."""
    return current().lane or 0


@contextmanager
def onto(tape: Tape) -> Iterator[Tape]:
    previous, _recording.tape = getattr(_recording, "tape", None), tape
    try:
        yield tape
    finally:
        _recording.tape = previous


@contextmanager
def record(threads: int) -> Iterator[Tape]:
    with onto(Tape(threads)) as tape:
        yield tape
    tape.seal()


@contextmanager
def run_now(threads: int = 1) -> Iterator[None]:
    """Record the calls in the block, and run them once when it ends."""
    with record(threads) as tape:
        yield
    tape.run()


def free_lanes() -> int:
    """How many threads a `parallel` loop that starts here would get."""
    return current().threads if current().lane is None else 1


def each_lane() -> Iterator[int]:
    """Record one stage: the loop's body once for each thread. Inside another, just once."""
    tape = current()
    if tape.lane is not None:
        yield 0
        return
    tape.new_stage()
    try:
        for index in range(tape.threads):
            tape.lane = index
            yield index
    finally:
        tape.lane = None


def share(items: Items, part: int, parts: int) -> Items:
    """Part number `part`, when `items` is cut as evenly as it goes."""
    return items[len(items) * part // parts : len(items) * (part + 1) // parts]  # type: ignore[return-value]


def parallel(items: Items) -> Iterator[Items]:
    """Give each thread its share of `items`."""
    lanes = free_lanes()
    for index in each_lane():
        if mine := share(items, index, min(lanes, len(items)) or 1):
            yield mine


def parallel_slices(count: int, step: int = 1) -> Iterator[slice]:
    """Give each thread its share of `count` elements, cut at multiples of `step`."""
    for mine in parallel(range(0, count, step)):
        yield slice(mine.start, min(mine.stop, count))
