"""Direct convolution: im2col and gemm, except that the column matrix is never written out.

Its entry for a pixel and a tap lies at (the pixel's offset + the tap's offset) in the strip, so
the register tile reads it from there, by way of two tables.
"""

from functools import lru_cache

import numpy as np

from darkpy.kernels.convolution.method import Allocate, Method, Store, as_matrix
from darkpy.kernels.memory import Floats
from darkpy.kernels.target import LANES
from darkpy.kernels.tile import as_panels, multiply, panel_runs

PIXEL_BLOCK = 128  # pixels summed at a time for the gradient: each takes a first-level cache line


@lru_cache(maxsize=256)
def _offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    """The offset, in floats, of each element of an array with that shape and strides in bytes."""
    return np.tensordot(np.array(strides) // 4, np.indices(shape), 1).ravel()


class Direct(Method):
    def cycles(self, inputs: int, outputs: int) -> tuple[float, float]:
        return 0, (self.matrices * inputs / 2 + 1) * outputs / LANES

    def make_store(self, inputs: int, outputs: int, allocate: Allocate) -> Store:
        store = []
        for run, width in panel_runs(outputs):  # within a panel, all taps and inputs in a row
            panels = allocate((run.stop - run.start) // width, self.matrices, inputs, width)
            store.append((run, panels.swapaxes(0, 1)))
        return store

    def multiply(self, loaded: Floats, store: Store, out: Floats) -> None:
        pixels, taps = self._tables(loaded, store, out)
        for outputs, panels in store:
            c = as_panels(as_matrix(out)[None, :, outputs], panels.shape[3])
            multiply(loaded[0], _one_matrix(panels), c, offsets=(pixels, taps))

    def accumulate(self, loaded: Floats, d_out: Floats, store: Store, add: bool) -> None:
        pixels, taps = self._tables(loaded, store, d_out)
        for outputs, panels in store:  # swapping the tables transposes the column matrix
            b = as_panels(as_matrix(d_out)[None, :, outputs], panels.shape[3])
            multiply(loaded[0], b, _one_matrix(panels), add, (taps, pixels), PIXEL_BLOCK)

    def _tables(self, strip: Floats, store: Store, out: Floats) -> tuple[np.ndarray, np.ndarray]:
        image, row, column, channel = strip.strides
        pixels = _offsets(out.shape[:3], (image, row * self.stride_y, column * self.stride_x))
        taps = _offsets((self.rows, self.columns, store[0][1].shape[2]), (row, column, channel))
        return pixels, taps


def _one_matrix(panels: Floats) -> Floats:
    """(taps, panels, inputs, width) seen as (1, panels, taps * inputs, width)."""
    return panels.swapaxes(0, 1).reshape((1, panels.shape[1], -1, panels.shape[3]), copy=False)
