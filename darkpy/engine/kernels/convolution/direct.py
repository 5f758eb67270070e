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
from darkpy.engine.kernels.epilogue import Epilogue
from darkpy.engine.kernels.moves import windows
from darkpy.engine.runtime.memory import Floats


class Direct(Method):
    has_epilogue = True

    def cycles(self, inputs: int, outputs: int, weights: int) -> float:
        taps = self.rows * self.columns
        return self.product_cycles(taps * inputs, outputs, taps * weights)

    def workspace(self, inputs: int, outputs: int) -> float:
        return (self.is_quantised / 2 + self.is_crossed) * self.rows * self.columns * inputs

    def load(self, strip: Floats) -> Floats:
        return windows(strip, (self.rows, self.columns), (self.stride_y, self.stride_x))[None]

    def multiply(
        self, loaded: Floats, weights: Iterable[PackedBlock], out: Floats, epilogue: Epilogue | None
    ) -> None:
        multiply_columns(
            loaded, weights, _as_matrix(out), self.is_quantised, epilogue, self.is_crossed
        )

    def accumulate(
        self, loaded: Floats, d_out: Floats, gradient: Iterable[PackedBlock], add: bool
    ) -> None:
        accumulate_columns(loaded, _as_matrix(d_out), gradient, add, self.is_quantised)


def _as_matrix(maps: Floats) -> Floats:
    return maps.reshape((1, -1, maps.shape[3]), copy=False)
