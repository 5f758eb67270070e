"""In inference, the steps that follow a convolution can run on its sums before they are stored."""

import math
from typing import NamedTuple

from darkpy.engine.kernels.maps import Part
from darkpy.engine.kernels.normalisation import SCALE, SHIFT
from darkpy.engine.kernels.pointwise import activate
from darkpy.engine.runtime.memory import Floats
from darkpy.engine.runtime.simd import Int, Vec, View, at_least, at_most, fma

# Activations of the form min(max(x, slope * x), top), as (slope, top). One kernel serves them all.
BENDS = {
    "linear": (1.0, math.inf),
    "relu": (0.0, math.inf),
    "relu6": (0.0, 6.0),
    "leaky": (0.1, math.inf),
    "revleaky": (0.1, math.inf),
    "relie": (0.01, math.inf),
}


class Epilogue(NamedTuple):
    """y = activation(z * scale + shift), with other maps added before or after the activation."""

    affine: Floats
    activation: str
    plus: Floats | None = None
    plus_first: bool = False

    def of(self, part: Part) -> "Epilogue":
        plus = None if self.plus is None else self.plus[part]
        return self._replace(affine=self.affine[:, part[3]], plus=plus)


def write_epilogue(
    z: Vec, affine: View, c: Int | int, slope: Vec, top: Vec,
    plus: Vec | None = None, plus_first: bool = False,
) -> Vec:  # fmt: skip
    y = fma(z, affine[SCALE, c], affine[SHIFT, c])
    if plus and plus_first:
        y += plus
    y = at_most(at_least(y, y * slope), top)
    return y + plus if plus and not plus_first else y


def apply_epilogue(z: Floats, epilogue: Epilogue, y: Floats) -> None:
    """For methods whose own kernels cannot: a pass over a strip that is still in cache."""
    affine, name, plus, plus_first = epilogue
    activate(z, affine, "linear" if plus_first else name, y, plus)
    if plus_first:
        activate(y, None, name, y)
