"""Command lines for a user to copy."""

import os
import shlex
import subprocess
from collections.abc import Callable

layer_files: list[str] = []  # of this command's --layers, which the next will need as well


def command(*arguments: object, spell_path: Callable[[str], str] = str) -> str:
    """A darkpy command, quoted for this platform's shell."""
    words = ["darkpy", *map(str, arguments)]
    words += [word for file in layer_files for word in ("--layers", spell_path(file))]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
