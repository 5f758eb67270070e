"""A layer's parameter, as files and users see it: in Darknet's order, and as copies."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from darkpy.errors import DarkpyError
from darkpy.ops import Tensor


@dataclass
class Version:
    """Counts the changes to a net, so that what is made from it can be kept until the next."""

    number: int = 0  # of all changes
    settings: int = 0  # of those to a number that is no parameter, such as dropout's `probability`


@dataclass(eq=False)
class Param:
    shape: tuple[int, ...]  # in Darknet's order
    draw: Callable[[np.random.Generator], ArrayLike]  # gives the first values
    trainable: bool = True
    # If the layer computes with another layout: its shape, and how to view it in Darknet's order.
    array_shape: tuple[int, ...] = ()
    in_darknet_order: Callable[[Tensor], Tensor] = lambda array: array

    # The network fills these in. For `weights`, the arrays are layer.weights and layer.d_weights.
    array: Tensor = field(init=False, repr=False)
    d_array: Tensor | None = field(init=False, repr=False, default=None)
    version: Version = field(init=False, repr=False)
    seed: tuple[int, ...] | None = None  # until the first values are drawn or assigned
    is_drawn: bool = True  # until other values are assigned or learnt

    def __post_init__(self) -> None:
        self.shape = tuple(np.ravel(self.shape).tolist()) or (1,)  # from a number, or from () too
        self.array_shape = self.array_shape or self.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> Tensor:
        """A copy of the values, in Darknet's order. Assign to it to change them."""
        self.initialise()
        return self.read(self.array)

    @values.setter
    def values(self, new: ArrayLike) -> None:
        self.write(self.array, new)
        self.seed, self.is_drawn = None, False
        self.version.number += 1

    @property
    def gradient(self) -> Tensor:
        """A copy of the mean loss's gradient, from the latest backward pass."""
        return np.zeros(self.shape, np.float32) if self.d_array is None else self.read(self.d_array)

    def initialise(self) -> None:
        """Draw the first values. That is put off, since loading weights makes it needless."""
        if self.seed is not None:
            self.write(self.array, self.draw(np.random.default_rng(self.seed)))
            self.seed = None

    def read(self, array: Tensor) -> Tensor:
        return self.in_darknet_order(array).copy().reshape(self.shape)

    def write(self, array: Tensor, new: ArrayLike) -> None:
        new, view = np.atleast_1d(new), self.in_darknet_order(array)
        if new.shape not in (self.shape, (self.size,)) or new.dtype.kind not in "fiu":
            raise DarkpyError(
                f"expected numbers of shape {self.shape}, not {new.dtype} {new.shape}"
            )
        view[...] = new.reshape(view.shape)


def make_vector(length: int, start: float, trainable: bool = True) -> Param:
    """One value for each channel."""
    return Param((length,), lambda _: np.full(length, start), trainable)


def make_matrix(
    darknet_shape: tuple[int, ...],
    inputs: tuple[int, int, int],
    draw: Callable[[np.random.Generator], ArrayLike],
) -> Param:
    """Weights with a row for each input, in the order of maps, and a column for each output.

    `inputs` is (channels, height, width). Darknet has the outputs first, and the channels next.
    """
    (channels, height, width), outputs = inputs, darknet_shape[0]

    def in_darknet_order(array: Tensor) -> Tensor:
        return array.reshape(height, width, channels, outputs).transpose(3, 2, 0, 1)

    return Param(darknet_shape, draw, True, (height * width * channels, outputs), in_darknet_order)
