"""The threads that replay tapes. They are Python's own, and spend their time in mailboxes.py.

A helper that finds no work for about a millisecond goes to sleep, and uses no CPU.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import numpy as np

from darkpy.engine.runtime.jit import NativeFunction
from darkpy.engine.runtime.mailboxes import MAILBOX, assist, lead
from darkpy.engine.runtime.memory import zeros

MAX_THREADS = 1024

if sys.platform == "win32":
    _OS_YIELD = ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value
else:
    _OS_YIELD = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value


class _Crew:
    """One process's helpers. They serve one tape at a time."""

    def __init__(self) -> None:
        self.mail = zeros(MAX_THREADS * MAILBOX, dtype=np.int64)
        self.lock = threading.Lock()
        self.wanted = 0  # the threads of the tape that is running
        self.alarms: list[threading.Event] = []  # one per helper; helper i serves worker i + 1

    def wake(self, threads: int) -> None:
        self.wanted = threads
        while len(self.alarms) < threads - 1:
            alarm, worker = threading.Event(), len(self.alarms) + 1
            call = assist.bind(self.mail, worker, _OS_YIELD)
            threading.Thread(target=self._serve, args=(worker, alarm, *call), daemon=True).start()
            self.alarms.append(alarm)
        for alarm in self.alarms[: threads - 1]:
            if not alarm.is_set():
                alarm.set()

    def _serve(self, worker: int, alarm: threading.Event, address: int, words: list[int]) -> None:
        arguments = (ctypes.c_int64 * len(words))(*words)
        while True:
            NativeFunction(address)(arguments)
            alarm.clear()
            if self.wanted <= worker:
                alarm.wait()


@cache
def _crew(process: int) -> _Crew:
    """A forked child inherits no threads, so each process gets a crew of its own."""
    return _Crew()


class NativeCalls:
    """The kernel calls of a sealed tape, ready to run."""

    def __init__(self, bounds: np.ndarray, threads: int) -> None:
        self.bounds, self.threads = bounds, threads
        self.crew: _Crew | None = None

    def run(self, start: int, stop: int) -> None:
        crew = _crew(os.getpid())
        with crew.lock:
            if crew is not self.crew:
                address, words = lead.bind(crew.mail, self.bounds, self.threads, _OS_YIELD, 0, 0)
                self.lead, self.words = (
                    NativeFunction(address),
                    (ctypes.c_int64 * len(words))(*words),
                )
                self.crew = crew
            self.words[-2], self.words[-1] = start, stop
            try:
                crew.wake(self.threads)
                self.lead(self.words)
            finally:
                crew.wanted = 0


_asked_threads: ContextVar[int | None] = ContextVar("_asked_threads", default=None)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Have the eager operations in this block use so many threads, and not all cores."""
    token = _asked_threads.set(count)
    try:
        yield
    finally:
        _asked_threads.reset(token)


def eager_threads() -> int:
    return _asked_threads.get() or default_threads()


@cache
def default_threads() -> int:
    """One for each core that this process may use, by its affinity and its container's quota.

    Hyperthreads share their core's arithmetic units, which one thread keeps busy, so they do not
    count. Efficiency cores do count: threads trade work, so a slow core still helps.
    """
    import psutil
    from loky import cpu_count

    return min(cpu_count(), psutil.cpu_count(logical=False) or MAX_THREADS, MAX_THREADS)
