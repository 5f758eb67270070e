"""The findings, and the remedies, that are the same for every task."""

from collections.abc import Iterator

from darkpy.runs.record import Epoch
from darkpy.tasks.task import Evidence, Score

GOOD_ENOUGH = 0.98  # a recall, mAP or R² that leaves little for another way of training to gain
FEW_IMAGES = 100  # below this, a 95% interval is some 20 points wide


def next_step(evidence: Evidence, merit: Score) -> Iterator[str]:
    """Another way to train, where that is likely to help more than any key would."""
    if evidence.validation and (evidence.validation.score(merit) or 0) >= GOOD_ENOUGH:
        return
    if evidence.net.start.solve:
        # A tenth of a few hundred photos is too few to judge by, so it is better learnt from.
        scored = evidence.validation.images if evidence.validation else 0
        learns_all = evidence.net.dataset.folds and scored < 10 * FEW_IMAGES
        keys = "--set freeze=0" + " --set validation=0" * bool(learns_all)
        yield (
            "Only the head has learnt. The next step is to unfreeze the body: repeat the command "
            f"with `{keys}`. That takes many times as long, and with few photos it may gain "
            "nothing, so compare the two runs on new photos, with `darkpy test --data`."
        )
    elif evidence.lacks_pretraining:
        yield (
            "These are too few photos to learn from scratch. A pretrained net is the step most "
            "likely to help: name no cfg, as in `darkpy train --data FOLDER`."
        )


def longer(evidence: Evidence) -> str:
    return f"epochs={2 * evidence.history[-1].epoch}"


def other_rates(evidence: Evidence) -> str:
    rate = evidence.net.schedule.learning_rate
    return f"learning_rate={rate / 5:.2g} or {rate * 5:.2g}, and {longer(evidence)}"


def more_decay(evidence: Evidence) -> str:
    return f"decay={max(4 * evidence.net.optimiser.decay, 5e-4):.2g}"


def more_shift(evidence: Evidence) -> str:
    return f"shift={max(2 * evidence.net.augmentation.shift, evidence.net.input.width // 16, 1)}"


def no_better_than(what: str, evidence: Evidence) -> str:
    if evidence.net.start.solve:
        return f"It is no better than {what}. Check the labels."
    return (
        f"It is no better than {what}, even on its training images. Try {other_rates(evidence)}. "
        "If nothing helps, check the labels."
    )


def if_improving(evidence: Evidence, column: str) -> Iterator[str]:
    if is_improving(evidence.history, column) and not evidence.lacks_pretraining:
        yield f"It was still improving when training ended. Try {longer(evidence)}."


def is_improving(history: list[Epoch], column: str) -> bool:
    """Whether the last quarter of the run still gained half a point, and ended on its best loss."""
    last, earlier = history[-1], history[max(len(history) * 3 // 4 - 1, 0)]
    now, then = getattr(last, column), getattr(earlier, column)
    if now is None or then is None:
        return last.loss < 0.9 * earlier.loss
    lowest = min(epoch.validation_loss or 0 for epoch in history)
    return now - then >= 0.005 and (last.validation_loss or 0) <= 1.01 * lowest


def on_splits(evidence: Evidence, score: str, has_folds: bool = True) -> Iterator[str]:
    """What makes the validation figure, which is called `score`, less than it seems."""
    if evidence.copies_across_splits:
        yield (
            f"There are duplicates across splits: {evidence.copies_across_splits:,} test images "
            f"have a copy in training, which flatters the {score}. Remove them, or "
            "give all images as one set and let validation=0.1 split them."
        )
    if not evidence.validation:
        # Unless it was told not to, darkpy has tried to hold some out, and said why it could not.
        remedy = "more images, or starting weights that have not seen these"
        remedy = "validation=0.1" if evidence.net.dataset.validation == 0 else remedy
        yield f"No images were held out, so its {score} on new ones is unknown. Try {remedy}."
    elif evidence.validation.images < FEW_IMAGES:
        more = ", validation=0.25 or folds=5" if has_folds else " or validation=0.25"
        more = "" if evidence.net.dataset.folds or evidence.has_own_validation else more
        yield (
            f"With only {evidence.validation.images} validation images, the {score} is a rough "
            f"figure. More images{more} make it firmer."
        )
