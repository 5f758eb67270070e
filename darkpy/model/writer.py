"""Taking a run folder for one process alone. The lock ends with the process, however it dies.

Some network file systems have no locks. There the process holds a lease instead: a file that it
renews every few seconds, and that another may take over once it has stopped doing so.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLease, Timeout, lock_descriptor, unlock_descriptor

from darkpy.errors import DarkpyError, log
from darkpy.files import numbered, remove_leftovers
from darkpy.model.run import FILES, HOME, Run

LEASE_SECONDS = 30.0


class Taken(DarkpyError):
    """The folder belongs to another run."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    path = folder / ".lock"
    if path.is_file() and path.stat().st_size:
        raise Taken(f"{path} is not darkpy's\nhelp: move it, or choose another folder")
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            file = held.enter_context(path.open("a+b"))
            try:
                if is_mine := lock_descriptor(file.fileno(), blocking=False):
                    held.callback(unlock_descriptor, file.fileno())  # a fork may keep it open
            except OSError:  # Lustre gives ENOSYS, NFS gives ENOLCK, and others have their own
                path = folder / ".darkpy-lease"
                is_mine = take_lease(path, held)
        except OSError as error:
            raise DarkpyError(f"cannot write to {folder}: {error.strerror}") from None
        if not is_mine:
            raise Taken(f"another process is training in {folder}, and holds {path.name} there")
        remove_leftovers(folder)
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
def new_run(name: str, out: Path | None) -> Iterator[Run]:
    """Lock `out`, or else the first free one of weights/NAME, weights/NAME-2, ..."""
    with ExitStack() as stack:
        for folder in [out] if out else numbered(HOME, name):
            try:
                check_free(folder)
                stack.enter_context(locked(folder))
                check_free(folder)  # a run may have come and gone since the first look
                break
            except Taken:
                stack.close()
                if out:
                    raise
        yield Run(folder)
