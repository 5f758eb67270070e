"""A parameter array: stored as the kernels like it, and shown as Darknet's files have it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from darkpy.engine.runtime.memory import Floats
from darkpy.engine.runtime.target import whole_vectors
from darkpy.errors import DarkpyError

Draw = Callable[[np.random.Generator], ArrayLike]


@dataclass(eq=False)
class Param:
    shape: tuple[int, ...]  # Darknet's
    stored_shape: tuple[int, ...]  # its last axis is padded to whole vectors, with zeros
    in_darknet_order: Callable[[Floats], Floats]  # a view of a stored array
    draw: Draw  # the initial values
    trainable: bool = True

    # These are views of the network's flat arrays, in the stored shape.
    value: Floats = field(init=False, repr=False)
    grad: Floats = field(init=False, repr=False)
    state: list[Floats] = field(init=False, repr=False, default_factory=list)  # the optimiser's
    seed: tuple[int, ...] | None = None  # set until the values are first drawn or replaced
    changed: Callable[[], None] = field(default=lambda: None, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> Floats:
        """A copy of the values, in Darknet's order. Assign to it to change them."""
        self.initialise()
        return self.read(self.value)

    @values.setter
    def values(self, new: ArrayLike) -> None:
        self.write(self.value, new)
        self.seed = None
        self.changed()

    @property
    def gradient(self) -> Floats:
        """A copy of the mean loss's gradient, from the latest backward pass."""
        return self.read(self.grad) if hasattr(self, "grad") else np.zeros(self.shape, np.float32)

    def initialise(self) -> None:
        """Draw the initial values. That is put off, since loading weights makes it needless."""
        if self.seed is not None:
            self.values = self.draw(np.random.default_rng(self.seed))

    def read(self, stored: Floats) -> Floats:
        return self.in_darknet_order(stored).copy().reshape(self.shape)

    def write(self, stored: Floats, new: ArrayLike) -> None:
        new, view = np.asarray(new), self.in_darknet_order(stored)
        if new.shape not in (self.shape, (self.size,)) or new.dtype.kind not in "fiu":
            raise DarkpyError(
                f"expected numbers of shape {self.shape}, not {new.dtype} {new.shape}"
            )
        view[...] = new.reshape(view.shape)


def make_vector(length: int, start: float, trainable: bool = True) -> Param:
    """One value for each channel."""
    return Param(
        (length,),
        (whole_vectors(length),),
        lambda stored: stored[:length],
        lambda _: np.full(length, start),
        trainable,
    )
