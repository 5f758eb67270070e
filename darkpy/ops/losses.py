"""Softmax and the losses. Scores and targets are (images, 1, 1, outputs); a loss is (images,)."""

import numpy as np

from darkpy.ops.operation import Tensor, operation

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
