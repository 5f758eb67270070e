"""Notes, warnings and errors, on standard error."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from darkpy.errors import log
from darkpy.terminal.streams import Forgiving

# Characters that steer a terminal, or turn the direction of the text around them.
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """A name from the user's files, made safe to show on one line."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    lines = map(printable, message.split("\n"))
    print(*lines, sep="\n", file=Forgiving(sys.stderr), flush=True)


class Printer(logging.Handler):
    """Gives each warning once, although a command may read its data several times."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            say(f"note: {message}")
        elif message not in self.warned:
            self.warned.add(message)
            say(f"warning: {message}")


@contextmanager
def printed_log() -> Iterator[None]:
    """Print darkpy's notes and warnings, unless logging has been set up to go elsewhere."""
    if log.hasHandlers():
        yield
        return
    printer, level = Printer(), log.level
    log.addHandler(printer)
    log.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(printer)
        log.setLevel(level)
