"""Ctrl-C and SIGTERM wait until the step is over and a checkpoint is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from darkpy.errors import log
from darkpy.runs.folder import Run
from darkpy.shell import command


class Interruption:
    signal = 0  # the one that came, if any

    def note(self, number: int, _frame: object) -> None:
        if self.signal == number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.signal = number

    def obey(self, run: Run) -> None:
        """If a signal came, do now what it would have done at once."""
        if not self.signal:
            return
        resume = command("train", "--resume", run.path)
        log.info("saved at iteration %d; go on with `%s`", run.record.iteration, resume)
        raise KeyboardInterrupt if self.signal == signal.SIGINT else SystemExit(128 + self.signal)


@contextmanager
def deferred_signals() -> Iterator[Interruption]:
    interruption = Interruption()
    on_main_thread = threading.current_thread() is threading.main_thread()  # no other gets signals
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    handlers = {number: signal.signal(number, interruption.note) for number in numbers}
    try:
        yield interruption
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
