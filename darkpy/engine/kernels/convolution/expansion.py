"""A 1 x 1 convolution that is computed strip by strip, as the next convolution reads it.

Many nets widen their maps for a step or two, and then narrow them again. In inference the wide maps
then never have to leave the cache.
"""

from darkpy.engine.kernels.convolution import subconvolutions
from darkpy.engine.kernels.convolution.choice import choose_methods
from darkpy.engine.kernels.convolution.filters import Filters
from darkpy.engine.kernels.convolution.packing import PackedWeights
from darkpy.engine.kernels.epilogue import IN_EPILOGUE, Epilogue
from darkpy.engine.kernels.pointwise import activate
from darkpy.engine.kernels.strips import ALL, Part, Source
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats
from darkpy.engine.runtime.target import LANES

POINT = Window(size=1, stride_y=1, stride_x=1, padding=0)


class Expansion(Source):
    least_rows = 8  # rows that two strips share are computed twice

    def __init__(self, x: Source, filters: Filters, epilogue: Epilogue) -> None:
        self.x, self.filters, self.epilogue = x, filters, epilogue
        self.shape = *x.shape[:3], filters.weights.shape[3]
        self.subconvs = subconvolutions.forward(POINT)
        (self.method,) = choose_methods(self.subconvs, filters, self.shape[:3], training=False)  # type: ignore[arg-type]
        self.packed: dict[range, PackedWeights] = {}

    def arrays(self) -> list[Floats]:
        return self.x.arrays()

    def write(self, part: Part, out: Floats) -> None:
        vectors = range(*part[3].indices(self.shape[3])[:2], LANES)
        if vectors not in self.packed:
            share = self.filters.share(vectors)
            packed = PackedWeights(self.filters, self.subconvs[0], self.method, share, False)
            self.packed[vectors] = packed
            packed.make_room_for_weights(1, training=False)
            with tape.onto(tape.current().setup):
                packed.pack(0, 1)

        strip, epilogue = self.x.read((*part[:3], ALL), "narrow"), self.epilogue.of(part)
        in_kernel = epilogue if epilogue.activation in IN_EPILOGUE else None
        for piece, target in _as_matrices(strip, out):
            loaded = self.method.load(piece)
            self.method.multiply(loaded, self.packed[vectors].weights(0), target, in_kernel)
            if not in_kernel:
                activate(target, epilogue.affine, epilogue.activation, target)


def _as_matrices(strip: Floats, out: Floats) -> list[tuple[Floats, Floats]]:
    """The whole strip, or else each of its rows, if `out` has a border between them."""
    images, rows, columns, _ = out.shape
    if out.strides[:2] == (rows * columns * out.strides[2], columns * out.strides[2]):
        return [(strip, out)]
    places = [(slice(n, n + 1), slice(y, y + 1)) for n in range(images) for y in range(rows)]
    return [(strip[place], out[place]) for place in places]
