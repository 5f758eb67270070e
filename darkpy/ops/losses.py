"""Softmax and the losses. Scores and targets are (images, 1, 1, outputs); a loss is (images,)."""

import numpy as np

from darkpy.ops.operation import Tensor, operation, rows

UNKNOWN_TARGET = -1234  # Darknet's mark for a target that the masked distance skips


def _in_groups(x: Tensor, groups: int) -> Tensor:
    return x.reshape(len(x), groups, -1)


def _log_softmax(scores: Tensor, groups: int) -> Tensor:
    x = _in_groups(scores, groups)
    x = x - x.max(axis=2, keepdims=True)  # this changes no probability, and e^x cannot overflow
    return (x - np.log(np.exp(x).sum(axis=2, keepdims=True))).reshape(scores.shape)


@operation()
def softmax(scores: Tensor, groups: int = 1) -> Tensor:
    """p = e^x / sum(e^x), within each of so many equal slices of the scores."""
    return np.exp(_log_softmax(scores, groups))


@operation(shape=lambda scores, *_: (len(scores),))
def cross_entropy(scores: Tensor, targets: Tensor, groups: int = 1) -> Tensor:
    """-sum(t * ln p). ln p comes from the scores, so it is finite even where p rounds to 0."""
    return -(targets * _log_softmax(scores, groups)).sum(axis=(1, 2, 3))


@operation()
def cross_entropy_gradient(p: Tensor, targets: Tensor, groups: int = 1) -> Tensor:
    """The gradient by the scores. Where a group's targets add up to 1, it is just p - t."""
    totals = _in_groups(targets, groups).sum(axis=2, keepdims=True)
    return (totals * _in_groups(p, groups)).reshape(p.shape) - targets


@operation(shape=lambda scores, *_: (len(scores),))
def binary_cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    """-sum(t * ln p + (1 - t) * ln(1 - p)), where p = logistic(x). It is ln(1 + e^x) - t * x."""
    softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))  # e^x could overflow
    return (softplus - targets * scores).sum(axis=(1, 2, 3))


def _errors(x: Tensor, targets: Tensor, kind: str) -> tuple[Tensor, Tensor]:
    """The errors, and where the loss is straight and not a parabola."""
    errors = np.where((kind == "masked") & (targets == UNKNOWN_TARGET), 0, x - targets)
    return errors, (kind == "l1") | ((kind == "smooth") & (np.abs(errors) >= 1))


@operation(shape=lambda x, *_: (len(x),))
def distance(x: Tensor, targets: Tensor, kind: str) -> Tensor:
    """Darknet's costs. Squares are halved, so that Darknet's step is their gradient."""
    errors, straight = _errors(x, targets, kind)
    losses = np.where(straight, np.abs(errors) - 0.5 * (kind == "smooth"), errors**2 / 2)
    return losses.sum(axis=(1, 2, 3))


@operation()
def distance_gradient(x: Tensor, targets: Tensor, kind: str) -> Tensor:
    errors, straight = _errors(x, targets, kind)
    return np.where(straight, np.sign(errors), errors)


# A class for each pixel. Scores are maps. Masks are (images, 1, 1, pixels), with each pixel's class
# number, or -1 if it is not counted. t is 1 for a pixel's true class, and otherwise 0.


@operation()
def pixel_softmax(scores: Tensor) -> Tensor:
    """Softmax over the channels of each pixel."""
    return softmax(rows(scores)).reshape(scores.shape)


def _by_pixel(scores: Tensor, masks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """ln p, p and t, as (pixels, classes). Where a pixel is not counted, p and t are all 0."""
    log_p, truth = _log_softmax(rows(scores), 1), masks.reshape(-1, 1)
    return log_p, np.exp(log_p) * (truth >= 0), truth == np.arange(scores.shape[3])


@operation(shape=lambda scores, masks: (4, scores.shape[3]))
def class_sums(scores: Tensor, masks: Tensor) -> Tensor:
    """For each class, over the batch's counted pixels: the sums of -t ln p, p t, p and t."""
    log_p, p, t = _by_pixel(scores, masks)
    return np.array([x.sum(axis=0, dtype=float) for x in (-log_p * t, p * t, p, t)], scores.dtype)


@operation(shape=lambda sums, images, dice: (images,))
def mask_loss(sums: Tensor, images: int, dice: float) -> Tensor:
    """The mean cross-entropy, plus `dice` times the classes' mean of 1 - Dice. All images share it.

    Dice is 2 * overlap / (predicted + true). The 1s make it perfect for a class that has neither.
    """
    entropy, overlap, predicted, true = sums
    dices = (2 * overlap + 1) / (predicted + true + 1)
    return np.full(images, entropy.sum() / max(true.sum(), 1) + dice * (1 - dices.mean()))


@operation()
def mask_loss_gradient(
    scores: Tensor, masks: Tensor, sums: Tensor, dice: float, weight: float
) -> Tensor:
    """`weight` times the gradient of that loss by the scores."""
    (_, p, t), (_, overlap, predicted, true) = _by_pixel(scores, masks), sums
    total = predicted + true + 1
    dp = dice / len(total) * ((2 * overlap + 1) / total - 2 * t.astype(p.dtype)) / total
    of_dice = p * (dp - (p * dp).sum(axis=1, keepdims=True))  # back through the softmax
    return (weight * ((p - t) / max(true.sum(), 1) + of_dice)).reshape(scores.shape)
