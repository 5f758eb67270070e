"""What `width=auto`, `height=auto` and `epochs=auto` come to, for a new run's pictures."""

import math

import numpy as np

from darkpy.config import Config
from darkpy.errors import counted, log

STEP = 32  # Usual nets halve their maps five times, so a side is a multiple of this.
# The side of a square input of the same area. A smaller one learns less, and a larger is slow.
SMALLEST, LARGEST = 256, 544
# The input pixels across a small object: with fewer it is missed, and more are of little use.
FEWEST_ACROSS, ENOUGH_ACROSS = 12, 20
MOST_EPOCHS = 40


def sized(
    config: Config, pictures: int, sizes: np.ndarray, detail: float | None, effort: float
) -> Config:
    """The cfg with a number for each of those keys that is `auto`.

    sizes   (n, 2): the width and height of some of the pictures
    detail  the width of the small objects in them, as a share of their picture's `side`
    effort  the epochs, times the square root of the number of pictures
    """
    keys, input = config.auto_sizes, config.net.input
    own = float(np.median(side(sizes)))
    aspect = math.exp(np.mean(np.log(sizes[:, 0] / sizes[:, 1])))
    chosen = input_side(own, detail)
    width = chosen * math.sqrt(aspect) if "height" in keys else input.height * aspect
    height = chosen / math.sqrt(aspect) if "width" in keys else input.width / aspect
    values = {
        "width": STEP * max(2, round(width / STEP)),
        "height": STEP * max(2, round(height / STEP)),
        # So ten times the pictures take about three times as long.
        "epochs": min(math.ceil(effort / math.sqrt(pictures)), MOST_EPOCHS),
    }
    values = {key: values[key] for key in keys}
    typical = f"{own * math.sqrt(aspect):.0f}x{own / math.sqrt(aspect):.0f}"
    settings = ", ".join(f"{key}={value}" for key, value in values.items())
    note = f"for {counted(pictures, 'picture')} of about {typical}, darkpy chose {settings}"
    log.info("%s; --set gives others", note)
    return config.with_net(**values)


def side(sizes: np.ndarray) -> np.ndarray:
    """That of a square with each picture's area."""
    return np.sqrt(sizes.prod(axis=-1, dtype=float))


def input_side(own: float, detail: float | None) -> float:
    """Pictures shrink as far as their small objects allow, and grow only if those need it."""
    if not detail:
        return min(own, LARGEST)
    shrunk = min(own, max(ENOUGH_ACROSS / detail, SMALLEST))
    return min(max(shrunk, FEWEST_ACROSS / detail), LARGEST)
