"""Reading users' text files, and writing files so that a crash never leaves half of one."""

import errno
import itertools
import os
import re
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from darkpy.errors import DarkpyError

if sys.platform != "win32":
    import fcntl

TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
PAUSES = (0.01, 0.03, 0.06)  # seconds between tries to rename, which outlast a brief reader


class HeldOpen(DarkpyError):
    """Windows does not replace a file that another program has open, and may not even read it."""

    def __init__(self, verb: str, path: Path, error: OSError) -> None:
        help = "if another program has it open, close that"
        super().__init__(f"cannot {verb} {path}: {error.strerror}\nhelp: {help}")
        self.path = path

    def __reduce__(self) -> tuple[type, tuple]:
        return DarkpyError, self.args  # as it is sent to another process


@contextmanager
def trying_to(verb: str, path: Path) -> Iterator[None]:
    """Word the system's refusal as `cannot VERB PATH: reason`."""
    try:
        yield
    except OSError as error:
        is_denied = sys.platform == "win32" and isinstance(error, PermissionError)
        if is_denied and verb == "read" and path.is_file():
            raise HeldOpen(verb, path, error) from None
        raise DarkpyError(f"cannot {verb} {path}: {error.strerror}") from None


def read_bytes(path: Path) -> bytes:
    with trying_to("read", path):
        return path.read_bytes()


def read_text(path: Path, limit: int | None = None) -> str:
    """The text of a UTF-8 file, without a byte-order mark and with plain newlines."""
    with trying_to("read", path), suppress(UnicodeDecodeError):
        if limit and (size := path.stat().st_size) > limit:
            raise DarkpyError(f"{path} has {size:,} bytes; the limit for such a file is {limit:,}")
        return path.read_text(encoding="utf-8-sig")
    raise DarkpyError(f"{path} is not UTF-8 text\nhelp: save it as UTF-8")


def read_names(path: Path) -> list[str]:
    """A file with a class's name on each line."""
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]


def make_folder(folder: Path) -> None:
    with trying_to("make the folder", folder):
        folder.mkdir(parents=True, exist_ok=True)


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # File names need not be Unicode.


def write_file(path: Path, content: str | bytes) -> None:
    with write_atomically(path) as file:
        file.write(encode(content) if isinstance(content, str) else content)


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once all of it is on the disk."""
    with trying_to("write", path):
        file = open_temporary(path.parent)
        partial = Path(file.name)
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
                if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
                    with suppress(OSError):  # not every file system can do it
                        fcntl.fcntl(file, fcntl.F_FULLFSYNC)
                if sys.platform == "win32":  # which cannot rename an open file
                    file.close()
                rename(partial, path)
            sync_folder(path.parent)
        finally:
            with suppress(OSError):  # it has been renamed, or else is left for `remove_leftovers`
                partial.unlink()


def rename(old: Path, new: Path) -> None:
    """Replace `new`. Windows' drives keep their rule about open files under Linux too."""
    is_moved = not TEMPORARY_NAME.fullmatch(old.name)
    for pause in (*PAUSES, None):
        try:
            old.replace(new)
            return
        except OSError as error:
            is_fixed = new.is_dir() or (new.exists() and not os.access(new, os.W_OK))
            if is_fixed or error.errno not in (errno.EACCES, errno.EBUSY):
                raise
            if pause is None:
                raise HeldOpen("write", old if is_moved else new, error) from None
            time.sleep(pause)


def open_temporary(folder: Path) -> BinaryIO:
    """A new file that `remove_leftovers` spares for as long as it is open."""
    while True:
        file = (folder / f".{uuid.uuid4().hex}.partial").open("xb")
        if sys.platform != "win32":  # where an open file cannot be deleted anyway
            with suppress(OSError):  # on a drive without locks, no leftover is ever removed
                fcntl.flock(file, fcntl.LOCK_EX)
        if os.path.exists(file.name):  # else it was taken for a leftover before it was locked
            return file
        file.close()


def remove_leftovers(folder: Path) -> None:
    """Delete the temporary files that `write_atomically` left in `folder` when it was killed.

    A writer's lock ends with its process, so a file that can be locked has no writer.
    """
    for path in folder.glob(".*.partial"):
        if TEMPORARY_NAME.fullmatch(path.name) and path.is_file() and not path.is_symlink():
            with suppress(OSError):  # it is still being written, is gone, or is another user's
                if sys.platform == "win32":
                    path.unlink()
                else:
                    with path.open("r+b") as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        path.unlink()


def sync_folder(folder: Path) -> None:
    """A new name is safe from a power cut only once its folder is on the disk too."""
    with suppress(OSError):  # Windows and some network drives have no such call
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def numbered(folder: Path, name: str, suffix: str = "") -> Iterator[Path]:
    """Paths to try until one is free: a.png, a-2.png, a-3.png, and so on."""
    yield folder / f"{name}{suffix}"
    for number in itertools.count(2):
        yield folder / f"{name}-{number}{suffix}"


def free_path(folder: Path, name: str, suffix: str) -> Path:
    return next(free_paths(folder, name, suffix))


def free_paths(folder: Path, name: str, suffix: str) -> Iterator[Path]:
    """The numbered paths at which there is nothing, not even a broken link."""
    return (path for path in numbered(folder, name, suffix) if not os.path.lexists(path))
