"""The activation functions and their slopes, on vectors. darkpy.ops has the plain formulas."""

import math
from collections.abc import Callable
from typing import NamedTuple

from darkpy.engine.runtime.simd import Vec, at_least, at_most, fma, where


class Activation(NamedTuple):
    value: Callable[[Vec], Vec]
    slope: Callable[[Vec], Vec | float]  # also of the input, not of the output
    rising: bool = True  # never falls, so it keeps the order that max pooling looks at


def _exp_parts(x: Vec) -> tuple[Vec, Vec]:
    """(2^n, p) with e^x = 2^n * (1 + p): n is x / ln 2 rounded, p a series in the rest."""
    x = at_most(at_least(x, -87.0), 87.0)
    magic = 1.5 * 2**23 + 127  # adding it rounds to an integer, and leaves n + 127 in the low bits
    rounded = fma(x, 1 / math.log(2), magic)
    n = rounded - magic
    rest = fma(n, 45426 / 65536 - math.log(2), fma(n, -45426 / 65536, x))  # ln 2 in two parts
    series = rest.like(1 / 720)
    for term in (120, 24, 6, 2, 1):
        series = fma(series, rest, 1 / term)
    return rounded.shift_bits(23), series * rest


def exp(x: Vec) -> Vec:
    power, series = _exp_parts(x)
    return fma(power, series, power)


def expm1(x: Vec) -> Vec:
    power, series = _exp_parts(x)
    return fma(power, series, power - 1)


def logistic(x: Vec) -> Vec:
    return 1 / (1 + exp(-x))


def _logistic_slope(x: Vec) -> Vec:
    return logistic(x) * (1 - logistic(x))  # the compiler computes a repeated part once


def tanh(x: Vec) -> Vec:
    e = expm1(2 * x)
    return e / (e + 2)


def _mish_parts(x: Vec) -> tuple[Vec, Vec]:
    """tanh(ln(1 + e^x)) and its slope, from one exponential and one division."""
    e = exp(at_most(x, 20.0))
    n = e * (e + 2)
    inverse = 1 / (n + 2)
    return n * inverse, where(x > 20.0, 0.0, 4 * e * inverse * (e + 1) * inverse)


def _gelu_argument(x: Vec) -> Vec:
    return 2 * x * fma(x * x, 0.035677, 0.797885)  # (1 + tanh(u)) / 2 is logistic(2u)


def _gelu_slope(x: Vec) -> Vec:
    u = _gelu_argument(x)
    return logistic(u) + x * _logistic_slope(u) * 2 * fma(x * x, 3 * 0.035677, 0.797885)


# Minimax fits for d from 0 to 6, which need no exponential and no division. The standard normal
# distribution's share above d is _ROOT(d)^16, to within 5e-7; and that times _SLOPE(d) is GELU's
# slope at -d, to within 3e-6.
_ROOT = [
    0.95760334, -0.0477563984, -0.0178390605, -0.00130125851,
    0.000632147365, -2.76797516e-05, -1.98592844e-06,
]  # fmt: skip
_SLOPE = [0.999993474, -0.797678613, -0.637554092, -0.107971253, 0.0197511693, -0.00165992124]


def _polynomial(coefficients: list[float], x: Vec) -> Vec:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _normal_tail(x: Vec) -> tuple[Vec, Vec]:
    """|x|, and the standard normal distribution's share above that."""
    distance = at_most(x.apply("fabs"), 6.0)
    tail = _polynomial(_ROOT, distance)
    for _ in range(4):
        tail *= tail
    return distance, tail


def _gelu_exact(x: Vec) -> Vec:
    distance, tail = _normal_tail(x)
    return fma(-distance, tail, at_least(x, 0.0))


def _gelu_exact_slope(x: Vec) -> Vec:
    distance, tail = _normal_tail(x)
    on_the_left = tail * _polynomial(_SLOPE, distance)
    return where(x < 0.0, on_the_left, 1 - on_the_left)


def _stair(x: Vec) -> Vec:
    step = (0.5 * x).apply("floor")
    return step + at_least(x - 2 * step - 1, 0.0)


def _bent(below: float, above: float = 1.0) -> Activation:
    """Two straight lines that meet at 0."""
    return Activation(
        lambda x: at_least(x * above, x * below), lambda x: where(x > 0.0, above, below)
    )


def _clamped(low: float, high: float, outside: float = 0.0) -> Activation:
    """Slope 1 between low and high, and `outside` beyond."""

    def value(x: Vec) -> Vec:
        clamped = at_most(at_least(x, low), high)
        return fma(x - clamped, outside, clamped) if outside else clamped

    return Activation(value, lambda x: where((x > low) & (x < high), 1.0, outside))


def _exponential(scale: float, alpha: float) -> Activation:
    return Activation(
        lambda x: scale * where(x < 0.0, alpha * expm1(x), x),
        lambda x: scale * where(x < 0.0, alpha * exp(x), 1.0),
    )


_PLSE = _clamped(-4.0, 4.0, outside=0.01 / 0.125)

ACTIVATIONS = {
    "linear": Activation(lambda x: x, lambda x: 1.0),
    "relu": Activation(lambda x: at_least(x, 0.0), lambda x: where(x > 0.0, 1.0, 0.0)),
    "leaky": _bent(0.1),
    "revleaky": _bent(0.1),
    "relie": _bent(0.01),
    "ramp": _bent(0.1, 1.1),
    "relu6": _clamped(0.0, 6.0),
    "hardtan": _clamped(-1.0, 1.0),
    "lhtan": _clamped(0.0, 1.0, outside=0.001),
    "plse": Activation(lambda x: fma(_PLSE.value(x), 0.125, 0.5), lambda x: 0.125 * _PLSE.slope(x)),
    "stair": Activation(_stair, lambda x: where(x - 2 * (0.5 * x).apply("floor") < 1.0, 0.0, 1.0)),
    "logistic": Activation(logistic, _logistic_slope),
    "loggy": Activation(lambda x: tanh(0.5 * x), lambda x: 2 * _logistic_slope(x)),
    "tanh": Activation(tanh, lambda x: 1 - tanh(x) * tanh(x)),
    "elu": _exponential(1.0, 1.0),
    "selu": _exponential(1.0507, 1.6732),
    "swish": Activation(
        lambda x: x * logistic(x),
        lambda x: fma(x, _logistic_slope(x), logistic(x)),
        rising=False,
    ),
    "mish": Activation(
        lambda x: x * _mish_parts(x)[0],
        lambda x: fma(x, _mish_parts(x)[1], _mish_parts(x)[0]),
        rising=False,
    ),
    "hard_mish": Activation(
        lambda x: x * at_most(at_least(fma(x, 0.5, 1.0), 0.0), 1.0),
        lambda x: where(x > 0.0, 1.0, where(x > -2.0, x + 1, 0.0)),
        rising=False,
    ),
    "gelu": Activation(lambda x: x * logistic(_gelu_argument(x)), _gelu_slope, rising=False),
    "gelu_exact": Activation(_gelu_exact, _gelu_exact_slope, rising=False),
}
