"""Plain words on what a classifier's run shows, each with the cfg change to try."""

import math
from collections.abc import Iterator

import numpy as np

from darkpy.tasks import findings
from darkpy.tasks.classify.evaluation import ACCURACY
from darkpy.tasks.task import Evaluation, Evidence

NOTABLE_IMBALANCE = 3  # the largest class's size over the smallest's


def diagnose(evidence: Evidence) -> Iterator[str]:
    yield from on_learning(evidence)
    if evidence.imbalance >= NOTABLE_IMBALANCE:
        judged = evidence.validation or evidence.train
        worst = min((c for c in judged.classes if c.images), key=lambda c: c.recall)
        remedy = "Judge it by recall." if evidence.net.dataset.balance else "Try balance=1."
        yield (
            f"The classes are imbalanced, {evidence.imbalance:.0f} to 1, so accuracy can flatter: "
            f"the lowest recall is {worst.recall:.0%}, for `{worst.name}`. {remedy}"
        )
    yield from findings.on_splits(evidence, "accuracy")


def on_learning(evidence: Evidence) -> Iterator[str]:
    """Only the first finding that applies, since it would explain those that follow it."""
    net, train, validation = evidence.net, evidence.train, evidence.validation
    favourite = one_answer(validation or train)
    if favourite is not None and one_answer(train) is not None:
        lacks_balance = evidence.imbalance >= NOTABLE_IMBALANCE and not net.dataset.balance
        remedy = "balance=1" if lacks_balance else findings.other_rates(evidence)
        remedy = "freeze=0" if net.start.solve and not lacks_balance else remedy
        yield (
            f"It always gives one class: nearly every image is called `{favourite}`, so it is "
            f"no better than guessing. Try {remedy}."
        )
    elif is_guessing(validation or train) and is_guessing(train):
        yield findings.no_better_than("guessing", evidence)
    elif validation and train.accuracy > max(validation.accuracy + 0.05, validation.interval[1]):
        guessing = ", no better than guessing" if is_guessing(validation) else ""
        cutout = max(2 * net.augmentation.cutout, net.input.width // 4)
        yield (
            f"It is overfitting: {train.accuracy:.0%} right on training images, but "
            f"{validation.accuracy:.0%} on new ones{guessing}. More images help most. Or try "
            f"{findings.more_shift(evidence)}, cutout={cutout} or {findings.more_decay(evidence)}."
        )
    else:
        yield from findings.if_improving(evidence, ACCURACY.column)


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
