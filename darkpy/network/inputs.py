"""The way in: a caller's array is checked, and its pixels become the first layer's input."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from darkpy.config.options import InputOptions
from darkpy.errors import DarkpyError
from darkpy.layers import Layer
from darkpy.ops import Tensor

FULL_SCALE = {"B": 255, "H": 65535, "f": 1}  # by dtype


@dataclass(slots=True)
class Images:
    array: np.ndarray  # contiguous, and (n, C, H, W) if planar or else (n, H, W, C)
    planar: bool
    normalisation: Tensor  # (2, C): each channel's scale and shift

    def mirrored(self) -> "Images":
        array = np.flip(self.array, 3 if self.planar else 2).copy()
        return Images(array, self.planar, self.normalisation)


def normalise_images(images: Images, rows: np.ndarray) -> Tensor:
    """The first layer's input: (pixel - mean) / std, with the channels last."""
    scale, shift = images.normalisation
    pixels = images.array[rows].transpose(0, 2, 3, 1) if images.planar else images.array[rows]
    return np.ascontiguousarray(pixels, scale.dtype) * scale + shift


def normalisation(options: InputOptions, full_scale: int = 1) -> np.ndarray:
    """The scales and shifts that turn pixels in 0..full_scale into (x - mean) / std."""
    mean, std = np.array(options.mean), np.array(options.std)
    return np.array([1 / (full_scale * std), -mean / std])


class Input:
    """What a pass that begins at this layer takes. Further in, maps are taken as they are."""

    def __init__(self, first: Layer, options: InputOptions) -> None:
        self.shape = first.input_shape
        unchanged = np.repeat([[1], [0]], self.shape.channels, axis=1)
        self.normalisations = {
            dtype: (unchanged if first.index else normalisation(options, full)).astype(np.float32)
            for dtype, full in FULL_SCALE.items()
        }

    def planar(self, x: Any) -> Images:
        if not isinstance(x, np.ndarray) or x.dtype.kind != "f" or x.shape[1:] != self.shape:
            raise _wrong_array(x, "float32 in 0..1", tuple(self.shape))
        x = np.ascontiguousarray(x, np.float32)
        return Images(x if x.flags.aligned else x.copy(), True, self.normalisations["f"])

    def channels_last(self, x: Any, any_size: bool = False) -> Images:
        known = isinstance(x, np.ndarray) and x.dtype.char in FULL_SCALE and x.dtype.isnative
        size = x.shape[1:3] if known and any_size and x.ndim == 4 else self.shape[1:]
        expected = (*size, self.shape.channels)
        if not known or x.shape[1:] != expected:
            raise _wrong_array(x, "uint8, uint16 or float32", expected)
        x = np.ascontiguousarray(x)
        return Images(x if x.flags.aligned else x.copy(), False, self.normalisations[x.dtype.char])


def _wrong_array(x: Any, types: str, shape: tuple[int, ...]) -> DarkpyError:
    given = f"{x.dtype} of shape {x.shape}" if isinstance(x, np.ndarray) else type(x).__name__
    return DarkpyError(f"expected an array of {types}, of shape (n, {str(shape)[1:]}, not {given}")
