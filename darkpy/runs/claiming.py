"""Taking a run folder for one process alone. The lock ends with the process, however it dies."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from darkpy.errors import DarkpyError
from darkpy.files import numbered, remove_leftovers
from darkpy.runs.finding import HOME
from darkpy.runs.folder import FILES, Run


class Taken(DarkpyError):
    """The folder belongs to another run."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    path = folder / ".lock"
    if path.is_file() and path.stat().st_size:  # locking would empty it
        raise Taken(f"{path} is not darkpy's\nhelp: move it, or choose another folder")
    lock = FileLock(path, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise Taken(f"another process is training in {folder}") from None
    except OSError as error:
        raise DarkpyError(f"cannot write to {folder}: {error.strerror}") from None
    try:
        remove_leftovers(folder)
        yield
    finally:
        lock.release()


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
