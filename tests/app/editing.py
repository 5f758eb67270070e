"""Making the manual's changes to a copy of darkpy."""

import shutil
from pathlib import Path

import darkpy


def copy_darkpy():
    """Python now finds the copy first, if it is started in the working directory."""
    shutil.copytree(Path(darkpy.__file__).parent, "darkpy", ignore=shutil.ignore_patterns("mnist"))


def patched(path, diff):
    """Each added line goes below the line before it in the diff."""
    lines = path.read_text(encoding="utf-8").splitlines()
    at = 0
    for line in diff.splitlines():
        if line.startswith("+"):
            lines.insert(at := at + 1, line[1:])
        else:
            at = lines.index(line[1:], at)
    return "\n".join(lines)
