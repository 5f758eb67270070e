"""The decoded images of a Listing, and what is measured on them.

Each image has a summary: size, checksum, mean and thumbnail. Together they have an appearance, by
which a new image is noticed to be unlike them, such as dark on light for light on dark.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from darkpy.boxes import letterbox_place
from darkpy.data.listing import Listing
from darkpy.data.pictures.decoding import pixels_of
from darkpy.data.pictures.images import View, invert, preprocess, widen

Appearance = dict[str, list[float]]  # each feature's lowest and highest usual value

THUMBNAIL = 16  # pixels a side
MARGIN = 0.15  # how far beyond the usual range a feature may lie, for pixels in 0..1


@dataclass(frozen=True)
class Pixels:
    listing: Listing
    view: View
    held: np.ndarray  # (k, H, W, C): the first k images. The others are decoded when needed
    summaries: np.ndarray  # (n,) of summary_type
    problems: dict[int, str]  # for the row of each unreadable image, the reason
    threads: int

    @property
    def complete(self) -> bool:
        return len(self.held) == len(self.listing)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """A copy of the images in `rows`, as (len(rows), H, W, C)."""
        if self.complete:
            return self.held[rows]
        images = np.empty((len(rows), *self.view.shape), self.held.dtype)
        is_held = rows < len(self.held)
        images[is_held] = self.held[rows[is_held]]
        images[~is_held] = self.decode(rows[~is_held], self.view)
        return images

    def decode(self, rows: np.ndarray, view: View) -> np.ndarray:
        """Decode the images in `rows` anew."""
        images = np.empty((len(rows), *view.shape), self.held.dtype)
        pictures = (self.listing.images[row] for row in rows)
        for i, pixels in enumerate(pixels_of(pictures, view, self.threads)):
            images[i] = widen(pixels, images.dtype)
        return images


def summary_type(channels: int) -> np.dtype:
    return np.dtype(
        [
            ("stamp", np.uint64),  # by which the cache knows that the picture has not changed
            ("size", np.int32, 2),  # the original's width and height
            ("checksum", np.uint32, 2),
            ("mean", np.float32, (channels,)),  # of pixels in 0..1
            ("mean_square", np.float32, (channels,)),
            ("thumbnail", np.uint8, THUMBNAIL**2),  # grey, spread over 0..255
        ]
    )


def summarise(images: np.ndarray, sizes: np.ndarray, view: View) -> np.ndarray:
    """Sum up images (n, H, W, C) whose originals had `sizes` (n, 2) and are seen through `view`."""
    n, height, width, channels = images.shape
    summaries = np.zeros(n, summary_type(channels))
    summaries["size"] = sizes
    summaries["checksum"] = [(zlib.crc32(image), zlib.adler32(image)) for image in images]
    if view.resize == "crop" and images.shape[1:] != view.shape:
        images = np.array([_centre(*pair, view) for pair in zip(images, sizes, strict=True)])
    x = images.reshape(n, height, width * channels).astype(np.float32)
    white = float(np.iinfo(images.dtype).max)

    bands = _box_filter(height) @ x  # (n, 16, W * C): the means of 16 bands of rows
    by_channel = np.tile(np.eye(channels, dtype=np.float32) / width, (width, 1))  # (W * C, C)
    summaries["mean"] = np.einsum("nyx->nx", bands) @ by_channel / THUMBNAIL / white
    summaries["mean_square"] = np.einsum("nyx,nyx->nx", x, x) @ by_channel / height / white**2

    grey = (bands @ _box_filter(width).T.repeat(channels, axis=0)).reshape(n, -1)  # (n, 256)
    if view.resize == "letterbox":  # the bars would make all pictures alike
        grey = np.array([_without_bars(*pair) for pair in zip(images, sizes, strict=True)])
    grey -= grey.min(axis=1, keepdims=True)
    contrast = grey.max(axis=1, keepdims=True)
    summaries["thumbnail"] = grey * np.where(contrast > 0.5, 255 / np.maximum(contrast, 0.5), 0)
    return summaries


@cache
def _box_filter(length: int) -> np.ndarray:
    """(16, length): row i averages the i-th sixteenth of `length` pixels."""
    edges = np.linspace(0, length, THUMBNAIL + 1, dtype=np.float32)[:, None]
    covered = (edges - np.arange(length, dtype=np.float32)).clip(0, 1)
    return np.diff(covered, axis=0) * (THUMBNAIL / length)


def _without_bars(image: np.ndarray, size: np.ndarray) -> np.ndarray:
    """(256,): the picture within a letterboxed image, in grey, averaged down to a thumbnail."""
    left, top, width, height = letterbox_place(size.tolist(), image.shape[1::-1])
    picture = image[top : top + height, left : left + width].sum(axis=2, dtype=np.float32)
    return (_box_filter(height) @ picture @ _box_filter(width).T).ravel()


def _centre(whole: np.ndarray, size: np.ndarray, view: View) -> np.ndarray:
    """The part that `view` crops, of a picture that was stored whole for augmentation's sake."""
    height, width, channels = whole.shape
    wider = size[0] * view.height / (size[1] * view.width)
    left, top = int(width * max(0, 1 - 1 / wider) / 2), int(height * max(0, 1 - wider) / 2)
    if left == top == 0:
        return whole
    return preprocess(whole[top : height - top, left : width - left], View(width, height, channels))


def measure_appearance(batches: Iterable[np.ndarray]) -> Appearance:
    """From some batches of training images."""
    samples = list(map(features, batches))
    merged = {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
    return {name: np.quantile(v, (0.001, 0.999)).round(4).tolist() for name, v in merged.items()}


def features(images: np.ndarray) -> dict[str, np.ndarray]:
    """A few numbers for each of the images (n, H, W, C), from a grid of about 16x16 pixels."""
    grid = images[:, :: max(1, images.shape[1] // 16), :: max(1, images.shape[2] // 16)]
    white = np.iinfo(images.dtype).max * images.shape[3]
    grey = grid @ np.full(images.shape[3], 1 / white, np.float32)
    edges = np.concatenate([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], axis=1)
    return {"background": edges.mean(axis=1), "brightness": grey.mean(axis=(1, 2))}


def unlike_training(images: np.ndarray, appearance: Appearance) -> list[str | None]:
    """A remark for each image that is far from the training images, and None for the others."""
    remarks: list[str | None] = [None] * len(images)
    excess = _excess(images, appearance)
    for i in np.flatnonzero(abs(excess) > MARGIN):
        remark = f"unlike the training data: it is much {'lighter' if excess[i] > 0 else 'darker'}"
        # A photo of paper is grey, not white, so its negative need only come much nearer.
        if abs(_excess(invert(images[i : i + 1]), appearance)[0]) < abs(excess[i]) * 0.75:
            remark += "; if light and dark are swapped, try --invert"
        remarks[i] = remark
    return remarks


def _excess(images: np.ndarray, appearance: Appearance) -> np.ndarray:
    """How far each image's most unusual feature lies above (+) or below (-) its usual range."""
    worst = np.zeros(len(images))
    for name, values in features(images).items():
        if name in appearance:
            beyond = values - values.clip(appearance[name][0], appearance[name][1])
            worst = np.where(abs(beyond) > abs(worst), beyond, worst)
    return worst
