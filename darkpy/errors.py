"""The one exception for faults in a user's input, and the logger for remarks about it."""

import logging
import os
from typing import Any

log = logging.getLogger("darkpy")


class DarkpyError(Exception):
    """A fault in the user's files or arguments. The message is what the command prints."""


def check_type(name: str, value: object, allowed: Any, expected: str) -> None:
    if not isinstance(value, allowed):
        raise DarkpyError(f"`{name}` must be {expected}, not {type(value).__name__}")


def check_paths(**arguments: object) -> None:
    """For arguments that may also be left out."""
    for name, value in arguments.items():
        check_type(name, value, str | os.PathLike | None, "a path")
