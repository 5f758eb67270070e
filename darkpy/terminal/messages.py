"""Notes, warnings and errors on standard error, and the guards of both standard streams.

A stream may be closed, as by `2>&-`, or lose its reader, as with `| head`.
"""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from darkpy.errors import DarkpyError, log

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


def fill_closed_descriptors() -> None:
    """Open the null device as each of descriptors 0, 1 and 2 that is closed.

    Otherwise the next file opened takes that number, and whatever is printed ends up in the file.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:  # it takes the lowest free number
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


class Forgiving:
    """A stream that drops the text that it cannot write, so that the work goes on."""

    def __init__(self, stream: TextIO | None) -> None:
        self.stream = stream  # Python gives None for a stream that was closed when it started
        self.error: OSError | None = None  # why writing failed, once it has

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def isatty(self) -> bool:
        return bool(self.attempt("isatty"))

    def write(self, text: str) -> int:
        self.attempt("write", text)
        return len(text)

    def flush(self) -> None:
        self.attempt("flush")

    def attempt(self, method: str, *arguments: str) -> Any:
        if self.stream is None or getattr(self.stream, "closed", False):
            return None
        try:
            return getattr(self.stream, method)(*arguments)
        except OSError as error:
            # The text stays in the stream's buffer, where Python would trip over it on exit.
            with suppress(OSError), open(os.devnull, "wb") as null:
                os.dup2(null.fileno(), self.stream.fileno())
            self.error = error
            return None


class Results(Forgiving):
    """Standard output. Once writing has failed, a command that has more to print ends there."""

    def write(self, text: str) -> int:
        if text and self.error:
            sys.exit(0)
        return super().write(text)

    def finish(self) -> None:
        """A reader that has left wanted no more. Any other failure has lost results."""
        self.flush()
        if self.error and not isinstance(self.error, BrokenPipeError):
            raise DarkpyError(f"cannot write the output: {self.error.strerror}")


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Put `Results` and `Forgiving` in the place of standard output and standard error."""
    fill_closed_descriptors()
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))
    results: Any = Results(sys.stdout)
    messages: Any = Forgiving(sys.stderr)
    for stream in (results, messages):
        if hasattr(stream, "reconfigure"):  # names may be in any script, or not be text at all
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    with redirect_stdout(results), redirect_stderr(messages):
        try:
            yield
        finally:
            results.finish()
