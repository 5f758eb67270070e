"""How slow work tells its caller how far it is."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # what, done, total


def silent(what: str, done: int, total: int) -> None:
    """Show no progress."""
