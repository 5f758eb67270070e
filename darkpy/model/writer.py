"""Writing a run folder, which one process alone may do. Its lock ends when it does.

Some network file systems have no locks. There the process holds a lease instead: a file that it
renews every few seconds, and that another may take over once it has stopped doing so.
"""

import csv
import io
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import SoftFileLease, Timeout, lock_descriptor, unlock_descriptor

from darkpy import files
from darkpy.config import Config
from darkpy.errors import DarkpyError, log
from darkpy.model.run import FILES, HISTORY, HOME, LABELS, MODEL_CFG, RECORD, STATE, Record, Run
from darkpy.tasks.evaluation import Epoch

LEASE_SECONDS = 30.0


class RunWriter(Run):
    """A run whose folder this process has locked."""

    def begin(self, record: Record, config: Config) -> None:
        """Take a new or amended record, with its cfg as parsed."""
        self.record, self._config = record, config

    def write_state(self, network: Mapping[str, np.ndarray], others: Mapping[str, bytes]) -> None:
        self.record.saved_at = time.time()
        with files.write_atomically(self.path / STATE) as file, zipfile.ZipFile(file, "w") as state:
            state.writestr(RECORD, self.record.to_json())
            for name, content in others.items():
                state.writestr(name, content)
            for name, array in network.items():
                with state.open(f"network/{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)

    def write_weights(self, name: str, weights: bytes) -> None:
        for file, content in self.description().files(name, weights).items():
            self.write(file, content)

    def write_cfg_and_labels(self) -> None:
        self.write(MODEL_CFG, self.record.model_cfg)
        if not (self.path / LABELS).exists():  # from then on it is the user's, to rename classes in
            self.write(
                LABELS, "".join(f"{label}\n" for label in self.record.trained_on.plan.classes)
            )

    def keep_edited_cfg(self) -> None:
        """Before model.cfg is written again, give a user's version of it another name."""
        path = self.path / MODEL_CFG
        if path.is_file() and path.read_bytes() != files.encode(self.record.model_cfg):
            kept = files.free_path(self.path, path.stem, path.suffix)
            self.write(kept.name, path.read_bytes())
            log.warning("editing %s does not change the run; yours is kept as %s", path, kept.name)

    def write_history(self, scores: Iterable[str]) -> None:
        self.write_table(HISTORY, Epoch.columns(scores), (vars(x).values() for x in self.history))

    def write_table(self, name: str, columns: Iterable[str], rows: Iterable[Iterable]) -> None:
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        table.writerow(columns)
        for row in rows:
            table.writerow(f"{x:.6g}" if isinstance(x, float) else x for x in row)
        self.write(name, text.getvalue())

    def write(self, name: str, content: str | bytes) -> None:
        files.write_file(self.path / name, content)


class Taken(DarkpyError):
    """The folder belongs to another run."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    path = folder / ".lock"
    if path.is_file() and path.stat().st_size:
        raise Taken(f"{path} is not darkpy's\nhelp: move it, or choose another folder")
    with ExitStack() as held:
        with files.trying_to("write to", folder):
            folder.mkdir(parents=True, exist_ok=True)
            file = held.enter_context(path.open("a+b"))
            try:
                if is_mine := lock_descriptor(file.fileno(), blocking=False):
                    held.callback(unlock_descriptor, file.fileno())  # a fork may keep it open
            except OSError:  # Lustre gives ENOSYS, NFS gives ENOLCK, and others have their own
                path = folder / ".darkpy-lease"
                is_mine = take_lease(path, held)
        if not is_mine:
            raise Taken(f"another process is training in {folder}, and holds {path.name} there")
        files.remove_leftovers(folder)
        yield


def take_lease(path: Path, held: ExitStack) -> bool:
    def lost(_: object) -> None:
        log.warning("%s was lost, so another process may now train in its folder too", path)

    lease = SoftFileLease(path, lease_duration=LEASE_SECONDS, on_compromise=lost)
    for seconds in (0, 1.5 * LEASE_SECONDS):
        if seconds:
            log.info("waiting up to %d s to see whether a live process holds %s", seconds, path)
        with suppress(Timeout):
            held.enter_context(lease.acquire(timeout=seconds))
            return True
    return False


def check_free(folder: Path) -> None:
    if folder.is_file():
        raise Taken(f"{folder} is a file, and a run needs a folder")
    for name in FILES:
        if (folder / name).exists():
            raise Taken(
                f"{folder} already holds {name}, and a run is never overwritten\n"
                "help: choose another --out, or continue that run with --resume"
            )


@contextmanager
def new_run(name: str, out: Path | None) -> Iterator[RunWriter]:
    """Lock `out`, or else the first free one of weights/NAME, weights/NAME-2, ..."""
    with ExitStack() as stack:
        for folder in [out] if out else files.numbered(HOME, name):
            try:
                check_free(folder)
                stack.enter_context(locked(folder))
                check_free(folder)  # a run may have come and gone since the first look
                break
            except Taken:
                stack.close()
                if out:
                    raise
        yield RunWriter(folder)


@contextmanager
def reopened_run(folder: Path) -> Iterator[RunWriter]:
    """Its record is read under the lock, and so is as its last owner left it."""
    with locked(folder):
        yield RunWriter(folder)
