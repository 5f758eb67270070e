"""Softmax and the losses. Rows are images; gradients are those of the mean loss over `batch`.

x, p and dx are (images, at least outputs), targets is (images, outputs), and losses is (images,).
These arrays are tiny beside the maps, so plain loops will do.
"""

import numpy as np

from darkpy.engine.runtime.jit import inline, kernel
from darkpy.engine.runtime.memory import Floats

COSTS = ("sse", "smooth", "masked", "l1")
SMOOTH, MASKED, L1 = map(COSTS.index, ("smooth", "masked", "l1"))
UNKNOWN_TARGET = -1234  # Darknet's mark for an entry that the masked cost skips


@inline
def _log_sum(x: Floats, row: int, first: int, stop: int, temperature: float) -> float:
    """ln(sum of e^(x / temperature)). The largest x is taken out first, so nothing overflows."""
    largest = x[row, first]
    for i in range(first, stop):
        largest = max(largest, x[row, i])
    total = 0.0
    for i in range(first, stop):
        total += np.exp(np.float32((x[row, i] - largest) / temperature))
    return largest / temperature + np.log(total)


@kernel
def softmax(
    x: Floats, outputs: int, groups: int, temperature: float, p: Floats, log_sums: np.ndarray
) -> None:
    """p = e^(x / temperature) / its sum, within each of `groups` equal slices of a row."""
    size = outputs // groups
    for row in range(len(x)):
        for group in range(groups):
            log_sum = log_sums[row, group] = _log_sum(
                x, row, group * size, (group + 1) * size, temperature
            )
            for i in range(group * size, (group + 1) * size):
                p[row, i] = np.exp(np.float32(x[row, i] / temperature - log_sum))


@kernel
def cross_entropy(
    x: Floats, p: Floats, log_sums: np.ndarray, targets: Floats, temperature: float, batch: int,
    losses: np.ndarray, dx: Floats,
) -> None:  # fmt: skip
    """loss = -sum(t * ln p), with ln p taken from x, so it stays finite where p rounds to 0."""
    groups = log_sums.shape[1]
    size = targets.shape[1] // groups
    for row in range(len(x)):
        losses[row] = 0
        for group in range(groups):
            weight = 0.0  # 1 for an ordinary target, and then dx is the familiar p - t
            for i in range(group * size, (group + 1) * size):
                weight += targets[row, i]
                losses[row] -= targets[row, i] * (x[row, i] / temperature - log_sums[row, group])
            for i in range(group * size, (group + 1) * size):
                dx[row, i] = (weight * p[row, i] - targets[row, i]) / (temperature * batch)


@kernel
def cost(
    x: Floats, targets: Floats, kind: int, scale: float, batch: int, losses: np.ndarray, dx: Floats
) -> None:
    """Darknet's costs. sse and smooth are halved, so that Darknet's step is their gradient."""
    for row in range(len(x)):
        losses[row] = 0
        for i in range(targets.shape[1]):
            error = x[row, i] - targets[row, i]
            if kind == MASKED and targets[row, i] == UNKNOWN_TARGET:
                loss, slope = 0.0, 0.0
            elif kind == L1 or (kind == SMOOTH and abs(error) >= 1):
                loss, slope = abs(error) - (0.5 if kind == SMOOTH else 0.0), np.sign(error)
            else:
                loss, slope = 0.5 * error * error, error
            losses[row] += scale * loss
            dx[row, i] = scale * slope / batch
