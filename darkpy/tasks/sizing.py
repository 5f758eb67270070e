"""What `auto` comes to in `tile`, `width`, `height` and `epochs`, for a new run's pictures."""

import math
from typing import NamedTuple

import numpy as np

from darkpy.config import Config
from darkpy.config.options import InputOptions
from darkpy.errors import counted, log
from darkpy.tasks.windows import REPEATS

STEP = 32  # Usual nets halve their maps five times, so a side is a multiple of this.
# The side of a square input of the same area. A smaller one learns less, and a larger is slow.
SMALLEST, LARGEST = 256, 544
# The input pixels across a small object: with fewer it is missed, and more are of little use.
FEWEST_ACROSS, ENOUGH_ACROSS = 12, 24
MOST_EPOCHS = 40
WINDOW = 448  # the input's side where there are windows
WORTH_WINDOWS = 1.5  # Pictures that shrink less than this have little more to show.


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


def with_tile(config: Config, sizes: np.ndarray, detail: float | None) -> Config:
    """The cfg with a number for `tile=auto`. The arguments are those of `sized`."""
    if "tile" not in config.auto_sizes:
        return config
    input, own = config.net.input, float(np.median(side(sizes)))
    is_open = {"width", "height"} <= set(config.auto_sizes)
    window = WINDOW if is_open else math.sqrt(input.width * input.height)
    largest = max(window, LARGEST)
    if not detail or detail * largest >= FEWEST_ACROSS or own < WORTH_WINDOWS * largest:
        return config.with_net(tile=0)
    tile = STEP * math.ceil(window * max(1, detail * own / ENOUGH_ACROSS) / STEP)
    log.info(
        f"in whole pictures the small objects would shrink to {detail * largest:.2g} pixels, so "
        f"darkpy chose tile={tile}: the net sees windows of that side; tile=0 turns this off"
    )
    return config.with_net(tile=tile)


def zoom_of_windows(sizes: np.ndarray, input: InputOptions) -> float:
    """How much larger things are in a window than in its typical picture, at one input size."""
    return float(np.median(side(sizes) / side(sizes.clip(max=input.tile or None, min=1))))


def windows_to_try(sizes: np.ndarray, input: InputOptions) -> str:
    """The end of the advice to enlarge the input, if these pictures or windows shrink much."""
    own = float(np.median(side(sizes))) / zoom_of_windows(sizes, input)
    inner = math.sqrt(input.width * input.height)
    tile = STEP * math.ceil(max(inner, own / 4) / STEP)
    return f", or windows, with tile={tile}" if own >= WORTH_WINDOWS * inner else ""


def sized(
    config: Config, pictures: int, sizes: np.ndarray, detail: float | None, budget: Budget
) -> Config:
    """The cfg with a number for each of those keys that is `auto`.

    pictures  how many there are to learn from; with a tile, how many windows
    sizes     (n, 2): the width and height of some of the pictures
    detail    the width of the small objects in them, as a share of their picture's `side`
    """
    if not (keys := [key for key in config.auto_sizes if key != "tile"]):
        return config
    input, noun, repeats = config.net.input, "picture", 1
    if input.tile:
        detail = detail and detail * zoom_of_windows(sizes, input)
        sizes, noun, repeats = np.minimum(sizes, input.tile), "window", REPEATS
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
    # One epoch of overlapping windows teaches about as much as several of pictures.
    epochs = budget.epochs(math.ceil(pictures / repeats), pixels, config.net.optimiser.batch)
    values["epochs"] = math.ceil(epochs / repeats)
    values = {key: values[key] for key in keys}
    typical = f"{own * math.sqrt(aspect):.0f}x{own / math.sqrt(aspect):.0f}"
    settings = ", ".join(f"{key}={value}" for key, value in values.items())
    note = f"for {counted(pictures, noun)} of about {typical}, darkpy chose {settings}"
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
