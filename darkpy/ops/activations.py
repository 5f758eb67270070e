"""The activation functions, each with its slope. All but `gelu_exact` are Darknet's."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from darkpy.ops.operation import Tensor, jit, operation


class Activation(NamedTuple):
    value: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor | float]  # of the input too, not of the output


def logistic(x: Tensor) -> Tensor:
    return np.exp(-np.logaddexp(0, -x))  # 1 / (1 + e^-x), without overflow


def logistic_slope(x: Tensor) -> Tensor:
    return logistic(x) * logistic(-x)


def leaky(below: float, above: float = 1.0) -> Activation:
    """Two straight lines with these slopes, which meet at 0."""
    return Activation(
        lambda x: np.maximum(below * x, x if above == 1 else above * x),
        lambda x: np.maximum(x > 0 if above == 1 else above * (x > 0), below, dtype=x.dtype),
    )


def clamped(low: float, high: float, inside: float = 1, outside: float = 0) -> Activation:
    """One slope between low and high, and another beyond them."""
    return Activation(
        lambda x: outside * x + (inside - outside) * np.clip(x, low, high),
        lambda x: np.where((low < x) & (x < high), inside, outside),
    )


def exponential(factor: float, alpha: float) -> Activation:
    return Activation(
        lambda x: factor * np.where(x < 0, alpha * np.expm1(np.minimum(x, 0)), x),
        lambda x: factor * np.where(x < 0, alpha * np.exp(np.minimum(x, 0)), 1),
    )


def gated(gate: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor]) -> Activation:
    """x times a gate that opens from 0 to 1."""
    return Activation(lambda x: x * gate(x), lambda x: gate(x) + x * slope(x))


def mish_gate(x: Tensor) -> Tensor:
    return np.tanh(np.logaddexp(0, x))


def gelu_argument(x: Tensor) -> Tensor:
    return 2 * (0.797885 * x + 0.035677 * x**3)


@jit
def _fill_normal_below(x: Tensor, out: Tensor) -> None:
    for i in range(len(x)):
        out[i] = math.erfc(-x[i] / math.sqrt(2)) / 2  # numpy has no error function


def normal_below(x: Tensor) -> Tensor:
    """The chance that a draw from the standard normal distribution is below x."""
    _fill_normal_below(x.ravel(), out := np.empty(x.size, x.dtype))
    return out.reshape(x.shape)


def normal_density(x: Tensor) -> Tensor:
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


PLSE = clamped(-4, 4, inside=0.125, outside=0.01)

ACTIVATIONS = {
    "linear": Activation(lambda x: x, lambda x: 1.0),
    "relu": Activation(lambda x: np.maximum(x, 0), lambda x: x > 0),
    "leaky": leaky(0.1),
    "revleaky": leaky(0.1),
    "relie": leaky(0.01),
    "ramp": leaky(0.1, 1.1),
    "relu6": clamped(0, 6),
    "hardtan": clamped(-1, 1),
    "lhtan": clamped(0, 1, outside=0.001),
    "plse": Activation(lambda x: PLSE.value(x) + 0.5, PLSE.slope),
    "stair": Activation(lambda x: x // 2 + np.maximum(x % 2 - 1, 0), lambda x: x % 2 >= 1),
    "logistic": Activation(logistic, logistic_slope),
    "loggy": Activation(lambda x: 2 * logistic(x) - 1, lambda x: 2 * logistic_slope(x)),
    "tanh": Activation(np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    "elu": exponential(1, 1),
    "selu": exponential(1.0507, 1.6732),
    "swish": gated(logistic, logistic_slope),
    "mish": gated(mish_gate, lambda x: (1 - mish_gate(x) ** 2) * logistic(x)),
    "hard_mish": gated(lambda x: np.clip(x / 2 + 1, 0, 1), lambda x: ((x > -2) & (x <= 0)) / 2),
    "gelu": gated(
        lambda x: logistic(gelu_argument(x)),
        lambda x: logistic_slope(gelu_argument(x)) * 2 * (0.797885 + 3 * 0.035677 * x**2),
    ),
    "gelu_exact": gated(normal_below, normal_density),  # Darknet's `gelu` approximates it
}


@operation()
def activate(z: Tensor, name: str) -> Tensor:
    return ACTIVATIONS[name].value(z)


@operation()
def activation_gradient(z: Tensor, name: str, dy: Tensor) -> Tensor:
    """dz: dy times the activation's slope at z."""
    return np.multiply(dy, ACTIVATIONS[name].slope(z), dtype=dy.dtype)
