"""Lowering of the operations that treat each element, or each image's scores, alone."""

import math
from functools import partial
from typing import Any

import numpy as np

from darkpy.engine.kernels import heads, normalisation, optimisers, pointwise
from darkpy.engine.kernels.maps import Computed, Maps, Part, Sink, Source, cleared, parallel_strips
from darkpy.engine.lowering.context import Lowering, as_array, in_memory, lowers, rows_of, vector_of
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import LINE, Floats, zeros
from darkpy.engine.trace import Node, Shape


@lowers
def affine(lowering: Lowering, node: Node, z: Maps, rows: Maps) -> Maps:
    return Maps(z.values(), rows_of(rows))


@lowers
def scale(lowering: Lowering, node: Node, x: Maps, factor: float, shift: float) -> Maps:
    rows = zeros(3, x.shape[3])
    rows[normalisation.SCALE], rows[normalisation.SHIFT, : node.shape[-1]] = factor, shift
    return Maps(x.values(), rows)


@lowers
def activate(lowering: Lowering, node: Node, z: Maps, name: str) -> Maps:
    return Maps(z.z, z.affine, name) if z.activation == "linear" else Maps(z.values(), None, name)


@lowers
def mix(lowering: Lowering, node: Node, g: Maps, z: Maps, factors: Maps) -> Computed:
    of_g, of_z, rows = g.values(), z.values(), rows_of(factors)

    def fill(part: Part, out: Floats) -> None:
        pointwise.mix(of_g[part], of_z[part], rows[:, part[3]], out)

    return Computed(z.shape, fill, [of_g, of_z])


def _broadcast(node: Node, *values: Any) -> list[Any] | None:
    """The arguments in the result's shape, if they differ from it only in images and pixels."""
    if any(
        x.shape[-1] != node.shape[-1] or len(x.shape) not in (1, len(node.shape)) for x in node.args
    ):
        return None
    shape = in_memory(node.shape)
    if len(node.shape) != 4 and any(len(x.shape) > 1 and x.shape != node.shape for x in node.args):
        return None
    return [x if x.shape == shape else Maps(np.broadcast_to(x.values(), shape)) for x in values]


@lowers
def multiply(lowering: Lowering, node: Node, a: Maps, b: Maps) -> Any:
    if not (factors := _broadcast(node, a, b)):
        return NotImplemented

    def fill(part: Part, out: Floats) -> None:
        pointwise.multiply(factors[0].read(part, "factor"), factors[1].read(part, "second"), out)

    return Computed(in_memory(node.shape), fill)


@lowers
def add(lowering: Lowering, node: Node, a: Source, b: Source) -> Any:
    if not (terms := _broadcast(node, a, b)):
        return NotImplemented
    (x, other), y = _stream_first(*terms), lowering.new_maps(node)
    if isinstance(x, Maps):
        for part in parallel_strips(y.shape):
            x.write(part, y[part], plus=other.read(part))
        return Maps(y)

    def take(part: Part, strip: Floats) -> None:
        pointwise.activate(strip, None, "linear", y[part], other.read(part, "other"))

    x.send_to(Sink(take, [*other.arrays, y]))
    return Maps(y)


def _stream_first(a: Any, b: Any) -> tuple[Any, Any]:
    return (a, b) if b is None or isinstance(b, Maps) else (b, a)


@lowers
def activation_gradient(
    lowering: Lowering, node: Node, z: Maps, name: str, dy: Source, plus: Source | None = None
) -> Maps:
    """(dy + plus) * slope(z), on each strip as it is produced. Its sums are gathered on the way."""
    if name == "linear" and plus is None and isinstance(dy, Maps):
        return dy
    z = z if z.activation == "linear" else Maps(z.values())
    (dy, plus), g, sums = _stream_first(dy, plus), lowering.new_maps(node), None
    if (wanted := lowering.graph.reader(node, "gradient_sums")) and _has_its_terms(node, wanted):
        sums = lowering.notes[wanted] = normalisation.make_sums(z.shape[3])

    def take(part: Part, strip: Floats) -> None:
        other, mine = plus and plus.read(part, "other"), z.view(part)
        summed = () if sums is None else normalisation.own_sums(sums, part[3])
        pointwise.activate_backward(strip, other, mine.z, mine.affine, name, g[part], *summed)

    dy.send_to(Sink(take, [*(plus.arrays if plus else []), g]))
    return Maps(g)


def _has_its_terms(slope: Node, sums: Node) -> bool:
    """Whether the activation's input is made of the same z and mean that the sums are about."""
    before, (g, z, mean) = slope.args[0], sums.args
    if z is None or before.op != "affine" or g is not slope:
        return z is None
    source, rows = before.args
    return z is source and rows.op == "affine_rows" and mean is rows.args[1]


@lowers
def dropout_mask(
    lowering: Lowering, node: Node, like: Maps, seed: np.ndarray, probability: float
) -> Maps:
    mask = lowering.new_maps(node)
    pixels = mask.reshape(-1, mask.shape[3])
    for mine in tape.parallel_slices(len(pixels)):
        pointwise.draw_mask(seed, mine.start, node.shape[-1], float(probability), pixels[mine])
    return Maps(mask)


def _by_image(lowering: Lowering, node: Node, *args: Any) -> Any:
    """Run the operation's namesake in heads.py. The result's own buffer keeps its padding 0."""
    (*inputs, groups), shape = args, node.args[0].shape
    if shape[1:-1] != (1, 1) or any(x.shape != shape for x in node.inputs):
        return NotImplemented
    out = Maps(zeros(*in_memory(node.shape)))
    arrays = [rows_of(x)[:, : shape[3]].reshape(shape[0], groups, -1) for x in inputs]
    if node.shape == shape:
        arrays.append(rows_of(out)[:, : shape[3]].reshape(shape[0], groups, -1))
    else:
        arrays.append(vector_of(out)[: shape[0]])
    for mine in tape.parallel_slices(shape[0], step=math.ceil(1024 / shape[3])):
        getattr(heads, node.op)(*(array[mine] for array in arrays))
    return out


lowers(_by_image, "softmax", "cross_entropy", "cross_entropy_gradient")


@lowers
def decode_boxes(lowering: Lowering, node: Node, x: Maps, slots: Any) -> Maps:
    y, factors = lowering.new_maps(node), zeros(6, x.shape[3])
    factors[:, : node.shape[3]] = heads.decoding_factors(slots, node.shape)
    for part in parallel_strips(y.shape):
        args = x.read(part), factors[:, part[3]], part[1].start, y[part]
        heads.decode(*args, is_activated=slots.is_activated)
    return Maps(y)


@lowers
def fill_by_image(
    lowering: Lowering, node: Node, loops: Any, shapes: list[Shape], *args: Any
) -> None:
    filled = [cleared(*in_memory(shape)) for shape in shapes]
    pairs = zip(args, node.args[2:])
    given = [as_array(x.values(), of.shape) if isinstance(x, Maps) else x for x, of in pairs]
    given += map(as_array, filled, shapes)
    for mine in tape.parallel_slices(len(given[0])):
        loops(*(x[mine] if isinstance(x, np.ndarray) else x for x in given))
    for reader in lowering.graph.readers[node]:
        lowering.values[reader] = Maps(filled[reader.args[1]])


def _update(lowering: Lowering, node: Node, *args: Any) -> Any:
    """Each worker takes its share of a large parameter. The small ones are dealt out whole."""
    if any(x.op != "array" for x in node.inputs):
        return NotImplemented
    *arrays, schedule = (x.z.ravel() for x in args[: len(node.inputs)])
    numbers, workers = list(map(float, args[len(node.inputs) :])), tape.current().workers
    if node.op == "sgd_step":
        step = partial(optimisers.sgd_step, nesterov=bool(numbers.pop()))
    else:
        step = partial(optimisers.adam_step, decoupled=node.op == "adamw_step")
    lines, owner = range(0, arrays[0].size, LINE), lowering.graph.position[node] % workers
    for worker in tape.each_worker(is_independent=True):
        mine = tape.share(lines, worker, workers)
        if len(lines) < 16 * workers:
            mine = lines if worker == owner else range(0)
        if mine:
            step(*(array[mine.start : mine.stop] for array in arrays), schedule, *numbers)


lowers(_update, "sgd_step", "adam_step", "adamw_step")
