"""An export carries a digest of its own content, by which a later export knows it as untouched."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from darkpy.errors import DarkpyError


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
