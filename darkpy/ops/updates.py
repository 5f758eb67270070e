"""The rules that move parameters. Each changes `w` and its own running averages in place.

`schedule` holds the numbers that change with every update: the learning rate, and Adam's two
corrections. `factor` is this parameter's own factor on the rate.
"""

import math

import numpy as np

from darkpy.ops.operation import Tensor, empty, operation
from darkpy.ops.products import gemm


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


# Muon (Jordan et al., 2024) is SGD with momentum, whose step is made nearly orthogonal. A few
# directions usually make up most of a matrix's gradient. With all its singular values brought near
# 1, the step moves as far in the others, and a short run learns more.

MOMENTUM, ROUNDS = 0.8, 3
A, B, C = 3.4445, -4.775, 2.0315  # A s + B s^3 + C s^5 takes any s in 0..1 towards 1


def muon_step(w: Tensor, dw: Tensor, velocity: Tensor, schedule: Tensor, factor: float) -> None:
    """Move weights of (inputs, filters). Batchnorm must follow them; see `move_on_a_sphere`."""
    move_on_a_sphere(w, orthogonalise(unit_direction(dw, velocity)), schedule, factor)


@operation()
def unit_direction(dw: Tensor, velocity: Tensor) -> Tensor:
    """Add the gradient to the running sum, in place. Return Nesterov's direction, at length 1."""
    velocity *= MOMENTUM
    velocity += dw
    direction = dw + MOMENTUM * velocity
    return direction / length(direction)


def orthogonalise(x: Tensor) -> Tensor:
    """Newton-Schulz iteration: each round applies the polynomial above to x's singular values."""
    is_tall = x.shape[0] >= x.shape[1]
    for _ in range(ROUNDS):
        square = product(1, 0, x, x) if is_tall else product(0, 1, x, x)  # the smaller of the two
        polynomial = B * square + C * product(0, 0, square, square)
        x = A * x + (product(0, 0, x, polynomial) if is_tall else product(0, 0, polynomial, x))
    return x


@operation(shape=lambda *_: None)
def move_on_a_sphere(w: Tensor, step: Tensor, schedule: Tensor, factor: float) -> None:
    """The filters are first reset to a mean square length of 1, which takes the place of decay."""
    w *= math.sqrt(w.shape[1]) / length(w)
    w -= schedule[0] * factor * step


def length(x: Tensor) -> float:
    return math.sqrt(np.einsum("ij,ij", x, x)) + 1e-12


def product(TA: int, TB: int, a: Tensor, b: Tensor) -> Tensor:
    M, K, N = a.shape[TA], a.shape[1 - TA], b.shape[1 - TB]
    gemm(TA, TB, M, N, K, 1, a, a.shape[1], b, b.shape[1], 0, c := empty((M, N), like=a), N)
    return c
