"""Yes-or-no answers: counting them, choosing the threshold that gives them, and reading one."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from darkpy.config.section import suggest
from darkpy.errors import DarkpyError, check_type
from darkpy.tasks.evaluation import AT_THRESHOLD, Score

# P for all classes, (class, P), a dict of those in which None stands for all, or a list of any.
Threshold = float | tuple[str, float] | Mapping[Any, float] | list[Any] | None

THRESHOLDS = np.arange(5, 100, 5) / 100  # among which one is chosen
FIFTHS = 5
DISPUTED = 10  # the odds against a label that make it a suspect
NOT_FLATTERED = "No image is judged by a threshold that it helped to choose."


class Counts(NamedTuple):
    """Each field has an entry for each class."""

    hits: np.ndarray
    false: np.ndarray
    missed: np.ndarray

    @classmethod
    def of(cls, called: np.ndarray, true: np.ndarray) -> "Counts":
        """From two arrays of (images, classes) booleans."""
        return cls(*(x.sum(axis=0) for x in (called & true, called & ~true, ~called & true)))

    def total(self) -> "Counts":
        """Of all classes together."""
        return Counts(*(x.sum() for x in self))

    @property
    def truths(self) -> np.ndarray:
        return self.hits + self.missed

    @property
    def precision(self) -> np.ndarray:
        return self.hits / np.maximum(self.hits + self.false, 1)

    @property
    def recall(self) -> np.ndarray:
        return self.hits / np.maximum(self.truths, 1)

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.hits / np.maximum(2 * self.hits + self.false + self.missed, 1)

    def columns(self) -> dict[Score, Any]:
        return {score: getattr(self, score.key).tolist() for score in AT_THRESHOLD}

    def disputes(self, odds: np.ndarray, classes: Any) -> np.ndarray:
        """Which labels of these classes are suspects, given the net's odds against each.

        A net that misses most of a class, as it may a rare one, says nothing about its labels.
        """
        return (odds >= DISPUTED) & (self.recall[classes] > 0.5)


def best_threshold(f1: Sequence[float] | np.ndarray) -> float | None:
    """Of THRESHOLDS, the one with the highest F1; and of equals the middle one."""
    best = THRESHOLDS[f1 == np.max(f1)]
    return float(best[len(best) // 2]) if np.max(f1) > 0 else None


def by_other_fifths(choose: Callable[[np.ndarray], Any], images: int) -> np.ndarray:
    """For each image, what `choose` finds for a mask of the four fifths that it is not in.

    A threshold flatters the images that it was chosen on, so those are judged by these instead.
    """
    fifths = np.arange(images) % FIFTHS
    return np.array([choose(fifths != fifth) for fifth in range(FIFTHS)])[fifths]


def read_thresholds(given: Threshold, names: list[str], own: Any, bare: Any = ...) -> np.ndarray:
    """(classes,): each one's given threshold, or else the bare one, or else the model's own.

    `bare` indexes the classes that a threshold without a name is for.
    """
    found: dict[Any, float] = {}
    for label, least in pairs_of(given):
        check_type("threshold", least, Real, "a number, or a dict such as {'cat': 0.3}")
        if label is not None and str(label) not in names:  # A class that is a number may be one.
            raise DarkpyError(f"there is no class `{label}`\nhelp: {suggest(str(label), names)}")
        if not 0 <= least <= 1:
            raise DarkpyError(f"a threshold is a probability from 0 to 1, not {least}")
        earlier = found.setdefault(None if label is None else names.index(str(label)), least)
        if earlier != least:
            whom = "all classes" if label is None else f"`{label}`"
            message = f"there are two thresholds for {whom}: {earlier} and {least}"
            raise DarkpyError(f"{message}\nhelp: give one of them")
    thresholds = np.full(len(names), own, np.float64)
    if None in found:
        thresholds[bare] = found.pop(None)
    for number, least in found.items():
        thresholds[number] = least
    return thresholds


def pairs_of(given: Threshold) -> list[tuple[Any, Any]]:
    """Each class, or None for a bare threshold, with its probability."""
    if isinstance(given, list):
        return [pair for each in given for pair in pairs_of(each)]
    if isinstance(given, Mapping):
        return list(given.items())
    if isinstance(given, tuple) and len(given) == 2:
        return [given]
    return [] if given is None else [(None, given)]
