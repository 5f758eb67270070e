"""Winograd convolution: transform tiles of input and the weights, multiply, and transform back.

For 4 x 4 outputs of a 3 x 3 window it takes 36 multiplications, not 144. Summed over channels,
each of the 36 is a matrix product, so the register tile does them. The transforms cost the same
however many channels there are on the other side, so the method pays when there are enough.
"""

from numpy.lib.stride_tricks import sliding_window_view

from darkpy.kernels.convolution.method import Allocate, Method, Store
from darkpy.kernels.convolution.winograd_matrices import Matrix, apply, matrix
from darkpy.kernels.jit import vector_kernel
from darkpy.kernels.memory import Floats, scratch, staggered
from darkpy.kernels.simd import View, loop
from darkpy.kernels.target import LANES, whole_vectors
from darkpy.kernels.tile import as_panels, multiply, panel_runs


@vector_kernel
def _transform(source: View, target: View, *, weights: Matrix) -> None:
    """target[a, b, c] = weights @ source[a, b, c] @ weights.T; each entry is a row of channels."""
    size = len(weights[0])
    for a in loop(target.shape[0]):
        for b in loop(target.shape[1]):
            for c in loop(target.shape[2]):
                for channel in loop(target.shape[5], step=LANES):
                    tile, out = source.at(a, b, c).skip(channel), target.at(a, b, c).skip(channel)
                    columns = [
                        apply(weights, [tile[i, j, 0] for i in range(size)]) for j in range(size)
                    ]
                    for i, row in enumerate(zip(*columns, strict=True)):
                        for j, value in enumerate(apply(weights, list(row))):
                            out[i, j, 0] = value


class Winograd(Method):
    @property
    def name(self) -> str:
        return f"winograd {self.tile}x{self.tile}"

    @property
    def side(self) -> int:
        """Of a tile of input, and of every transformed tile."""
        return self.tile + self.rows - 1

    @property
    def matrices(self) -> int:
        return self.side**2

    def cycles(self, inputs: int, outputs: int) -> tuple[float, float]:
        points = self.matrices / self.tile**2
        transform = 0.5 * self.side
        load = points * transform * whole_vectors(inputs) / LANES
        return load, points * (inputs / 2 + 1 + 0.75 * transform) * outputs / LANES

    def workspace(self, inputs: int, outputs: int) -> float:
        return (inputs + outputs) * self.matrices / self.tile**2

    def make_store(self, inputs: int, outputs: int, allocate: Allocate) -> Store:
        flat, store = allocate(self.matrices, staggered(inputs * outputs)), []
        for run, width in panel_runs(outputs):
            panels = flat[:, run.start * inputs : run.stop * inputs]
            store.append((run, panels.reshape(self.matrices, -1, inputs, width)))
        return store

    def pack(self, weights: Floats, store: Store) -> None:
        for outputs, panels in store:
            given = as_panels(weights[..., outputs], panels.shape[3])
            self._transform("G", _as_squares(given, self.rows), _as_squares(panels, self.side))

    def unpack(self, store: Store, gradient: Floats) -> None:
        for outputs, panels in store:
            wanted = as_panels(gradient[..., outputs], panels.shape[3])
            self._transform("GT", _as_squares(panels, self.side), _as_squares(wanted, self.rows))

    def load(self, strip: Floats) -> Floats:
        tiles = self._tiles(strip, self.side)
        points, squares = self._points("inputs", tiles)
        self._transform("BT", tiles, squares)
        return points

    def multiply(self, loaded: Floats, store: Store, out: Floats) -> None:
        tiles = self._tiles(out, self.tile)
        points, squares = self._points("outputs", tiles)
        for outputs, panels in store:  # (tiles, inputs) @ (inputs, outputs) at each point
            multiply(loaded, panels, as_panels(points[..., outputs], panels.shape[3]))
        self._transform("AT", squares, tiles)

    def accumulate(self, loaded: Floats, d_out: Floats, store: Store, add: bool) -> None:
        tiles = self._tiles(d_out, self.tile)
        points, squares = self._points("outputs", tiles)
        self._transform("A", tiles, squares)
        for outputs, panels in store:  # (tiles, inputs).T @ (tiles, outputs) at each point
            b = as_panels(points[..., outputs], panels.shape[3])
            multiply(loaded.swapaxes(1, 2), b, panels, add, max_depth=128)

    def _transform(self, name: str, source: Floats, target: Floats) -> None:
        _transform(source, target, weights=matrix(name, self.tile, self.rows))

    def _tiles(self, maps: Floats, side: int) -> Floats:
        """(images, rows, columns, C) seen as (images, tiles down, tiles across, side, side, C)."""
        windows = sliding_window_view(maps, (side, side), axis=(1, 2))
        return windows[:, :: self.tile, :: self.tile].transpose(0, 1, 2, 4, 5, 3)

    def _points(self, name: str, tiles: Floats) -> tuple[Floats, Floats]:
        """Scratch for transformed tiles, seen both as (points, tiles, C) and as `tiles` is."""
        *grid, _, _, channels = tiles.shape
        count, pitch = grid[0] * grid[1] * grid[2], staggered(channels)
        flat = scratch(name, self.matrices, staggered(count * pitch))[:, : count * pitch]
        squares = flat.reshape(self.side, self.side, *grid, pitch)[..., :channels]
        return flat.reshape(-1, count, pitch)[..., :channels], squares.transpose(2, 3, 4, 0, 1, 5)


def _as_squares(panels: Floats, side: int) -> Floats:
    """(side * side, panels, inputs, width) seen as (1, panels, inputs, side, side, width)."""
    return panels.reshape(1, side, side, *panels.shape[1:]).transpose(0, 3, 4, 1, 2, 5)
