"""The two loops over a mask's pixels. No bounds are checked."""

import numpy as np

from darkpy.engine.runtime.jit import kernel


@kernel
def read_runs(
    runs: np.ndarray, values: np.ndarray, width: int, height: int, warp: np.ndarray, out: np.ndarray
) -> None:
    """out[y, x] = the value of the mask's pixel that holds warp @ (x, y, 1), if one does.

    Most pixels lie in the same run as the one before, and only the others need a search.
    """
    start, end, value = np.int64(0), np.int64(0), values[0]  # of the latest run
    for y in range(out.shape[0]):
        u0, v0 = warp[0, 1] * y + warp[0, 2], warp[1, 1] * y + warp[1, 2]
        for x in range(out.shape[1]):
            u, v = warp[0, 0] * x + u0, warp[1, 0] * x + v0
            if not (0 <= u < width and 0 <= v < height):
                continue
            position = int(v) * width + int(u)
            if not start <= position < end:
                low, high = 0, len(runs) - 1
                while low < high:
                    middle = (low + high) // 2
                    low, high = (low, middle) if position < runs[middle, 0] else (middle + 1, high)
                start, end = np.int64(runs[low - 1, 0] if low else 0), np.int64(runs[low, 0])
                value = values[runs[low, 1]]
            out[y, x] = value


@kernel
def choose_classes(
    scores: np.ndarray, best: np.ndarray, across: np.ndarray, down: np.ndarray, out: np.ndarray
) -> None:
    """out[y, x] = the class with the highest score at (across[x], down[y]), read bilinearly.

    `scores` is (h, w, classes), and `best` (h, w) is its argmax. The enlarged scores are never
    stored. Between four cells that agree their class wins, so only outlines need any blending.
    """
    height, width, classes = scores.shape
    for y in range(len(down)):
        top = int(down[y])
        bottom, lower = min(top + 1, height - 1), down[y] - top
        for x in range(len(across)):
            left = int(across[x])
            right, later = min(left + 1, width - 1), across[x] - left
            out[y, x] = best[top, left]
            if best[top, left] == best[top, right] == best[bottom, left] == best[bottom, right]:
                continue
            highest = -np.inf
            for c in range(classes):
                above = scores[top, left, c] * (1 - later) + scores[top, right, c] * later
                below = scores[bottom, left, c] * (1 - later) + scores[bottom, right, c] * later
                score = above * (1 - lower) + below * lower
                if score > highest:
                    highest, out[y, x] = score, c
