"""The copies of a run's weights that Darknet's users look for in their `backup` folder."""

import filecmp
import os
import tempfile
from pathlib import Path

from darkpy.errors import DarkpyError, log
from darkpy.files import numbered, read_bytes, remove_leftovers, rename
from darkpy.inference.model import Model
from darkpy.network.weights import weights_bytes
from darkpy.runs.description import (
    Description,
    check_room_beside,
    description_path,
    has_description,
    write_described,
)
from darkpy.runs.folder import BEST, LAST, Run


class Backup:
    def __init__(self, base: Path) -> None:
        folder = base.parent
        self.base = base
        self.last, self.final, self.best = map(self._path, ("last", "final", "best"))
        self.written_at: dict[Path, int] = {}  # a file with another time is not this run's copy
        try:  # now, and not hours later at the first checkpoint
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise DarkpyError(
                f"cannot write to {folder}: {error.strerror}\n"
                "help: change `backup` in the .data file"
            ) from None
        check_room_beside(self.last)
        check_room_beside(self.final)
        remove_leftovers(folder)

    def update(self, run: Run, best: bytes | None = None) -> None:
        """At each checkpoint. `best` is a detector's best weights, once it has been validated."""
        weights, description = read_bytes(run.path / LAST), run.description()
        for path in (self.last, self.final) if run.record.finished else (self.last,):
            self._write(path, weights, description)
        if best:
            self._write(self.best, best, description)

    def stepped(self, run: Run, net: Model) -> None:
        """As in Darknet, a detector's weights are also kept at round numbers of iterations."""
        every = 1000 if run.record.last_iteration < 10_000 else 10_000
        if net.config.net.head and run.record.iteration % every == 0:
            self._write(self._path(run.record.iteration), weights_bytes(net), run.description())

    def _path(self, ending: object) -> Path:
        return Path(f"{self.base}_{ending}.weights")

    def _write(self, path: Path, weights: bytes, description: Description) -> None:
        if path.exists() and path.stat().st_mtime_ns != self.written_at.get(path):
            set_aside(path)
        try:
            write_described(path, weights, description)
        finally:  # the weights are this run's even if their description could not be written
            if path.exists():
                self.written_at[path] = path.stat().st_mtime_ns

    @classmethod
    def resumed(cls, run: Run) -> "Backup | None":
        """The backup that a run began with. A run that has moved may have to do without."""
        if not run.record.backup:
            return None
        base = Path(run.record.backup)
        if not os.access(base.parent, os.W_OK):
            log.warning("%s is gone or read-only, so it gets no copies", base.parent)
            return None
        backup = cls(base)
        for copy, own in (backup.last, run.path / LAST), (backup.best, run.path / BEST):
            if copy.is_file() and own.is_file() and filecmp.cmp(copy, own, False):
                backup.written_at[copy] = copy.stat().st_mtime_ns  # it need not be kept
        return backup


def set_aside(weights: Path) -> None:
    """Give earlier weights a numbered name, and their description with them."""
    names = numbered(weights.parent, weights.stem, weights.suffix)
    kept = next(path for path in names if not (path.exists() or description_path(path).exists()))
    rename(weights, kept)
    if has_description(weights):
        rename(description_path(weights), description_path(kept))
    log.info("the earlier %s is kept as %s", weights, kept.name)
