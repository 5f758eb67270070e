"""When a run is saved, and what is written then."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter

from darkpy.errors import DarkpyError, log
from darkpy.inference.model import Model
from darkpy.network import Diverged
from darkpy.network.checkpoint import state_of
from darkpy.network.weights import weights_bytes
from darkpy.runs.description import write_described
from darkpy.runs.folder import BEST, HISTORY, LAST, Run, first_not_finite
from darkpy.shell import command
from darkpy.training.backup import Backup
from darkpy.training.best_epoch import BestEpoch
from darkpy.training.held_files import HeldFiles

CHECKPOINT_SECONDS = 50  # with room for one more slow step within the minute


class Checkpoints:
    def __init__(self, run: Run, net: Model, best: BestEpoch, members: dict[str, bytes]) -> None:
        self.run, self.net, self.best = run, net, best
        self.members = members  # of state.zip, beside those of the net and the best epoch
        self.backup: Backup | None = None
        self._held = HeldFiles()
        self._published_best: bytes | None = None  # what best.weights holds already
        self._published_cfg = False
        self._saved_at = -math.inf
        self._saving_seconds = 0.0
        self._due_at = 0.0

    @property
    def due(self) -> bool:
        return perf_counter() >= self._due_at

    def ask_for_one(self) -> None:
        """At once; or, if saving would take over a fifth of the time, within a second."""
        self._due_at = min(self._due_at, self._saved_at + min(4 * self._saving_seconds, 1.0))

    def save(self, is_last: bool = False) -> None:
        """Only the last checkpoint, which no later one makes up for, waits for files held open."""
        run, is_last = self.run, is_last or self.run.record.finished
        started, state = perf_counter(), state_of(self.net)
        if name := first_not_finite(state):
            raise Diverged(
                f"training diverged by iteration {self.run.record.iteration}: "
                f"`{name}` is no longer finite\nhelp: lower `learning_rate`"
            )
        with advice_to_resume(run):
            write_state = partial(run.write_state, state, self.best.stored() | self.members)
            if self._held.attempt(write_state, wait=is_last or not run.has_state):
                self.publish()
                if self.backup:
                    best = self.best.weights if self.net.config.net.head else None
                    self._held.attempt(partial(self.backup.update, run, best), run.record.finished)
        self._saved_at = perf_counter()
        self._saving_seconds = self._saved_at - started
        self._due_at = self._saved_at + CHECKPOINT_SECONDS

    def publish(self) -> None:
        """Write the files that follow from state.zip."""
        run, last = self.run, weights_bytes(self.net)
        best, attempt = self.best.weights or last, self._held.attempt

        def write_weights(name: str, weights: bytes) -> bool:
            return attempt(
                lambda: write_described(run.path / name, weights, run.description()),
                wait=run.record.finished,
            )

        if not self._published_cfg:
            self._published_cfg = attempt(run.write_cfg_and_labels, wait=run.record.finished)
        write_weights(LAST, last)
        if run.record.iteration > 0 and best is not self._published_best:  # never random weights
            self._published_best = best if write_weights(BEST, best) else None
        # A spreadsheet may stay open for days, so nothing waits for the history.
        columns = [score.column for score in self.net.task.scores]
        if not attempt(partial(run.write_history, columns), wait=False) and run.record.finished:
            resume = command("train", "--resume", run.path)
            log.warning("%s is out of date; close it, and run `%s`", run.path / HISTORY, resume)


@contextmanager
def advice_to_resume(run: Run) -> Iterator[None]:
    """When a write fails, as on a full disk, say that the run is not lost."""
    try:
        yield
    except DarkpyError as error:
        if not run.has_state:
            raise
        resume = command("train", "--resume", run.path)
        advice = f"the last whole checkpoint is kept; mend this, then run `{resume}`"
        raise DarkpyError(f"{error}\nhelp: {advice}") from None
