"""The rules that move parameters. Each changes `w` and its own running averages in place.

`schedule` holds the numbers that change with every update: the learning rate, and Adam's two
corrections. `factor` is this parameter's own factor on the rate.
"""

import numpy as np

from darkpy.ops.operation import Tensor, operation


@operation(shape=lambda *_: None)
def sgd_step(
    w: Tensor, dw: Tensor, velocity: Tensor, schedule: Tensor,
    factor: float, momentum: float, decay: float, nesterov: bool,
) -> None:  # fmt: skip
    """Step along a running sum of gradients. Nesterov's rule looks one step further ahead."""
    d = dw + decay * w
    velocity[:] = momentum * velocity + d
    w -= schedule[0] * factor * (momentum * velocity + d if nesterov else velocity)


@operation(shape=lambda *_: None)
def adam_step(
    w: Tensor, dw: Tensor, mean: Tensor, square: Tensor, schedule: Tensor,
    factor: float, b1: float, b2: float, eps: float, decay: float,
) -> None:  # fmt: skip
    """Step by the gradient's running mean, over the root of its running mean square."""
    rate, mean_correction, square_correction = schedule  # both averages start too low, at 0
    d = dw + decay * w
    mean[:] = b1 * mean + (1 - b1) * d
    square[:] = b2 * square + (1 - b2) * d * d
    w -= rate * factor * mean * mean_correction / (np.sqrt(square * square_correction) + eps)


@operation(shape=lambda *_: None)
def adamw_step(
    w: Tensor, dw: Tensor, mean: Tensor, square: Tensor, schedule: Tensor,
    factor: float, b1: float, b2: float, eps: float, decay: float,
) -> None:  # fmt: skip
    """Adam, with the decay as a step of its own. As a part of the gradient, the decay is divided
    by the root mean square too, so that weights with large gradients hardly shrink."""
    w -= schedule[0] * factor * decay * w
    adam_step(w, dw, mean, square, schedule, factor, b1, b2, eps, decay=0)
