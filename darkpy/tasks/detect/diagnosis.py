"""Plain words on what a detector's run shows, each with the cfg change to try."""

from collections.abc import Iterator

import numpy as np

from darkpy.tasks import findings
from darkpy.tasks.detect.evaluation import MAP50
from darkpy.tasks.detect.sizing import input_sizes, on_small_boxes
from darkpy.tasks.task import Evidence

NOTHING_LEARNT = 0.05  # a mAP below this
OVERFITTING = 0.2  # a detector's mAP is nearly always somewhat higher on its training images


def diagnose(evidence: Evidence) -> Iterator[str]:
    train, validation = evidence.train, evidence.validation
    judged = validation or train
    if judged.highest_score < judged.threshold:
        yield (
            f"No score passes the threshold of {judged.threshold:g}, so `predict` finds nothing: "
            f"the highest is {judged.highest_score:.2g}. Scores rise as training goes on, so try "
            f"{findings.longer(evidence)}. Until then, give `predict` a lower --threshold."
        )
    if max(train.map50, judged.map50) < NOTHING_LEARNT:
        yield (
            "It finds next to nothing, even on its training images. Check in the report that the "
            f"boxes lie on their objects. Then try {findings.other_rates(evidence)}."
        )
    elif validation and train.map50 > validation.map50 + OVERFITTING:
        yield (
            f"It is overfitting: the mAP is {train.map50:.0%} on training images, but "
            f"{validation.map50:.0%} on new ones. More images help most. Or try "
            f"{'' if evidence.net.augmentation.mosaic else 'mosaic=1 or '}"
            f"{findings.more_decay(evidence)}."
        )
    else:
        yield from findings.if_improving(evidence, MAP50.column)
    sizes = input_sizes(judged.labels, judged.sizes, evidence.net.input)
    yield from on_small_boxes(sizes, evidence.net.input)
    most_boxes = max(
        np.bincount(rows[:, 0].astype(int), minlength=1).max() for rows in judged.labels
    )
    if most_boxes > judged.rule.most:
        yield (
            f"An image has {most_boxes:,} boxes of one class, but AP counts only the likeliest "
            f"{judged.rule.most}, so it is too low there. Cut such pictures into tiles."
        )
    yield from findings.on_splits(evidence, "mAP", has_folds=False)
