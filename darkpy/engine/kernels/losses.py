"""Softmax and its loss. Each array is (images, groups, classes in a group), but for `losses`.

These arrays are tiny beside the maps, so plain loops will do.
"""

import numpy as np

from darkpy.engine.runtime.jit import inline, kernel
from darkpy.engine.runtime.memory import Floats


@inline
def _log_sum(x: Floats) -> float:
    """ln(sum of e^x). The largest x is taken out first, so nothing overflows."""
    largest = x[0]
    for value in x:
        largest = max(largest, value)
    total = 0.0
    for value in x:
        total += np.exp(value - largest)
    return largest + np.log(total)


@kernel
def softmax(x: Floats, p: Floats) -> None:
    for n, group in np.ndindex(x.shape[:2]):
        log_sum = _log_sum(x[n, group])
        for i in range(x.shape[2]):
            p[n, group, i] = np.exp(np.float32(x[n, group, i] - log_sum))


@kernel
def cross_entropy(x: Floats, targets: Floats, losses: Floats) -> None:
    for n in range(len(x)):
        loss = 0.0
        for group in range(x.shape[1]):
            log_sum = _log_sum(x[n, group])
            for i in range(x.shape[2]):
                loss -= targets[n, group, i] * (x[n, group, i] - log_sum)
        losses[n] = loss


@kernel
def cross_entropy_gradient(p: Floats, targets: Floats, dx: Floats) -> None:
    for n, group in np.ndindex(p.shape[:2]):
        total = 0.0
        for target in targets[n, group]:
            total += target
        for i in range(p.shape[2]):
            dx[n, group, i] = total * p[n, group, i] - targets[n, group, i]
