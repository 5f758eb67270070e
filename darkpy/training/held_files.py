"""Writing a run's files while other programs have some of them open, which Windows forbids.

Every checkpoint writes all of the files, so one that is left out catches up at the next.
"""

import time
from collections.abc import Callable
from pathlib import Path

from darkpy.errors import log
from darkpy.files import HeldOpen

RETRY_SECONDS = 0.5


class HeldFiles:
    def __init__(self) -> None:
        self._mentioned: set[Path] = set()

    def attempt(self, write: Callable[[], object], wait: bool) -> bool:
        """Whether `write` was done. With `wait`, it is tried until its files are free."""
        if wait:
            once_free(write)
            return True
        try:
            write()
        except HeldOpen as error:
            if error.path not in self._mentioned:
                self._mentioned.add(error.path)
                log.info("%s is open in another program; it catches up once closed", error.path)
            return False
        return True


def once_free(write: Callable[[], object]) -> None:
    awaited = None
    while True:
        try:
            write()
            return
        except HeldOpen as error:
            if error.path != awaited:
                awaited = error.path
                log.warning("waiting to write %s; close the program that has it open", awaited)
        time.sleep(RETRY_SECONDS)
