"""Direct convolution: im2col and gemm, except that the column matrix is never written out.

Its entry for a pixel and a tap lies at (the pixel's offset + the tap's offset) in the strip, so
the register tile reads it from there.
"""

from collections.abc import Iterable

from darkpy.engine.kernels.convolution.method import (
    Method,
    PackedBlock,
    accumulate_columns,
    multiply_columns,
)
from darkpy.engine.kernels.moves import windows
from darkpy.engine.runtime.memory import Floats
from darkpy.engine.runtime.target import LANES


class Direct(Method):
    def cycles(self, inputs: int, outputs: int, weights: int) -> float:
        return (self.rows * self.columns * weights / 2 + outputs) / LANES

    def load(self, strip: Floats) -> Floats:
        return windows(strip, (self.rows, self.columns), (self.stride_y, self.stride_x))[None]

    def multiply(self, loaded: Floats, weights: Iterable[PackedBlock], out: Floats) -> None:
        multiply_columns(loaded, weights, _as_matrix(out))

    def accumulate(
        self, loaded: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool
    ) -> None:
        accumulate_columns(loaded, _as_matrix(d_out), gradient, add)


def _as_matrix(maps: Floats) -> Floats:
    return maps.reshape((1, -1, maps.shape[3]), copy=False)
