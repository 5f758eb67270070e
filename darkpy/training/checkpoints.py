"""When a run is saved, and what is written then: state.zip, the files that follow, and backups.

Windows does not replace a file that another program has open. Every checkpoint writes all of the
files, so one that is left out catches up at the next. Only the last checkpoint waits for it.
"""

import logging
import math
import os
import tempfile
import time
from collections.abc import Callable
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
from darkpy.network import Diverged
from darkpy.network.weights import weights_bytes
from darkpy.shell import command

CHECKPOINT_SECONDS = 50  # with room for one more slow step within the minute
RETRY_SECONDS = 0.5
WAITING = logging.WARNING, "waiting to write %s; close the program that has it open"
CATCHING_UP = logging.INFO, "%s is open in another program; it catches up once closed"


class Checkpoints:
    def __init__(self, run: RunWriter, net: Model, members: dict[str, bytes]) -> None:
        self.run, self.net, self.members = run, net, members
        self.backup = Path(run.record.backup) if run.record.backup else None
        if self.backup and not os.access(self.backup.parent, os.W_OK):  # The run may have moved.
            log.warning("%s is gone or read-only, so it gets no copies", self.backup.parent)
            self.backup = None
        if self.backup:
            remove_leftovers(self.backup.parent)
        self._published_best: bytes | None = None  # what best.weights holds already
        self._published_cfg = False
        self._told: set[tuple[Path, bool]] = set()  # the open files that the user has been told of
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
            write_backup(self.backup, self.run, record.iteration, weights_bytes(self.net))

    def save(self, is_last: bool = False) -> None:
        run, started, state = self.run, perf_counter(), self.net.trainer.state()
        if name := first_not_finite(state):
            raise Diverged(
                f"training diverged by iteration {run.record.iteration}: "
                f"`{name}` is no longer finite\nhelp: lower `learning_rate`"
            )
        run.record.seconds = self.seconds
        write_state = partial(run.write_state, state, self.members)
        if self.attempt(write_state, is_last or run.record.finished or not run.has_state):
            self.publish()
        self._saved_at = perf_counter()
        self._saving_seconds = self._saved_at - started
        self._due_at = self._saved_at + CHECKPOINT_SECONDS

    def publish(self) -> None:
        """Write the files that follow from state.zip."""
        run, last, finished = self.run, weights_bytes(self.net), self.run.record.finished
        best, attempt = self.members.get(BEST, last), partial(self.attempt, wait=finished)
        self._published_cfg = self._published_cfg or attempt(run.write_cfg_and_labels)
        attempt(partial(run.write_weights, LAST, last))
        if run.record.iteration > 0 and best is not self._published_best:  # never random weights
            self._published_best = best if attempt(partial(run.write_weights, BEST, best)) else None
        # A spreadsheet may stay open for days, so nothing waits for the history.
        columns = [score.column for score in self.net.task.scores]
        if not self.attempt(partial(run.write_history, columns), wait=False) and finished:
            resume = command("train", "--resume", run.path)
            log.warning("%s is out of date; close it, and run `%s`", run.path / HISTORY, resume)
        copies = {"last": last, "best": self.members.get(BEST), "final": last if finished else None}
        for ending, weights in copies.items():
            if self.backup and weights and run.record.iteration > run.record.start_iteration:
                attempt(partial(write_backup, self.backup, run, ending, weights))

    def attempt(self, write: Callable[[], object], wait: bool) -> bool:
        """Whether `write` was done. With `wait`, it is tried until its files are free."""
        while True:
            try:
                write()
                return True
            except HeldOpen as error:
                if (error.path, wait) not in self._told:
                    self._told.add((error.path, wait))
                    log.log(*(WAITING if wait else CATCHING_UP), error.path)
                if not wait:
                    return False
                time.sleep(RETRY_SECONDS)
            except DarkpyError as error:  # as on a full disk
                if not self.run.has_state:
                    raise
                resume = command("train", "--resume", self.run.path)
                advice = f"the last whole checkpoint is kept; mend this, then run `{resume}`"
                raise DarkpyError(f"{error}\nhelp: {advice}") from None


def prepare_backup(folder: Path) -> None:
    """Refuse a folder that cannot be written now, and not hours later at the first checkpoint."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        help = "change `backup` in the .data file"
        raise DarkpyError(f"cannot write to {folder}: {error.strerror}\nhelp: {help}") from None


def write_backup(base: Path, run: Run, ending: object, weights: bytes) -> None:
    """A copy such as Darknet's users look for in their `backup` folder: BASE_last.weights.

    Files that this run did not write are first given a numbered name.
    """
    path = Path(f"{base}_{ending}.weights")
    job = f"backup of {run.path.resolve()}, begun at {run.record.began_at}"
    if ending == "final":  # A run that is extended keeps its earlier final weights.
        job += f", to end at {run.record.last_iteration}"
    ledger, files = Ledger(path.parent, job), run.description().files(path.name, weights)
    if not all(map(ledger.may_write, files)):
        names = numbered(path.parent, path.stem, path.suffix)
        kept = next(x for x in names if not (x.exists() or description_path(x).exists()))
        for old, new in (path, kept), (description_path(path), description_path(kept)):
            if old.exists():
                rename(old, new)
                log.info("the earlier %s is kept as %s", old, new.name)
    ledger.write(files)
