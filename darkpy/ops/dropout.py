"""Dropout's random mask."""

import numpy as np

from darkpy.engine.kernels.sampling import draw_mask
from darkpy.ops.operation import Tensor, operation, rows


@operation()
def dropout_mask(like: Tensor, seed: Tensor, probability: float) -> Tensor:
    """0 with that probability, and otherwise 1 / (1 - probability). The same seed repeats it."""
    mask = np.empty(like.shape, like.dtype)
    draw_mask.run_now(seed, 0, like.shape[-1], float(probability), rows(mask))
    return mask
