"""Plain words on what a finished run's numbers show, each with the cfg change to try."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkpy.config import NetOptions
from darkpy.errors import counted
from darkpy.tasks.evaluation import Epoch, Evaluation, Score
from darkpy.tasks.task import Task

GOOD_ENOUGH = 0.98  # a recall, mAP or R² that leaves little for another way of training to gain
FEW_IMAGES = 100  # Below this, a 95% interval is some 20 points wide.


@dataclass(frozen=True)
class Evidence:
    net: NetOptions
    history: list[Epoch]
    train: Evaluation  # of the best weights, on some training images without augmentation
    validation: Evaluation | None  # of the best weights, or else the cross-validation
    lacks_pretraining: bool = False  # A few photos were learnt from random weights.
    has_own_validation: bool = False  # The data brought that split, so no key can enlarge it.


def diagnose(evidence: Evidence, task: type[Task] | Task) -> Iterator[str]:
    yield from on_the_start(evidence, task.merit)
    yield from on_learning(evidence, task.merit)
    yield from (evidence.validation or evidence.train).remarks(evidence.net)
    yield from on_splits(evidence, task.has_folds)


def on_the_start(evidence: Evidence, merit: Score) -> Iterator[str]:
    """Another way to train, where that is likely to help more than any key would."""
    if evidence.validation and (evidence.validation.score(merit) or 0) >= GOOD_ENOUGH:
        return
    if evidence.net.start.freeze:
        # A tenth of a few hundred photos is too few to judge by, so it is better learnt from.
        scored = evidence.validation.images if evidence.validation else 0
        learns_all = evidence.net.dataset.folds and scored < 10 * FEW_IMAGES
        keys = "--set freeze=0 --set validation=0" if learns_all else "--set freeze=0"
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


def on_learning(evidence: Evidence, merit: Score) -> Iterator[str]:
    """Only the first finding that applies, since it would explain those that follow it."""
    net, train, judged = evidence.net, evidence.train, evidence.validation or evidence.train
    learnt, kept = train.score(merit) or 0, judged.score(merit) or 0
    rate, longer = net.schedule.learning_rate, f"epochs={2 * evidence.history[-1].epoch}"
    if train.failure() and (failure := judged.failure()):
        # A run of a single step has no rate or length to speak of.
        keys = f" Then try learning_rate={rate / 5:.2g} or {rate * 5:.2g}, and {longer}."
        keys = keys if evidence.history[-1].iteration > 1 else ""
        yield f"{failure} Check the labels of the training samples in the report.{keys}"
    elif learnt > kept + max(judged.usual_gap, judged.images**-0.5):
        yield (
            f"It is overfitting: its {merit.title} is {merit.format(learnt)} on training images, "
            f"but {merit.format(kept)} on new ones. More images help most. Or try "
            f"decay={max(4 * net.optimiser.decay, 5e-4):.2g}, {judged.augmentation_to_try(net)}."
        )
    elif is_improving(evidence.history, merit) and not evidence.lacks_pretraining:
        yield f"It was still improving when training ended. Try {longer}."


def is_improving(history: list[Epoch], merit: Score) -> bool:
    """Whether the last quarter of the run still gained half a point, and ended on its best loss."""
    last, earlier = history[-1], history[max(len(history) * 3 // 4 - 1, 0)]
    now, then = merit.of(last), merit.of(earlier)
    if now is None or then is None:
        return last.loss < 0.9 * earlier.loss
    lowest = min(epoch.validation_loss or 0 for epoch in history)
    return now - then >= 0.005 and (last.validation_loss or 0) <= 1.01 * lowest


def on_splits(evidence: Evidence, has_folds: bool) -> Iterator[str]:
    """What makes the figures less than they seem."""
    validation, keys = evidence.validation, evidence.net.dataset
    if not validation:
        # Unless it was told not to, darkpy has tried to hold some out, and said why it could not.
        remedy = "more images, or starting weights that have not seen these"
        remedy = "validation=0.1" if keys.validation == 0 else remedy
        yield f"No images were held out, so how it does on new ones is unknown. Try {remedy}."
    elif validation.images < FEW_IMAGES:
        firmer = " or validation=0.25" * ((keys.validation or 0) < 0.25) + " or folds=5" * has_folds
        firmer = "" if keys.folds or evidence.has_own_validation else firmer
        yield (
            f"With only {counted(validation.images, 'validation image')}, this is a rough figure. "
            f"More images{firmer} make it firmer."
        )
