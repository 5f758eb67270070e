"""A cheap convolution that is computed strip by strip, as the next convolution reads it.

Many nets widen their maps, filter each channel, and narrow them again. In inference such a chain
becomes one stage, and the maps in between never leave the cache.
"""

from darkpy.engine.kernels.convolution import subconvolutions
from darkpy.engine.kernels.convolution.choice import choose_methods
from darkpy.engine.kernels.convolution.filters import Filters
from darkpy.engine.kernels.convolution.packing import PackedWeights
from darkpy.engine.kernels.epilogue import IN_EPILOGUE, Epilogue
from darkpy.engine.kernels.pointwise import activate
from darkpy.engine.kernels.strips import Part, Source, read_padded
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats
from darkpy.engine.runtime.target import LANES

POINT = Window(size=1, stride_y=1, stride_x=1, padding=0)


class Chained(Source):
    """A depthwise or a 1 x 1 convolution."""

    least_rows = 8  # rows that two strips share are computed twice

    def __init__(self, x: Source, filters: Filters, window: Window, epilogue: Epilogue) -> None:
        self.x, self.filters, self.window, self.epilogue = x, filters, window, epilogue
        self.shape = x.shape[0], *window.output(*x.shape[1:3]), filters.weights.shape[3]
        self.least_rows = max(1, self.least_rows // window.stride_y)
        self.space = "wide" if filters.depthwise else "narrow"  # the scratch for its input
        self.subconvs = subconvolutions.forward(window)
        (self.method,) = choose_methods(self.subconvs, filters, self.shape[:3], training=False)  # type: ignore[arg-type]
        self.packed: dict[range, PackedWeights] = {}

    def arrays(self) -> list[Floats]:
        return self.x.arrays()

    def write(self, part: Part, out: Floats) -> None:
        packed = self._packed(range(*part[3].indices(self.shape[3])[:2], LANES))
        (rows, columns), before = self.method.reach(*out.shape[1:3]), self.window.before
        top = (part[1].start or 0) * self.window.stride_y - before
        under = range(top, top + rows), range(-before, columns - before), packed.channels.inputs
        strip, epilogue = read_padded(self.x, part[0], *under, self.space), self.epilogue.of(part)
        in_kernel = epilogue if epilogue.activation in IN_EPILOGUE else None
        for piece, target in [(strip, out)] if self.filters.depthwise else _as_matrices(strip, out):
            self.method.multiply(self.method.load(piece), packed.weights(0), target, in_kernel)
            if not in_kernel:
                activate(target, epilogue.affine, epilogue.activation, target)

    def _packed(self, vectors: range) -> PackedWeights:
        if vectors not in self.packed:
            share = self.filters.share(vectors)
            packed = PackedWeights(self.filters, self.subconvs[0], self.method, share, False)
            self.packed[vectors] = packed
            packed.make_room_for_weights(1, training=False)
            with tape.onto(tape.current().setup):
                packed.pack(0, 1)
        return self.packed[vectors]


def _as_matrices(strip: Floats, out: Floats) -> list[tuple[Floats, Floats]]:
    """The whole strip, or else each of its rows, if `out` has a border between them."""
    images, rows, columns, _ = out.shape
    if out.strides[:2] == (rows * columns * out.strides[2], columns * out.strides[2]):
        return [(strip, out)]
    places = [(slice(n, n + 1), slice(y, y + 1)) for n in range(images) for y in range(rows)]
    return [(strip[place], out[place]) for place in places]
