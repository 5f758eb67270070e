"""The one answer to "did darkpy write this?", for the files that it leaves in users' folders.

A folder's ledger is a hidden file with a checksum for each such file, taken over its name, its
content and the job that wrote it. So a job replaces only its own files, and only while nobody has
changed them. Lines are only ever added, and before the file is written, so that neither a crash
nor a second process can make darkpy forget one.
"""

import hashlib
import os
from functools import cached_property
from pathlib import Path

from darkpy.errors import DarkpyError, log
from darkpy.files import make_folder, numbered, read_bytes, trying_to, write_file

LEDGER = ".darkpy-written"


class Ledger:
    """The files that one job, such as "export", has written in one folder."""

    def __init__(self, folder: Path, job: str) -> None:
        self.folder, self.job = folder, job

    def wrote(self, name: str) -> bool:
        path = self.folder / name
        if not self._entries or path.is_symlink() or not path.is_file():
            return False
        return self._entry(name, read_bytes(path)) in self._entries

    def may_write(self, name: str) -> bool:
        return not os.path.lexists(self.folder / name) or self.wrote(name)

    def check(self, *names: str, force: bool = False) -> None:
        """Refuse now, and not after the work, to replace a file that is not this job's."""
        for name in names:
            path = self.folder / name
            if path.exists() and not path.is_file():
                raise DarkpyError(f"{path} is not an ordinary file\nhelp: choose another name")
            if not (force or self.may_write(name)):
                raise DarkpyError(
                    f"{path} exists, and `{self.job}` did not write it, or it has been changed\n"
                    "help: move it, choose another name, or replace it with --force "
                    "(in Python, force=True)"
                )

    def spare_name(self, name: str, force: bool = False) -> str:
        """For a by-product: `name`, or a numbered one if someone else's file has that."""
        names = (path.name for path in numbered(self.folder, *os.path.splitext(name)))
        chosen = name if force else next(filter(self.may_write, names))
        if chosen != name:
            log.warning("%s is not darkpy's, so %s is written; --force replaces it", name, chosen)
        return chosen

    def write(self, files: dict[str, bytes], force: bool = False) -> list[Path]:
        """Write all of the files, or none if one of them may not be replaced."""
        self.check(*files, force=force)
        entries = [self._entry(name, content) for name, content in files.items()]
        make_folder(self.folder)
        with trying_to("write to", self.folder), (self.folder / LEDGER).open("ab") as ledger:
            ledger.write(b"".join(b"\n" + x for x in entries if x not in self._entries))
        self._entries.update(entries)
        for name, content in files.items():
            write_file(self.folder / name, content)
        return [self.folder / name for name in files]

    @cached_property
    def _entries(self) -> set[bytes]:
        path = self.folder / LEDGER
        return set(read_bytes(path).split()) if path.is_file() else set()

    def _entry(self, name: str, content: bytes) -> bytes:
        checksum = hashlib.sha256(os.fsencode(f"{self.job}\0{name}\0"))
        checksum.update(content)
        return checksum.hexdigest().encode()
