"""Checking the arrays that a caller gives the network."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from darkpy.config.options import InputOptions
from darkpy.errors import DarkpyError
from darkpy.layers import Layer
from darkpy.ops import Tensor

FULL_SCALE = {"B": 255, "H": 65535, "f": 1}  # by dtype


class Images(NamedTuple):
    """Checked images: contiguous, and (n, C, H, W) if planar or else (n, H, W, C)."""

    array: np.ndarray
    planar: bool

    @property
    def size(self) -> tuple[int, int]:
        """Their width and height."""
        height, width = self.array.shape[2:] if self.planar else self.array.shape[1:3]
        return width, height

    def mirrored(self, rows: np.ndarray) -> "Images":
        return Images(np.flip(self.array[rows], 3 if self.planar else 2).copy(), self.planar)


def normalise_images(
    images: Images, rows: np.ndarray, input: InputOptions, dtype: Any = np.float32
) -> Tensor:
    """The first layer's input: (pixel - mean) / std, with the channels last."""
    scale, shift = normalisation(input, images.array.dtype.char).astype(dtype)
    pixels = images.array[rows].transpose(0, 2, 3, 1) if images.planar else images.array[rows]
    return np.ascontiguousarray(pixels, dtype) * scale + shift


def normalisation(input: InputOptions, dtype: str) -> np.ndarray:
    """Each channel's scale and shift, which turn pixels of this type into (x - mean) / std."""
    mean, std = np.array(input.mean), np.array(input.std)
    return np.array([1 / (FULL_SCALE[dtype] * std), -mean / std])


def normalisations(input: InputOptions) -> dict[str, Tensor]:
    return {dtype: normalisation(input, dtype).astype(np.float32) for dtype in FULL_SCALE}


def input_of(first: Layer, input: InputOptions) -> InputOptions:
    """The input of a pass that begins at this layer. Further in, maps are taken as they are."""
    if first.index == 0:
        return input
    channels, height, width = first.input_shape
    mean, std = (0.0,) * channels, (1.0,) * channels
    return replace(input, channels=channels, height=height, width=width, mean=mean, std=std)


def check_planar(x: Any, input: InputOptions) -> Images:
    expected = (input.channels, input.height, input.width)
    if not isinstance(x, np.ndarray) or x.dtype.kind != "f" or x.shape[1:] != expected:
        raise _wrong_array(x, "float32 in 0..1", expected)
    if x.dtype != np.float32 or not (x.flags.c_contiguous and x.flags.aligned):
        x = np.array(x, np.float32, order="C")
    return Images(x, True)


def check_channels_last(x: Any, input: InputOptions) -> Images:
    expected = (input.height, input.width, input.channels)
    known = isinstance(x, np.ndarray) and x.dtype.char in FULL_SCALE and x.dtype.isnative
    if not known or x.shape[1:] != expected:
        raise _wrong_array(x, "uint8, uint16 or float32", expected)
    return Images(x if x.flags.c_contiguous and x.flags.aligned else x.copy(), False)


def _wrong_array(x: Any, types: str, shape: tuple[int, ...]) -> DarkpyError:
    given = f"{x.dtype} of shape {x.shape}" if isinstance(x, np.ndarray) else type(x).__name__
    return DarkpyError(f"expected an array of {types}, of shape (n, {str(shape)[1:]}, not {given}")
