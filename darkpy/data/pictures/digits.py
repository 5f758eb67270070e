"""Making a picture of one digit look like MNIST's, by the steps that MNIST's makers took."""

import numpy as np
from PIL import Image, ImageFilter

BOX = 20 / 28  # of the input's side, which the digit's longer side fills
WORKING_SIDE = 1024  # a larger picture is reduced to this first
GRID = 32  # cells along the longer side, in which the ground's brightness is measured
FAINT = 0.25  # of the strongest ink: anything fainter is the ground's own grain
LEAST_INK = 0.1  # of the digit's area: a pen's thin line is thickened until it covers this much


def has_black_ground(pixels: np.ndarray) -> bool:
    """Whether the median is dark. Counting is much quicker, and mostly decides."""
    dark = np.iinfo(pixels.dtype).max // 16
    return bool(2 * np.count_nonzero(pixels <= dark) > pixels.size or np.median(pixels) <= dark)


def are_like_mnist(images: np.ndarray) -> bool:
    """Whether images (n, H, W, C) have a black ground, and ink that mostly just fills the box."""
    is_ink = images.max(axis=3) > np.iinfo(images.dtype).max * FAINT
    fills = np.maximum(is_ink.any(axis=1).mean(axis=1), is_ink.any(axis=2).mean(axis=1))
    return has_black_ground(images) and bool(np.median(abs(fills - BOX)) < 0.05)


def as_mnist(grey: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """(H, W) uint8: white ink on black, fitted into the box, with its centre of mass in the middle.

    `grey` has mode L. Its ink may be dark or light, and its ground unevenly lit.
    """
    result, ink = Image.new("L", size), _ink(grey)
    if not ink.any():
        return np.asarray(result)
    (top, bottom), (left, right) = _extent(ink > 0)
    digit = Image.fromarray(np.rint(255 * ink[top:bottom, left:right]).astype(np.uint8))
    digit = _thickened(digit)
    scale = BOX * min(size[0] / digit.width, size[1] / digit.height)
    width, height = (max(1, round(scale * side)) for side in digit.size)
    small = np.asarray(digit.resize((width, height), Image.Resampling.BOX), np.float32)
    if mass := small.sum():
        x, y = small.sum(axis=0) @ np.arange(width), small.sum(axis=1) @ np.arange(height)
        corner = round(size[0] / 2 - x / mass), round(size[1] / 2 - y / mass)
        result.paste(Image.fromarray(np.rint(small * 255 / small.max()).astype(np.uint8)), corner)
    return np.asarray(result)


def _ink(grey: Image.Image) -> np.ndarray:
    """(h, w) in 0..1: how far each pixel stands out from the ground around it."""
    pixels = np.asarray(grey.filter(ImageFilter.GaussianBlur(max(grey.size) / 1000)), np.float32)
    cells = [max(1, round(GRID * side / max(grey.size))) for side in grey.size]
    coarse = grey.resize((cells[0], cells[1]), Image.Resampling.BOX)
    ground = coarse.filter(ImageFilter.MedianFilter(GRID // 2 - 1))  # which passes over strokes
    difference = pixels - np.asarray(ground.resize(grey.size, Image.Resampling.BILINEAR))
    ink = np.sign((difference**3).sum()) * difference  # ink lies further out than grain or shade
    return ((ink / max(ink.max(), 16) - FAINT) * 2).clip(0, 1)


def _extent(is_ink: np.ndarray) -> list[tuple[int, int]]:
    """The digit's rows and columns. Specks, which lie apart and hold little ink, are left out."""
    spans = []
    for _ in range(2):
        amounts = is_ink.sum(axis=1)
        rows = np.flatnonzero(amounts)
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        most = max(amounts[run].sum() for run in runs)
        kept = np.concatenate([run for run in runs if amounts[run].sum() >= most / 10])
        spans.append((int(kept[0]), int(kept[-1]) + 1))
        is_ink = is_ink[slice(*spans[-1])].T
    return spans


def _thickened(digit: Image.Image) -> Image.Image:
    """Shrunk as it is, a thin line would be far thinner than any of MNIST's."""
    side, margin = 100, 4
    scale = side / max(digit.size)
    width, height = (max(1, round(scale * length)) for length in digit.size)
    canvas = Image.new("L", (width + 2 * margin, height + 2 * margin))
    canvas.paste(digit.resize((width, height), Image.Resampling.BOX), (margin, margin))
    for _ in range(margin):
        if np.asarray(canvas).sum() / 255 < LEAST_INK * side * side:
            canvas = canvas.filter(ImageFilter.MaxFilter(3))
    return canvas.crop(canvas.getbbox())
