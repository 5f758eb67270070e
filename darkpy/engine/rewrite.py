"""Rewriting a trace into operations that give the same numbers sooner.

Each rule looks at one node, and may have it `become` something else. Layers are never touched, and
what no rule matches runs as it was written. These operations are new:

    convolve(x, weights, window, groups)
    convolve_backward(x, weights, d_weights, window, groups, dz)   stores d_weights, and gives dx
    convolve_and_finish(x, weights, window, groups, rows, activation, plus, plus_first)
    expand(x, weights, rows, activation)          a block's first 1 x 1 convolution, activated
    project_backward(wide, weights, d_weights, dz)   back through its second, and the activation
    affine_rows(biases, mean, variance, scales)   one scale and one shift for each channel
    chained_rows(first, second)                   those of two such steps in a row
    affine(z, rows)                               z * scale + shift
    gradient_sums(g, z, mean)                     each channel's sums of g and of g * (z - mean)
    standardise(x, rows)                          with the affine step that follows it
    standardise_backward(x, rows, dy)             its dx, with the sums of dy and of dy * y noted
    noted_sums(dx)                                those sums, or those of a project_backward
    pool_early(z, scales, window)                 the z that will win max pooling
    unpool(z, pooled, g, window, factors)         its backward step, and with factors batchnorm's
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.engine.kernels.maps import BENDS
from darkpy.engine.kernels.window import POINT, Window
from darkpy.engine.trace import Node, Shape


class Graph:
    """A trace while it is rewritten: its nodes in order, and who reads each."""

    def __init__(self, nodes: list[Node], results: Sequence[Node], kept: Sequence[Node]) -> None:
        """`results` are stored. What is `kept` can be looked at, and may be computed only then."""
        self.results = [
            Node("result", (node,), node.shape, node.label, None, True) for node in results
        ]
        self.nodes, self.kept = [*nodes, *self.results], set(kept)
        self.tidy()

    def tidy(self) -> None:
        """After a rewrite: skip nodes that became the `same` as another, drop those that nothing
        needs, and put each new node just before its first reader."""
        needed = {node for node in self.nodes if node.has_effect} | self.kept
        waiting = list(needed)
        while waiting:
            node = waiting.pop()
            node.args = tuple(map(_original, node.args))
            waiting += set(node.inputs) - needed
            needed.update(node.inputs)
        self.kept |= set(map(_original, self.kept))

        self.position: dict[Node, int] = {}
        self.readers: dict[Node, list[Node]] = defaultdict(list)
        for node in filter(needed.__contains__, self.nodes):
            self._place(node)
        self.nodes = list(self.position)

    def _place(self, node: Node) -> None:
        if node not in self.position:
            for source in node.inputs:
                self._place(source)
                self.readers[source].append(node)
            self.position[node] = len(self.position)

    def reader(self, node: Node, op: str) -> Node | None:
        """The first operation of this kind that reads the node."""
        return next((reader for reader in self.readers[node] if reader.op == op), None)

    def sole_reader(self, node: Node) -> Node | None:
        readers = self.readers[node]
        return readers[0] if len(readers) == 1 and node not in self.kept else None


def _original(node: Node) -> Node:
    while isinstance(node, Node) and node.op == "same":
        node = node.args[0]
    return node


def simplify(graph: Graph) -> None:
    """The rewrites that suit any runtime, ONNX's too."""
    _apply(graph, drop_idle_steps, find_convolution, fold_batchnorm)


def fuse(graph: Graph, is_inference: bool, bits: int, threads: int) -> None:
    """The rewrites that let the kernels do more while a strip is in cache."""
    _apply(graph, fuse_layernorm_backward, fuse_layernorm)
    _apply(graph, pool_early, share_sums, fuse_gradient_steps)
    if is_inference:
        _apply(graph, connect_by_convolving)
    elif bits == 16:
        _apply(graph, partial(fuse_block, threads=threads))
    _apply(graph, finish_in_the_kernel)


def _apply(graph: Graph, *rules: Callable[[Graph, Node], None]) -> None:
    for rule in rules:
        for node in graph.nodes:
            rule(graph, node)
        graph.tidy()


def _new(like: Node, op: str, *args: Any, shape: Shape | None = None) -> Node:
    return Node(op, args, shape or like.shape, like.label)


def _reshaped(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    return Node("reshape", (node, shape), shape, node.label, lambda x, _: x.reshape(shape))


def drop_idle_steps(graph: Graph, node: Node) -> None:
    match node:
        case Node("scale", (x, 1, 0)) | Node("activate", (x, "linear")) | Node("concatenate", (x,)):
            node.become("same", x)
        case Node("flatten" | "unflatten" | "reshape" | "resample", (x, *_)) | Node(
            "take_channels" | "place_channels", (x, 0, _)
        ) if x.shape == node.shape:
            node.become("same", x)


def find_convolution(graph: Graph, node: Node) -> None:
    """gemm on the result of im2col is a convolution, and needs no matrix of columns."""
    match node:
        case Node("product", (Node("im2col", (x, window, groups)) as cols, b, TA, 0, *sizes)):
            _, N, _, product_groups = sizes
            shape = (x.shape[0], *window.output(*x.shape[1:3]), N)
            store = graph.sole_reader(node)
            if groups != product_groups or math.prod(shape[:3]) != cols.shape[0]:
                return
            if not TA and b.op == "array" and b.shape[-1] == N:
                z = _new(node, "convolve", x, b, window, groups, shape=shape)
                node.become("same", _reshaped(z, node.shape))
            elif TA and store and store.op == "store" and node.shape[-1] == N:
                _find_convolution_backward(graph, store, cols, b, shape)


def _find_convolution_backward(
    graph: Graph, store: Node, cols: Node, dz: Node, shape: Shape
) -> None:
    """`store` puts cols.T @ dz into the weights' gradient. One pass over dz can give dx as well."""
    (x, window, groups), d_weights = cols.args, store.args[0]
    weights, dx = d_weights, None  # without dx, the weights only say what shape they have
    for product in graph.readers[dz]:
        match product, graph.sole_reader(product):
            case Node("product", (a, Node("array") as w, 0, 1, *sizes)), Node("col2im") as col2im:
                fits = w.shape == d_weights.shape and sizes[-1] == groups
                if a is dz and fits and col2im.args[1:] == (x.shape, window, groups):
                    weights, dx = w, col2im
    args = x, weights, d_weights, window, groups, _reshaped(dz, shape)
    store.become("convolve_backward", *args)
    if dx:
        store.shape = dx.shape
        dx.become("same", store)


def fold_batchnorm(graph: Graph, node: Node) -> None:
    """Normalising, scaling and adding a bias come to one multiply-add."""
    match node:
        case Node("normalise", (z, *vectors)):
            vectors = [None, *vectors]
        case Node("multiply", (z, Node("array") as scales)):
            vectors = [None, None, None, scales]
        case Node("add_bias", (Node("affine", (z, Node(_, (None, *vectors)))), biases)):
            vectors = [biases, *vectors]
        case Node("add_bias", (z, biases)):
            vectors = [biases, None, None, None]
        case _:
            return
    if all(vector is None or vector.shape == z.shape[-1:] for vector in vectors):
        node.become("affine", z, _new(node, "affine_rows", *vectors, shape=(3, z.shape[-1])))


def fuse_layernorm_backward(graph: Graph, node: Node) -> None:
    """One pass over x and dy gives dx, and the gradients of the biases and of the scales."""
    match node:
        case Node("standardise_gradient", (x, Node("affine", (dy, rows)))) if not any(
            rows.args[:3]
        ):
            node.become("standardise_backward", x, rows, dy)
        case Node("standardise_gradient", (x, dy)):
            return node.become("standardise_backward", x, None, dy)
        case _:
            return
    sums = _new(node, "noted_sums", node, shape=(2, x.shape[-1]))
    for reader in graph.readers[dy]:
        match reader, graph.sole_reader(reader):
            case Node("channel_sums"), _ if graph.position[x] < graph.position[reader]:
                reader.become("row", sums, 0)
            case Node("multiply", (_, Node("standardise", (y_of,)))), Node(
                "channel_sums"
            ) as total if y_of is x:
                total.become("row", sums, 1)


def fuse_layernorm(graph: Graph, node: Node) -> None:
    match node:
        case Node("affine", (Node("standardise", (x,)) as y, rows)) if graph.sole_reader(y):
            node.become("standardise", x, rows)


def pool_early(graph: Graph, node: Node) -> None:
    """Pooling a convolution's z before it is normalised and activated picks the same winners, with
    a quarter of the work left to do, provided that the activation keeps their order."""
    if node.op != "max_pool":
        return
    y, window = node.args
    before, activation = y.args if y.op == "activate" else (y, "linear")
    if before.op != "affine" or not ACTIVATIONS[activation].rising:
        return
    z, rows = before.args
    scales = rows.args[3]
    if z.op != "convolve" or not window.tiles(*z.shape[1:3]) or (scales and scales.op != "array"):
        return
    unpooling = graph.reader(y, "max_pool_gradient")
    slope = graph.sole_reader(unpooling) if unpooling else None
    if {*graph.readers[y], *graph.readers[before]} - {node, y, unpooling, slope}:
        return
    if unpooling and not (
        slope and slope.op == "activation_gradient" and slope.args[:2] == (before, activation)
    ):
        return

    pooled = _new(z, "pool_early", z, scales, window, shape=node.shape)
    small = _new(node, "affine", pooled, rows)
    node.become("activate", small, activation)
    if unpooling and slope:
        g = _new(slope, slope.op, small, activation, unpooling.args[3], shape=node.shape)
        slope.become("unpool", z, pooled, g, window, None)


def connect_by_convolving(graph: Graph, node: Node) -> None:
    """As a convolution whose window is the whole map, a connected layer gets packed weights."""
    match node:
        case Node("product", (Node(_, _, (images, side, width, _)) as x, w, 0, 0, M, N, _, 1)):
            is_whole_map = (M, side) == (images, width) and node.shape == (M, 1, 1, N)
            if is_whole_map and w.op == "array" and w.shape[-1] == N:
                node.become("convolve", x, w, Window(side, 1, 1, 0), 1)


def finish_in_the_kernel(graph: Graph, node: Node) -> None:
    """A convolution takes over the multiply-add, activation and shortcut that follow it."""
    for source in reversed(node.inputs):
        if graph.sole_reader(source) is not node:
            continue
        match node.op, source.op, source.args[4:]:
            case "affine", "convolve", ():
                steps = node.args[1], "linear", None, False
            case "affine", "convolve_and_finish", (rows, "linear", None, _):  # two such are one
                steps = _new(rows, "chained_rows", rows, node.args[1]), "linear", None, False
            case "activate", "convolve_and_finish", (rows, "linear", plus, _) if (
                plus is None or node.args[1] in BENDS
            ):
                steps = rows, node.args[1], plus, plus is not None
            case "add", "convolve_and_finish", (rows, activation, None, _) if (
                source.args[3] == 1 and activation in BENDS
            ):
                (other,) = set(node.args) - {source}
                if other.shape != source.shape:
                    continue
                steps = rows, activation, other, False
            case _:
                continue
        node.become("convolve_and_finish", *source.args[:4], *steps)
        node.label = source.label
        return


def fuse_block(graph: Graph, node: Node, threads: int) -> None:
    """A block widens each pixel, activates it and narrows it again. Forward and backward, all three
    can run on one strip, and then only the activation's values and slopes go through memory."""
    match node:
        case Node("convolve", (Node("activate", (Node("affine", (z, rows)) as y, name)), *_)) if (
            z.op == "convolve" and z.args[2:] == node.args[2:] == (POINT, 1)
        ):
            wide, (*pixels, channels) = node.args[0], z.shape
        case _:
            return
    # Each thread needs all the weights of both layers, and that takes enough pixels to repay.
    pays = max(z.args[0].shape[3], node.shape[3]) < channels <= 2 * math.prod(pixels) / threads
    if not (pays and graph.sole_reader(z)) or y in graph.kept:
        return
    match graph.readers[y], graph.readers[wide]:
        case [_], [_]:  # the block does not learn
            pass
        case [_, Node("activation_gradient", (_, _, dy)) as dz], [_, second] if (
            dy is second and second.op == "convolve_backward" and graph.sole_reader(second)
        ):
            sums, first = (graph.reader(dz, op) for op in ("gradient_sums", "convolve_backward"))
            if not (sums and first and len(graph.readers[dz]) == 2):
                return
            dz.become("project_backward", *second.args[:3], second.args[5])
            dz.label, second.has_effect = second.label, False
            sums.become("noted_sums", first)
        case _:
            return
    wide.become("expand", *z.args[:2], rows, name)


def share_sums(graph: Graph, node: Node) -> None:
    """The gradients of a bias, of batchnorm's scales and of its input need the same two sums."""
    match node:
        case Node("channel_sums", (Node("multiply", (g, z)) as product,)) if (
            graph.sole_reader(product) and g.shape == z.shape and g.op != "unpool"
        ):
            node.become("row", _sums(graph, g, z, None), 1)
        case Node("channel_sums", (g,)):
            sibling = graph.reader(g, "scales_gradient")
            z, mean = sibling.args[:2] if sibling and sibling.args[3] is g else (None, None)
            if z and mean and max(graph.position[z], graph.position[mean]) > graph.position[node]:
                z = mean = None
            node.become("row", _sums(graph, g, z, mean), 0)
        case Node("scales_gradient", (z, mean, variance, g)):
            moment = _new(node, "row", _sums(graph, g, z, mean), 1)
            rows = _new(node, "affine_rows", None, None, variance, moment, shape=(3, z.shape[-1]))
            node.become("row", rows, 0)  # their scale is the moment over the deviation
        case Node("normalise_gradient", (z, mean, variance, scales, g, from_batch)):
            share = from_batch / math.prod(z.shape[:-1])
            args = _sums(graph, g, z, mean), mean, variance, scales, share
            factors = _new(node, "batchnorm_factors", *args, shape=(3, z.shape[-1]))
            if g.op == "unpool" and g.args[0] is z and g.args[4] is None:
                node.become("unpool", *g.args[:4], factors)
            else:
                node.become("mix", g, z, factors)


def _sums(graph: Graph, g: Node, z: Node | None, mean: Node | None) -> Node:
    if g.op == "unpool" and z in (None, g.args[0]) and g.args[4] is None:
        g, z = g.args[2], z and g.args[1]  # g is 0 but at the winners
    for reader in graph.readers[g]:
        if reader.op == "gradient_sums" and reader.args == (g, z, mean):
            return reader
    sums = _new(g, "gradient_sums", g, z, mean, shape=(2, g.shape[-1]))
    graph.readers[g].append(sums)
    return sums


def fuse_gradient_steps(graph: Graph, node: Node) -> None:
    """Where two gradients meet just before an activation's slope, one kernel does both steps."""
    match node:
        case Node("activation_gradient", (_, "linear", dy)) if not graph.reader(
            node, "gradient_sums"
        ):
            node.become("same", dy)
        case Node("activation_gradient", (z, name, Node("add", (a, b)) as dy)) if (
            graph.sole_reader(dy) is node and a.shape == b.shape
        ):
            node.become(node.op, z, name, a, b)
