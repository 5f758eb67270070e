"""When a run is saved, and what is written then: state.zip, the files that follow, and backups.

Windows does not replace a file that another program has open. Every checkpoint writes all of the
files, so one that is left out catches up at the next. Only the last checkpoint waits for it.
"""

import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter

from darkpy.errors import DarkpyError, log
from darkpy.files import HeldOpen, numbered, remove_leftovers, rename
from darkpy.ledger import Ledger
from darkpy.model.description import description_path
from darkpy.model.model import Model
from darkpy.model.run import BEST, HISTORY, LAST, Run, first_not_finite
from darkpy.model.writer import RunWriter
from darkpy.network import Diverged, state_of
from darkpy.network.weights import weights_bytes
from darkpy.shell import command

CHECKPOINT_SECONDS = 50  # with room for one more slow step within the minute
RETRY_SECONDS = 0.5


class Checkpoints:
    def __init__(
        self, run: RunWriter, net: Model, members: dict[str, bytes], backup: "Backup | None"
    ) -> None:
        self.run, self.net, self.backup = run, net, backup
        self.members = members  # of state.zip, beside the record and the net
        self._published_best: bytes | None = None  # what best.weights holds already
        self._published_cfg = False
        self._held: set[Path] = set()  # the user has been told of these
        self._began = perf_counter() - run.record.seconds
        self._saved_at, self._saving_seconds, self._due_at = -math.inf, 0.0, 0.0

    @property
    def seconds(self) -> float:
        """How long the run has been training, over all its sessions."""
        return perf_counter() - self._began

    @property
    def due(self) -> bool:
        return self.run.record.finished or perf_counter() >= self._due_at

    def ask_for_one(self) -> None:
        """At once; or, if saving would take over a fifth of the time, within a second."""
        self._due_at = min(self._due_at, self._saved_at + min(4 * self._saving_seconds, 1.0))

    def stepped(self) -> None:
        """As in Darknet, the backup also gets the weights at round numbers of iterations."""
        record = self.run.record
        every = 1000 if record.last_iteration < 10_000 else 10_000
        if self.backup and record.iteration % every == 0:
            self.backup.write(self.run, record.iteration, weights_bytes(self.net))

    def save(self, is_last: bool = False) -> None:
        run, started, state = self.run, perf_counter(), state_of(self.net)
        if name := first_not_finite(state):
            raise Diverged(
                f"training diverged by iteration {run.record.iteration}: "
                f"`{name}` is no longer finite\nhelp: lower `learning_rate`"
            )
        run.record.seconds = self.seconds
        with advice_to_resume(run):
            write_state = partial(run.write_state, state, self.members)
            if self._attempt(write_state, is_last or run.record.finished or not run.has_state):
                self.publish()
        self._saved_at = perf_counter()
        self._saving_seconds = self._saved_at - started
        self._due_at = self._saved_at + CHECKPOINT_SECONDS

    def publish(self) -> None:
        """Write the files that follow from state.zip."""
        run, last, finished = self.run, weights_bytes(self.net), self.run.record.finished
        best, attempt = self.members.get(BEST, last), partial(self._attempt, wait=finished)
        self._published_cfg = self._published_cfg or attempt(run.write_cfg_and_labels)
        attempt(partial(run.write_weights, LAST, last))
        if run.record.iteration > 0 and best is not self._published_best:  # never random weights
            self._published_best = best if attempt(partial(run.write_weights, BEST, best)) else None
        # A spreadsheet may stay open for days, so nothing waits for the history.
        columns = [score.column for score in self.net.task.scores]
        if not self._attempt(partial(run.write_history, columns), wait=False) and finished:
            resume = command("train", "--resume", run.path)
            log.warning("%s is out of date; close it, and run `%s`", run.path / HISTORY, resume)
        copies = {"last": last, "best": self.members.get(BEST), "final": last if finished else None}
        for ending, weights in copies.items():
            if self.backup and weights and run.record.iteration > run.record.start_iteration:
                attempt(partial(self.backup.write, run, ending, weights))

    def _attempt(self, write: Callable[[], object], wait: bool) -> bool:
        """Whether `write` was done. With `wait`, it is tried until its files are free."""
        try:
            once_free(write) if wait else write()
        except HeldOpen as error:
            if error.path not in self._held:
                self._held.add(error.path)
                log.info("%s is open in another program; it catches up once closed", error.path)
            return False
        return True


def once_free(write: Callable[[], object]) -> None:
    awaited = None
    while True:
        try:
            write()
            return
        except HeldOpen as error:
            if error.path != awaited:
                awaited = error.path
                log.warning("waiting to write %s; close the program that has it open", awaited)
        time.sleep(RETRY_SECONDS)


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


class Backup:
    """The copies that Darknet's users look for in their `backup` folder: BASE_last.weights, ..."""

    def __init__(self, base: Path) -> None:
        self.base, self.folder = base, base.parent
        try:  # now, and not hours later at the first checkpoint
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise DarkpyError(
                f"cannot write to {self.folder}: {error.strerror}\n"
                "help: change `backup` in the .data file"
            ) from None
        remove_leftovers(self.folder)

    @classmethod
    def resumed(cls, run: Run) -> "Backup | None":
        """The backup that a run began with. A run that has moved may have to do without."""
        base = Path(run.record.backup) if run.record.backup else None
        if base and not os.access(base.parent, os.W_OK):
            log.warning("%s is gone or read-only, so it gets no copies", base.parent)
            return None
        return cls(base) if base else None

    def write(self, run: Run, ending: object, weights: bytes) -> None:
        """Files that this run did not write are first given a numbered name."""
        path = Path(f"{self.base}_{ending}.weights")
        job = f"backup of {run.path.resolve()}, begun at {run.record.began_at}"
        if ending == "final":  # A run that is extended keeps its earlier final weights.
            job += f", to end at {run.record.last_iteration}"
        ledger = Ledger(self.folder, job)
        files = run.description().files(path.name, weights)
        if not all(map(ledger.may_write, files)):
            names = numbered(self.folder, path.stem, path.suffix)
            kept = next(x for x in names if not (x.exists() or description_path(x).exists()))
            for old, new in (path, kept), (description_path(path), description_path(kept)):
                if old.exists():
                    rename(old, new)
                    log.info("the earlier %s is kept as %s", old, new.name)
        ledger.write(files)
