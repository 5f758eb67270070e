"""Winograd's three matrices, derived for any size, and code that applies them.

Sliding k weights along n inputs, for m = n - k + 1 outputs, is the transpose of multiplying two
polynomials. That can be done by evaluating both at n points, multiplying the values, and
interpolating: n multiplications in place of m * k. In two dimensions,

    out = A.T @ ((G @ w @ G.T) * (B.T @ x @ B)) @ A
"""

from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyvander

from darkpy.engine.runtime.simd import Vec, fma

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity. With more, float32 loses too many digits
MAX_SIDE = len(POINTS) + 1

Matrix = tuple[tuple[float, ...], ...]
Term = tuple[float, Vec]  # a weight that is yet to be multiplied in, and a value


@cache
def matrix(name: str, outputs: int, size: int) -> Matrix:
    """A, G or B, or with a "T" their transposes, for that many outputs from a window of `size`."""
    side = outputs + size - 1
    points = np.array(POINTS[: side - 1])

    def powers(count: int) -> np.ndarray:  # evaluates a polynomial; at infinity, its top term
        return np.vstack([polyvander(points, count - 1), np.eye(count)[-1]])

    others = [np.delete(points, i) for i in range(len(points))]
    if name[0] == "A":
        result = powers(outputs)
    elif name[0] == "G":
        divisors = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]
        result = powers(size) / np.array([*divisors, 1])[:, None]
    else:
        result = np.vstack(
            [*([*polyfromroots(rest), 0] for rest in others), polyfromroots(points)]
        ).T
    return tuple(map(tuple, (result.T if name.endswith("T") else result).tolist()))


def apply(weights: Matrix, values: list[Vec]) -> list[Vec]:
    """Emit weights @ values. Points come in pairs p and -p, and a pair shares half of its work."""
    rows = np.array(weights)
    values = list(values)
    for i in _pairs(rows.T):  # the pair's columns: use the sum and difference of their values
        values[i], values[i + 1] = values[i] + values[i + 1], values[i] - values[i + 1]
        rows[:, i], rows[:, i + 1] = _halves(rows[:, i], rows[:, i + 1])
    pairs = _pairs(rows)
    for i in pairs:  # the pair's rows: they are the sum and difference of two shorter ones
        rows[i], rows[i + 1] = _halves(rows[i], rows[i + 1])
    terms = [_add([(w, v) for w, v in zip(row, values, strict=True) if w]) for row in rows]
    for i in pairs:
        even, (weight, odd) = (1.0, _times(*terms[i])), terms[i + 1]
        terms[i], terms[i + 1] = _add([even, (weight, odd)]), _add([even, (-weight, odd)])
    return [_times(*term) for term in terms]


def _pairs(rows: np.ndarray) -> list[int]:
    """The rows that differ from the next only in some of their signs."""
    return [
        i
        for i in range(1, len(rows) - 1, 2)
        if np.allclose(abs(rows[i]), abs(rows[i + 1]))
        and all(map(np.any, _halves(*rows[i : i + 2])))
    ]


def _halves(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    same = a * b > 0
    return np.where(same, a, 0), np.where(same, 0, a)


def _add(terms: list[Term]) -> Term:
    """A weighted sum at one instruction per further term: the first weight is left outside."""
    (outside, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    for weight, value in rest:
        ratio = weight / outside
        total = (
            total + value
            if ratio == 1
            else total - value
            if ratio == -1
            else fma(value, ratio, total)
        )
    return outside, total


def _times(weight: float, value: Vec) -> Vec:
    return value if weight == 1 else value * weight
