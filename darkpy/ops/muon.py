"""Muon (Jordan et al., 2024): SGD with momentum, whose step is made nearly orthogonal.

A few directions usually make up most of a matrix's gradient. With all its singular values brought
near 1, the step moves as far in the others, and a short run learns more.
"""

import math

import numpy as np

from darkpy.ops.operation import Tensor, empty, operation
from darkpy.ops.products import gemm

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
