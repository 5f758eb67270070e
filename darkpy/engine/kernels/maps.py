"""Feature maps as the kernels see them, and the cheap steps that wait until a strip is read.

Maps are (images, height, width, channels): a vector holds neighbouring channels of one pixel. The
channels are padded to whole vectors, with finite numbers that nobody uses and a gradient of zero.

A step such as y = activation(z * scale + shift) is cheap beside a trip to memory. So only z is
stored, and the step runs on each strip that a later operation reads.
"""

from dataclasses import dataclass

from darkpy.engine.kernels.moves import copy
from darkpy.engine.kernels.pointwise import activate, mix, multiply_elements
from darkpy.engine.kernels.pooling import max_unpool, pooled_part
from darkpy.engine.kernels.strips import Part, Source
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime.memory import Floats
from darkpy.engine.runtime.target import LANES


def channels_of(rows: Floats | None, part: Part) -> Floats | None:
    """A part's columns, in rows that have a number for each channel."""
    return None if rows is None else rows[..., part[3]]


@dataclass(eq=False)
class Maps(Source):
    """activation(z * scale + shift)."""

    z: Floats
    affine: Floats | None = None  # (rows, channels), with the scale and shift: see batchnorm.py
    activation: str = "linear"

    def __post_init__(self) -> None:
        self.shape = self.z.shape

    def stored(self) -> Floats | None:
        return self.z if self.affine is None and self.activation == "linear" else None

    def arrays(self) -> list[Floats]:
        return [self.z]

    def write(self, part: Part, out: Floats, plus: Floats | None = None) -> None:
        if self.shape[3] % LANES:  # the image itself, whose few channels are not padded
            copy(self.z[part], out)
        else:
            activate(self.z[part], channels_of(self.affine, part), self.activation, out, plus)


class Product(Source):
    """a * b, element by element."""

    def __init__(self, a: Maps, b: Maps) -> None:
        self.a, self.b, self.shape = a, b, a.shape

    def write(self, part: Part, out: Floats) -> None:
        multiply_elements(self.a.read(part, "factor"), self.b.read(part, "other factor"), out)


class Mixture(Source):
    """factors[0] * g + factors[1] * z + factors[2], which is batchnorm's backward step."""

    def __init__(self, g: Floats, z: Floats, factors: Floats) -> None:
        self.g, self.z, self.factors, self.shape = g, z, factors, z.shape

    def arrays(self) -> list[Floats]:
        return [self.g, self.z]

    def write(self, part: Part, out: Floats) -> None:
        mix(self.g[part], self.z[part], self.factors[:, part[3]], out)


class Unpooled(Source):
    """The gradient g of `pooled`, sent back to the winners in z; with `factors`, its Mixture."""

    def __init__(
        self, z: Floats, pooled: Floats, g: Floats, window: Window, factors: Floats | None
    ) -> None:
        self.z, self.pooled, self.g, self.window, self.factors = z, pooled, g, window, factors
        self.shape, self.row_step = z.shape, window.size

    def arrays(self) -> list[Floats]:
        return [self.g, self.z, self.pooled]

    def write(self, part: Part, out: Floats) -> None:
        small, factors = pooled_part(part, self.window), channels_of(self.factors, part)
        pooled, g = self.pooled[small], self.g[small]
        max_unpool(self.z[part], pooled, g, factors, out, window=self.window, add=False)
