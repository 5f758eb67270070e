"""The copies of a run's weights that Darknet's users look for in their `backup` folder."""

import filecmp
import os
import tempfile
from pathlib import Path

from darkpy.errors import DarkpyError, log
from darkpy.files import free_path, write_atomically
from darkpy.runs.folder import LAST, Run


class Backup:
    def __init__(self, base: Path) -> None:
        folder = base.parent
        self.last, self.final = Path(f"{base}_last.weights"), Path(f"{base}_final.weights")
        self.written: set[Path] = set()
        try:  # now, and not hours later at the first checkpoint
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise DarkpyError(
                f"cannot write to {folder}: {error.strerror}\n"
                "help: change `backup` in the .data file"
            ) from None

    def update(self, run: Run) -> None:
        weights = (run.path / LAST).read_bytes()
        for path in (self.last, self.final) if run.record.finished else (self.last,):
            if path not in self.written and path.exists():
                kept = path.rename(free_path(path.parent, path.stem, path.suffix))
                log.info("the earlier %s is kept as %s", path, kept.name)
            with write_atomically(path) as file:
                file.write(weights)
            self.written.add(path)

    @classmethod
    def resumed(cls, run: Run) -> "Backup | None":
        """The backup that a run began with. A run that has moved may have to do without."""
        if not run.record.backup:
            return None
        base = Path(run.record.backup)
        if not os.access(base.parent, os.W_OK):
            log.warning("%s is gone or read-only, so it gets no copies", base.parent)
            return None
        backup, last = cls(base), run.path / LAST
        if backup.last.is_file() and last.is_file() and filecmp.cmp(backup.last, last, False):
            backup.written.add(backup.last)  # this run's own, so it need not be kept
        return backup
