"""Plain words on what a run's numbers show, each with the cfg change to try."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkpy.config import NetOptions
from darkpy.data.splits.dataset import NOTABLE_IMBALANCE
from darkpy.inference.evaluation import Evaluation
from darkpy.runs.record import Epoch

FEW_IMAGES = 100  # below this, a 95% interval is some 20 points wide


@dataclass(frozen=True)
class Evidence:
    net: NetOptions
    history: list[Epoch]
    train: Evaluation  # of the best weights, on some training images without augmentation
    validation: Evaluation | None  # of the best weights
    imbalance: float
    copies_across_splits: int


def diagnose(evidence: Evidence) -> list[str]:
    return [*on_learning(evidence), *on_data(evidence)]


def on_learning(evidence: Evidence) -> Iterator[str]:
    """Only the first finding that applies, since it would explain those that follow it."""
    net, train, validation = evidence.net, evidence.train, evidence.validation
    judged, length = validation or train, f"epochs={2 * evidence.history[-1].epoch}"
    rate = net.schedule.learning_rate
    rates = f"learning_rate={rate / 5:.2g} or {rate * 5:.2g}"
    favourite = one_answer(judged)
    if favourite is not None and one_answer(train) is not None:
        remedy = (
            "balance=1"
            if evidence.imbalance >= NOTABLE_IMBALANCE and not net.dataset.balance
            else rates
        )
        yield (
            f"It always gives one class: nearly every image is called `{favourite}`, so it is "
            f"no better than guessing. Try {remedy}, and {length}."
        )
    elif is_guessing(judged) and is_guessing(train):
        yield (
            f"It is no better than guessing, even on its training images. Try {rates}, and "
            f"{length}. If nothing helps, check the labels."
        )
    elif validation and train.accuracy > max(validation.accuracy + 0.05, validation.interval[1]):
        guessing = ", no better than guessing" if is_guessing(validation) else ""
        yield (
            f"It is overfitting: {train.accuracy:.0%} right on training images, but "
            f"{validation.accuracy:.0%} on new ones{guessing}. More images help most. Or try "
            f"shift={max(2 * net.augmentation.shift, net.input.width // 16, 1)}, "
            f"cutout={max(2 * net.augmentation.cutout, net.input.width // 4)} "
            f"or decay={max(4 * net.optimiser.decay, 5e-4):.2g}."
        )
    elif is_improving(evidence.history):
        yield f"It was still improving when training ended. Try {length}."


def on_data(evidence: Evidence) -> Iterator[str]:
    validation = evidence.validation
    if evidence.imbalance >= NOTABLE_IMBALANCE:
        judged = validation or evidence.train
        worst = min((c for c in judged.classes if c.images), key=lambda c: c.recall)
        remedy = "Judge it by recall." if evidence.net.dataset.balance else "Try balance=1."
        yield (
            f"The classes are imbalanced, {evidence.imbalance:.0f} to 1, so accuracy can flatter: "
            f"the lowest recall is {worst.recall:.0%}, for `{worst.name}`. {remedy}"
        )
    if evidence.copies_across_splits:
        yield (
            f"There are duplicates across splits: {evidence.copies_across_splits:,} validation or "
            "test images have a copy in training, which flatters the accuracy. Remove them, or "
            "put all images in one set of class folders and let validation=0.1 split them."
        )
    if not validation:
        yield "No images were held out, so its accuracy on new ones is unknown. Try validation=0.1."
    elif validation.images < FEW_IMAGES:
        yield (
            f"With only {validation.images} validation images, the accuracy is a rough figure. "
            "More images, or a larger share such as validation=0.25, make it firmer."
        )


def one_answer(result: Evaluation) -> str | None:
    """The class that nearly all images of the other classes are mistaken for, if there is one."""
    favourite = int(np.bincount(result.predicted).argmax())
    others = result.predicted[result.labels != favourite]
    return result.names[favourite] if len(others) and np.mean(others == favourite) >= 0.9 else None


def is_guessing(result: Evaluation) -> bool:
    """Whether mean recall is within two standard errors of what blind guesses would get."""
    counts = [c.images for c in result.classes if c.images]
    chance = 1 / len(result.names)
    error = math.sqrt(sum(chance * (1 - chance) / n for n in counts)) / len(counts)
    return result.mean_recall <= chance + max(2 * error, 0.1 * chance)


def is_improving(history: list[Epoch]) -> bool:
    """Whether the last quarter of the run still gained half a point, and ended on its best loss."""
    last, earlier = history[-1], history[max(len(history) * 3 // 4 - 1, 0)]
    if last.validation_accuracy is None or earlier.validation_accuracy is None:
        return last.loss < 0.9 * earlier.loss
    lowest = min(epoch.validation_loss or 0 for epoch in history)
    gain = last.validation_accuracy - earlier.validation_accuracy
    return gain >= 0.005 and (last.validation_loss or 0) <= 1.01 * lowest
