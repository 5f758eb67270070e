"""darkpy replaces only files that are just as it wrote them, and knows those by a digest.

An export carries its own. Formats that have no room for one get a line in their folder's ledger.
"""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from darkpy.errors import DarkpyError, log
from darkpy.files import numbered, write_atomically

LEDGER = ".darkpy-written"  # a JSON object of names and digests


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def check_replaceable(path: Path, is_untouched_export: Callable[[bytes], bool]) -> None:
    """Raise unless there is nothing at `path`, or a file that is just as darkpy exported it."""
    if not os.path.lexists(path):
        return
    if path.is_symlink() or not path.is_file() or not is_untouched_export(path.read_bytes()):
        raise DarkpyError(
            f"{path} exists, and is not an earlier export, or has been changed since\n"
            "help: choose another name, or replace it with --force"
        )


def write_outputs(contents: dict[Path, bytes]) -> None:
    """Write files of one folder, and enter them in its ledger."""
    folder = next(iter(contents)).parent
    digests = _read_ledger(folder)
    for path, content in contents.items():
        with write_atomically(path) as file:
            file.write(content)
        digests[path.name] = digest(content)
    with write_atomically(folder / LEDGER) as file:
        file.write(json.dumps(digests, indent=0).encode())


def check_output(path: Path, force: bool) -> None:
    """Raise now, and not after the work, if `write_outputs` may not or cannot write `path`."""
    if not path.parent.is_dir():
        raise DarkpyError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise DarkpyError(f"{path} is not an ordinary file\nhelp: choose another name")
    if not (force or _is_free_or_own(path)):
        raise DarkpyError(
            f"{path} exists, and darkpy did not write it, or it has been changed since\n"
            "help: move it, or replace it with --force"
        )


def own_path(path: Path, force: bool) -> Path:
    """For a by-product: `path`, or a numbered name if someone else's file is there."""
    names = numbered(path.parent, path.stem, path.suffix)
    chosen = path if force else next(filter(_is_free_or_own, names))
    if chosen != path:
        log.warning("%s is not darkpy's, so %s is written; --force replaces it", path, chosen)
    return chosen


def _is_free_or_own(path: Path) -> bool:
    if not path.is_file() or path.is_symlink():
        return not os.path.lexists(path)
    return _read_ledger(path.parent).get(path.name) == digest(path.read_bytes())


def _read_ledger(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / LEDGER).read_bytes()))
    except (OSError, ValueError, TypeError):  # then no file here is known to be darkpy's
        return {}
