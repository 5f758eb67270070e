"""Recording a tape, and running it."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from darkpy.engine.runtime.jit import Kernel
from darkpy.engine.runtime.tape import Tape, onto, parallel_slices
from darkpy.engine.runtime.threads import NativeCalls, eager_threads
from darkpy.forks import fork_safe_lock

_template_lock = fork_safe_lock()


class Recording(Tape):
    """A tape that can be run, once it is sealed."""

    def seal(self) -> None:
        """Lay the calls out in one array, with the addresses where each worker's list starts."""
        lists = [calls for stage in self.stages for calls in stage]
        self.code = np.array([word for calls in lists for word in calls], np.int64)
        starts = np.cumsum([0, *map(len, lists)])
        self.native = NativeCalls(self.code.ctypes.data + 8 * starts, self.workers)
        self.stages = [[]] * len(self.stages)

    def run(self, start: int = 0, stop: int | None = None) -> None:
        """Run the stages from `start` to `stop`. Only those that are Python leave machine code."""
        stop = len(self.stages) if stop is None else stop
        for stage, function in self.python.items():
            if start <= stage < stop:
                self.native.run(start, stage)
                function()
                start = stage + 1
        self.native.run(start, stop)


@contextmanager
def record(threads: int) -> Iterator[Recording]:
    recording = Recording(threads)
    with onto(recording):
        yield recording
    recording.seal()


@contextmanager
def run_now(threads: int = 1) -> Iterator[None]:
    """Record the calls in the block, and run them once when it ends."""
    with record(threads) as recording:
        yield
    recording.run()


class Template:
    """A recording on flat float32 arrays that may lie elsewhere in each run.

    It is made on stand-ins at addresses that no memory has, and those are replaced before a run.
    """

    FIRST, SPAN = 0x0123 << 48, 1 << 48

    def __init__(self, threads: int, record_calls: Callable[..., None], arrays: int) -> None:
        floats: Any = ctypes.c_float * (self.SPAN // 8)
        addresses = (self.FIRST + i * self.SPAN for i in range(arrays))
        with record(threads) as self.recording:
            record_calls(*(np.frombuffer(floats.from_address(at), "f") for at in addresses))
        which, offsets = np.divmod(self.recording.code - self.FIRST, self.SPAN)
        (self.places,) = np.nonzero((which >= 0) & (which < arrays))
        self.which, self.offsets = which[self.places], offsets[self.places]

    def run_on(self, *arrays: np.ndarray) -> None:
        addresses = np.array([array.ctypes.data for array in arrays])
        with _template_lock:
            self.recording.code[self.places] = addresses[self.which] + self.offsets
            self.recording.run()


def run_by_image(kernel: Kernel, *args: Any) -> None:
    """Run a kernel now, with its images shared among threads. They are each array's first axis."""
    count, threads = len(args[0]), eager_threads()
    with run_now(threads if args[0].size > 1 << 14 else 1):
        for mine in parallel_slices(count):
            kernel(*(x[mine] if isinstance(x, np.ndarray) else x for x in args))
