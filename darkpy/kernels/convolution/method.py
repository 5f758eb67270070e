"""What every way of correlating offers: a window of weights slid over a padded strip of input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from darkpy.kernels.memory import Floats
from darkpy.kernels.moves import copy
from darkpy.kernels.tile import as_panels

# Weights, or their gradient, in the order that a method's loops read them. For each run of
# outputs with one panel width: those outputs, and an array (matrices, panels, inputs, width).
Store = list[tuple[slice, Floats]]
Allocate = Callable[..., Floats]


@dataclass(frozen=True)
class Method:
    """out[n, y, x, f] = sum over ky, kx, c of strip[n, y*sy + ky, x*sx + kx, c] * w[ky, kx, c, f]

    Everything here works on one thread. Weights come and go as (rows * columns, inputs, outputs).
    """

    rows: int  # of the window
    columns: int
    stride_y: int = 1
    stride_x: int = 1
    tile: int = 1  # outputs come in squares of this side

    mixes_channels: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def matrices(self) -> int:
        return self.rows * self.columns

    def cycles(self, inputs: int, outputs: int) -> tuple[float, float]:
        """The estimated cost of one output pixel: to `load` it, and to `multiply` it."""
        raise NotImplementedError

    def workspace(self, inputs: int, outputs: int) -> float:
        """The floats of scratch that one output pixel needs, beside its input and output."""
        return 0

    def make_store(self, inputs: int, outputs: int, allocate: Allocate) -> Store:
        raise NotImplementedError

    def pack(self, weights: Floats, store: Store) -> None:
        for outputs, panels in store:
            copy(as_panels(weights[..., outputs], panels.shape[3]), panels)

    def unpack(self, store: Store, gradient: Floats) -> None:
        """The reverse of `pack`, for a store that `accumulate` has filled."""
        for outputs, panels in store:
            copy(panels, as_panels(gradient[..., outputs], panels.shape[3]))

    def load(self, strip: Floats) -> Floats:
        """What `multiply` and `accumulate` need of a strip."""
        return strip

    def multiply(self, loaded: Floats, store: Store, out: Floats) -> None:
        raise NotImplementedError

    def accumulate(self, loaded: Floats, d_out: Floats, store: Store, add: bool) -> None:
        """Store, or add, the gradient of the weights, given that of `out`."""
        raise NotImplementedError


def inputs_of(store: Store, inputs: slice) -> Store:
    return [(outputs, panels[:, :, inputs]) for outputs, panels in store]


def as_matrix(maps: Floats) -> Floats:
    """(images, rows, columns, channels) seen as (pixels, channels), never as a copy."""
    return maps.reshape((-1, maps.shape[3]), copy=False)
