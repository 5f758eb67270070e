"""Checking whole numbers that a caller gives, before kernels use them unchecked."""

from typing import Any

import numpy as np

from darkpy.errors import DarkpyError


def check_indices(what: str, indices: Any, count: int, limit: int) -> np.ndarray:
    indices = np.asarray(indices)
    if indices.shape != (count,) or indices.dtype.kind not in "iu":
        raise DarkpyError(
            f"expected {count} integer {what}, not {indices.dtype} of shape {indices.shape}"
        )
    indices = indices.astype(np.int64, copy=False)
    if np.maximum.reduce(indices.view(np.uint64)) >= limit:  # so seen, negative numbers are huge
        raise DarkpyError(
            f"{what} must lie in 0..{limit - 1}, but span {indices.min()}..{indices.max()}"
        )
    return indices
