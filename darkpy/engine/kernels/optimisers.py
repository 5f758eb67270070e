"""The update rules. Arrays are flat, in whole vectors; `step` holds this iteration's numbers.

They are bound by memory, so each reads and writes every array just once.
"""

from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.simd import Vec, View, fma, loop
from darkpy.engine.runtime.target import LANES

RATE, MEAN_CORRECTION, SQUARE_CORRECTION = range(3)  # the entries of `step`


@vector_kernel
def sgd_step(
    w: View, gradient: View, velocity: View, step: View, factor: Vec, momentum: Vec, decay: Vec,
    *, nesterov: bool,
) -> None:  # fmt: skip
    """d = gradient + decay * w;  velocity = momentum * velocity + d;  w -= rate * velocity.

    Nesterov's rule looks a step ahead: it moves by momentum * velocity + d instead.
    """
    rate = step.spread(RATE) * factor
    for i in loop(w.shape[0], step=LANES):
        weight = w[i]
        d = fma(decay, weight, gradient[i])
        velocity[i] = v = fma(momentum, velocity[i], d)
        w[i] = fma(-rate, fma(momentum, v, d) if nesterov else v, weight)


@vector_kernel
def adam_step(
    w: View, gradient: View, mean: View, square: View, step: View,
    factor: Vec, b1: Vec, b2: Vec, eps: Vec, decay: Vec, *, decoupled: bool,
) -> None:  # fmt: skip
    """Move each weight by its gradient's running mean over the root of its running mean square.

    d = gradient + decay * w      mean += (1 - b1) * (d - mean)      square likewise, of d * d
    w -= rate * factor * mean / (sqrt(square) + eps), both corrected for their start at 0

    AdamW's decay is `decoupled`: it stays out of d, and shrinks w by rate * factor * decay * w.
    """
    rate = step.spread(RATE) * factor * step.spread(MEAN_CORRECTION)
    shrinking = step.spread(RATE) * factor * decay
    correction = step.spread(SQUARE_CORRECTION)
    for i in loop(w.shape[0], step=LANES):
        weight = w[i]
        if decoupled:
            d, weight = gradient[i], fma(-shrinking, weight, weight)
        else:
            d = fma(decay, weight, gradient[i])
        mean[i] = m = fma(b1, mean[i] - d, d)
        square[i] = v = fma(b2, square[i] - d * d, d * d)
        w[i] = weight - rate * m / ((v * correction).apply("sqrt") + eps)
