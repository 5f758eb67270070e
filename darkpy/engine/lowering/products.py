"""Lowering of convolutions and other matrix products."""

import math
from dataclasses import replace
from typing import Any

from darkpy.engine.kernels import maps, normalisation
from darkpy.engine.kernels.convolution import correlate
from darkpy.engine.kernels.convolution.correlate import Chained
from darkpy.engine.kernels.convolution.filters import Filters
from darkpy.engine.kernels.gemm import record_gemm
from darkpy.engine.kernels.maps import BENDS, Epilogue, Maps, Part, Sink, Source
from darkpy.engine.kernels.moves import clear, copy
from darkpy.engine.kernels.pointwise import activate_and_keep, activate_backward, add_moments
from darkpy.engine.kernels.pooling import max_pool, pooled_part
from darkpy.engine.kernels.window import POINT, Window
from darkpy.engine.lowering.context import Lowering, Stream, in_memory, lowers, rows_of, vector_of
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import Floats, borrow, zeros
from darkpy.engine.runtime.target import LANES
from darkpy.engine.trace import Node

CACHED_MAPS = 1 << 15  # floats of maps that a core can keep from one stage to the next


@lowers
def images(lowering: Lowering, node: Node) -> Maps:
    """Dense products take channels one by one, so for them the few of an image need no padding."""

    def is_dense(reader: Node) -> bool:
        match reader:
            case Node("convolve", (*_, 1)) | Node("convolve_backward", (*_, 1, _), ()):
                return node.shape[3] < LANES
            case Node("convolve_and_finish", (_, _, _, 1, _, _, plus, _)):
                return node.shape[3] < LANES and plus is not node
            case Node("product", (a, *_, 1)):
                return a is node and not lowering.graph.reader(node, "result")
        return False

    readers = lowering.graph.readers[node]
    dense = all(map(is_dense, readers)) and node not in lowering.graph.kept
    lowering.notes[node] = zeros(*(node.shape if dense else in_memory(node.shape)))
    return Maps(lowering.notes[node])


def _filters(node: Node, weights: Maps, gradient: Maps | None, window: Window, groups: int) -> Any:
    shape = window.size, window.size, -1, weights.shape[3]
    stored = weights.z.reshape(shape), gradient and gradient.z.reshape(shape)
    return Filters(*stored, node.args[1].shape[-1], groups)  # type: ignore[arg-type]


@lowers
def convolve(
    lowering: Lowering, node: Node, x: Maps, weights: Maps, window: Window, groups: int
) -> Maps | None:
    """While a strip of z is in cache, batchnorm's moments and early pooling take their look."""
    graph = lowering.graph
    moments, pooling = graph.reader(node, "moments"), graph.reader(node, "pool_early")
    is_stored = graph.readers[node] != [pooling]
    z = lowering.new_maps(node) if is_stored else None
    if moments:
        sums = lowering.notes[moments] = normalisation.make_sums(weights.shape[3])
    if pooling:
        _, scales, pool = pooling.args
        pooled, signs = lowering.new_maps(pooling), vector_of(lowering.values.get(scales))
        lowering.values[pooling] = Maps(pooled)

    def take(part: Part, strip: Floats) -> None:
        if moments:
            add_moments(strip, *normalisation.own_sums(sums, part[3]))
        if pooling:  # the largest z gives the largest y, or the smallest if the scale is negative
            mine = maps.channels_of(signs, part)
            max_pool(strip, mine, pooled[pooled_part(part, pool)], 0, window=pool)

    sink = Sink(take, row_step=pool.size if pooling else 1)
    filters = _filters(node, weights, None, window, groups)
    convolution = correlate.convolution(x, filters, window, z, sink)
    convolution.record()
    lowering.methods[node.label] = convolution.method.name
    return None if z is None else Maps(z)


@lowers
def convolve_and_finish(
    lowering: Lowering, node: Node, x: Source, weights: Maps, window: Window, groups: int,
    rows: Maps, activation: str, plus: Maps | None, plus_first: bool,
) -> Source:  # fmt: skip
    epilogue = Epilogue(rows_of(rows), activation, plus and plus.values(), plus_first)  # type: ignore[arg-type]
    filters = _filters(node, weights, None, window, groups)
    if _is_worth_chaining(lowering, node):
        return _chained(lowering, node, Chained(x, filters, window, epilogue))
    y = lowering.new_maps(node)
    convolution = correlate.convolution(x, filters, window, y, Sink(lambda *_: None))
    # A pass of its own would cost more than leaving the steps to whoever reads the maps.
    is_applied = activation in BENDS and (convolution.method.has_epilogue or plus is not None)
    convolution.epilogue = epilogue if is_applied else None
    convolution.record()
    lowering.methods[node.label] = convolution.method.name
    return Maps(y) if is_applied else Maps(y, epilogue.affine, activation)


def _chained(lowering: Lowering, node: Node, chained: Chained) -> Chained:
    lowering.methods[node.label] = f"{chained.method.name}, fused"
    return chained


@lowers
def expand(
    lowering: Lowering, node: Node, x: Maps, weights: Maps, rows: Maps, activation: str
) -> Chained:
    affine, filters = rows_of(rows), _filters(node, weights, None, POINT, 1)
    if not lowering.graph.reader(node, "project_backward"):
        return _chained(lowering, node, Chained(x, filters, POINT, Epilogue(affine, activation)))
    kept = lowering.notes[node] = lowering.new_maps(node)
    then = Sink(lambda part, z: activate_and_keep(z, affine, activation, kept[part]), [kept])
    return _chained(lowering, node, Chained(x, filters, POINT, None, then))


@lowers
def project_backward(
    lowering: Lowering, node: Node, wide: Chained, weights: Maps, d_weights: Maps, dz: Maps
) -> Chained:
    kept = lowering.notes[node.args[0]]
    sums = lowering.notes[lowering.graph.readers[node][0]] = normalisation.make_sums(kept.shape[3])

    def take(part: Part, dy: Floats) -> None:
        mine = normalisation.own_sums(sums, part[3])
        activate_backward(dy, None, kept[part], None, None, dy, *mine)

    filters = replace(_filters(node, weights, d_weights, POINT, 1), backward=True)
    return Chained(dz, filters, POINT, None, Sink(take, [kept]), partner=kept)


def _is_worth_chaining(lowering: Lowering, node: Node) -> bool:
    """Whether these maps are large, and both they and their one reader are cheap row by row."""
    reader, workers = lowering.graph.sole_reader(node), tape.current().workers
    if not (reader and reader.op == "convolve_and_finish" and reader.args[0] is node):
        return False
    x, _, window, groups, _, _, plus, _ = node.args
    is_large = math.prod(in_memory(node.shape)) > workers * CACHED_MAPS and node.shape[2] >= 28
    if plus or not is_large:
        return False
    if _filters_of(lowering, node).depthwise:
        return reader.args[2:4] == (POINT, 1)
    if isinstance(lowering.values[x], Chained):  # each link would compute more rows twice
        return False
    widens = (window, groups) == (POINT, 1) and node.shape[3] >= x.shape[3]
    return widens and (reader.args[2].size == 1 or _filters_of(lowering, reader).depthwise)


def _filters_of(lowering: Lowering, node: Node) -> Filters:
    _, weights, window, groups, *_ = node.args
    return _filters(node, lowering.values[weights], None, window, groups)


@lowers
def convolve_backward(
    lowering: Lowering, node: Node, x: Maps, weights: Maps, d_weights: Maps, window: Window,
    groups: int, dz: Source,
) -> Stream | None:  # fmt: skip
    def produce(sink: Sink | None) -> None:
        correlate.convolve_backward(
            x, _filters(node, weights, d_weights, window, groups), window, dz, sink
        )

    if any(reader.op != "noted_sums" for reader in lowering.graph.readers[node]):
        return Stream(node, produce)
    produce(None)
    return None


@lowers
def product(
    lowering: Lowering, node: Node, a: Maps, b: Maps, TA: int, TB: int, M: int, N: int, K: int,
    groups: int,
) -> Any:  # fmt: skip
    if groups > 1:
        return NotImplemented
    lowering.methods[node.label] = "gemm"
    A, B = _matrix(a, node.args[0], M if TA else K), _matrix(b, node.args[1], K if TB else N)
    A, B = A[:, :M].T if TA else A[:, :K], B[:, :K].T if TB else B
    store, channels = lowering.graph.sole_reader(node), node.shape[-1]
    if store and store.op == "store" and channels == N:  # the product goes straight to its place
        c, lowering.values[store] = lowering.values[store.args[0]].z, None
    else:
        c = lowering.new_maps(node)
    if c.shape[3] == channels or (channels == N and B.shape[1] == c.shape[3]):
        C = c.reshape(M, -1, copy=False)  # the padding of B gives that of C
        record_gemm(A, B[:, : C.shape[1]], C)
        return Maps(c)
    dense = borrow(*c.shape[:3], channels)
    record_gemm(A, B[:, :N], dense.reshape(M, N))
    for part in maps.parallel_strips(c.shape, whole_pixels=True):
        clear(c[part][..., -LANES:])
        copy(dense[part], c[part][..., :channels])
    return Maps(c)


def _matrix(x: Maps, node: Node, columns: int) -> Floats:
    """The values in rows of so many columns. A row of one pixel keeps its padding."""
    channels = node.shape[-1]
    if columns == channels or channels == x.shape[3]:
        return x.values().reshape(-1, x.shape[3] if columns == channels else columns)
    maps.copy_channels(x, slice(channels), dense := borrow(*x.shape[:3], channels))
    return dense.reshape(-1, columns)
