"""What `width=auto`, `height=auto` and `epochs=auto` come to, for a new run's pictures."""

import math
from typing import NamedTuple

import numpy as np

from darkpy.config import Config
from darkpy.errors import counted, log

STEP = 32  # Usual nets halve their maps five times, so a side is a multiple of this.
# The side of a square input of the same area. A smaller one learns less, and a larger is slow.
SMALLEST, LARGEST = 256, 544
# The input pixels across a small object: with fewer it is missed, and more are of little use.
FEWEST_ACROSS, ENOUGH_ACROSS = 12, 24
MOST_EPOCHS = 40


class Budget(NamedTuple):
    """How much training a task's bundled cfg needs, and is worth."""

    effort: float = 440  # the epochs, times the square root of the number of pictures
    most_pixels: float = math.inf  # that the net is shown of one picture, in all its epochs
    fewest_steps: int = 0
    may_enlarge: bool = True  # whether small objects are worth an input larger than the pictures

    def epochs(self, pictures: int, pixels: int, batch: int) -> int:
        """Ten times the pictures take about three times as long."""
        usual = min(math.ceil(self.effort / math.sqrt(pictures)), MOST_EPOCHS)
        fewest = math.ceil(self.fewest_steps / math.ceil(pictures / batch))
        return max(round(min(usual, self.most_pixels / pixels)), fewest, 1)


def sized(
    config: Config, pictures: int, sizes: np.ndarray, detail: float | None, budget: Budget
) -> Config:
    """The cfg with a number for each of those keys that is `auto`.

    sizes   (n, 2): the width and height of some of the pictures
    detail  the width of the small objects in them, as a share of their picture's `side`
    """
    keys, input = config.auto_sizes, config.net.input
    own = float(np.median(side(sizes)))
    aspect = math.exp(np.mean(np.log(sizes[:, 0] / sizes[:, 1])))
    chosen = min(input_side(own, detail), math.inf if budget.may_enlarge else own)
    width = chosen * math.sqrt(aspect) if "height" in keys else input.height * aspect
    height = chosen / math.sqrt(aspect) if "width" in keys else input.width / aspect
    values = {
        "width": STEP * max(2, round(width / STEP)),
        "height": STEP * max(2, round(height / STEP)),
    }
    pixels = math.prod(values[key] if key in keys else getattr(input, key) for key in values)
    values["epochs"] = budget.epochs(pictures, pixels, config.net.optimiser.batch)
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
