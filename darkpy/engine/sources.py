"""The source files that kernels are compiled from, as they were when this process imported them.

Files may change under a running process, as in a `git pull`. Its code is then no longer the code on
the disk, and nothing that it compiles may go into the cache under the new files' name.
"""

import hashlib
from pathlib import Path
from typing import Any


class Sources:
    def __init__(self, files: list[Path]) -> None:
        self.files = sorted(files)
        self._stamps = self._read_stamps()
        self.digest = hashlib.sha256(b"\0".join(map(Path.read_bytes, self.files))).hexdigest()

    def are_unchanged(self) -> bool:
        try:
            return self._read_stamps() == self._stamps
        except OSError:
            return False

    def _read_stamps(self) -> list[tuple[int, int]]:
        return [(stat.st_ctime_ns, stat.st_mtime_ns) for stat in map(Path.stat, self.files)]


_HERE = Path(__file__).parent
ENGINE = Sources([*_HERE.glob("kernels/**/*.py"), *_HERE.glob("runtime/*.py")])
_others: dict[Path, Sources] = {}


def beside(function: Any) -> Sources:
    """The Python files in the folder of a function that is being imported."""
    file = Path(function.__code__.co_filename)
    if file.is_relative_to(_HERE):
        return ENGINE
    if file.parent not in _others or not _others[file.parent].are_unchanged():
        _others[file.parent] = Sources(list(file.parent.glob("*.py")))
    return _others[file.parent]
