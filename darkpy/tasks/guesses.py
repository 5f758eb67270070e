"""Classes with their probabilities, for the tasks that answer with them."""

from collections.abc import Iterable
from numbers import Real
from typing import NamedTuple

import numpy as np

from darkpy.config.section import suggest
from darkpy.errors import DarkpyError, check_type

TINY = np.finfo(np.float32).tiny  # a probability that has underflowed to 0 still has a loss


class Guess(NamedTuple):
    label: str
    probability: float


def spell_guesses(guesses: Iterable[Guess]) -> str:
    return ", ".join(f"{label} {probability:.1%}" for label, probability in guesses)


def read_threshold(given: float | tuple[str, float], names: list[str]) -> tuple[int | None, float]:
    """The number of the class that a threshold names, if it names one, and the probability."""
    label, least = given if isinstance(given, tuple) and len(given) == 2 else (None, given)
    check_type("threshold", least, Real, "a number or (class, number)")
    if label is not None and str(label) not in names:  # a class that is a number may come as one
        raise DarkpyError(f"there is no class `{label}`\nhelp: {suggest(str(label), names)}")
    if not 0 <= least <= 1:
        raise DarkpyError(f"a threshold is a probability from 0 to 1, not {least}")
    return None if label is None else names.index(str(label)), least
