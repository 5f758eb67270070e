"""Recording a tape, and running it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from darkpy.engine.runtime.tape import Tape, onto
from darkpy.engine.runtime.threads import NativeCalls


class Recording(Tape):
    """A tape that can be run, once it is sealed."""

    def seal(self) -> None:
        """Lay the calls out in one array, with the addresses where each worker's list starts."""
        lists = [calls for stage in self.stages for calls in stage]
        self._code = np.array([word for calls in lists for word in calls], np.int64)
        starts = np.cumsum([0, *map(len, lists)])
        self.native = NativeCalls(self._code.ctypes.data + 8 * starts, self.workers)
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
