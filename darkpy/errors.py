"""What darkpy tells its user: a fault in the input, remarks and progress; and their wording."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

log = logging.getLogger("darkpy")
Progress = Callable[[str, int, int], None]  # how slow work says how far it is: what, done, total


class DarkpyError(Exception):
    """A fault in the user's files or arguments. The message is what the command prints."""


def silent(what: str, done: int, total: int) -> None:
    """Show no progress."""


def check_type(name: str, value: object, allowed: Any, expected: str) -> None:
    if not isinstance(value, allowed):
        raise DarkpyError(f"`{name}` must be {expected}, not {type(value).__name__}")


def check_paths(**arguments: object) -> None:
    """For arguments that may also be left out."""
    for name, value in arguments.items():
        check_type(name, value, str | os.PathLike | None, "a path")


def counted(count: int, noun: str) -> str:
    """A number with its noun, which is given in the singular: `1 class`, `1,200 boxes`."""
    if count != 1:
        ends_in_y = noun.endswith("y") and noun[-2:-1] not in "aeou"
        hisses = noun.endswith(("s", "x", "tch"))
        noun = f"{noun[:-1]}ies" if ends_in_y else f"{noun}es" if hisses else f"{noun}s"
    return f"{count:,} {noun}"


def listed(lines: Sequence[str], limit: int | None = 10) -> str:
    """The first few of `lines`, indented, to follow the colon in a message."""
    shown = list(lines[:limit])
    if len(shown) < len(lines):
        shown.append(f"and {len(lines) - len(shown):,} more")
    return "".join(f"\n  {line}" for line in shown)
