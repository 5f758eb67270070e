"""Command lines for a user to copy."""

import os
import shlex
import subprocess


def command(*arguments: object) -> str:
    """A darkpy command, quoted for this platform's shell."""
    words = ["darkpy", *map(str, arguments)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
