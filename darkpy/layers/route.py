"""[route]: the outputs of earlier layers, side by side along the channels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkpy.config import Section
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.moves import clear, copy
from darkpy.engine.kernels.strips import ALL, parallel_strips
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.runtime.memory import borrow
from darkpy.engine.runtime.target import LANES
from darkpy.layers.layer import Layer, Pass, Site, gradient_of


@dataclass(eq=False, kw_only=True)
class RouteLayer(Layer):
    groups: int  # each source's channels are cut into so many slices,
    group_id: int  # and this is the one that is taken
    # network/fusion.py may nest a route in a later one, which then has that part ready made.
    inner: int | None = None  # which of the sources is nested in this route
    margins: tuple[int, int] = (0, 0)  # channels to leave free on both sides, for later routes


def make_route_layer(section: Section, site: Site) -> RouteLayer:
    sources = [site.refer(section, "layers", number) for number in section.integers("layers")]
    groups = section.integer("groups", 1, minimum=1)
    group_id = section.integer("group_id", 0, minimum=0, maximum=groups - 1)
    shapes = ", ".join(f"layer {source.index} is {source.shape}" for source in sources)
    if len({source.shape[1:] for source in sources}) > 1:
        raise section.error(f"a route needs equal widths and heights, but {shapes}", "layers")
    if any(source.shape.channels % groups for source in sources):
        raise section.error(f"{groups} groups do not divide the channels: {shapes}", "groups")
    channels = sum(source.shape.channels for source in sources) // groups
    return RouteLayer(
        shape=sources[0].shape._replace(channels=channels),
        sources=tuple(source.index for source in sources),
        detail="from " + ", ".join(str(source.index) for source in sources),
        groups=groups,
        group_id=group_id,
    )


def forward_route_layer(layer: RouteLayer, run: Pass, *xs: Maps) -> Maps:
    if len(xs) == layer.groups == 1:
        return xs[0]
    *pixels, channels = layer.shape.in_memory(xs[0].shape[0])
    before, after = layer.margins
    to_copy = list(_pieces(layer, xs))
    if layer.inner is not None and xs[layer.inner].saved is not None:
        wide = xs[layer.inner].saved  # the buffer of the outermost route
        del to_copy[layer.inner]
    else:
        wide = borrow(*pixels, before + channels + after)
    y = wide[..., before : before + channels]
    for part in parallel_strips(y.shape, whole_pixels=True):
        if layer.shape.channels < y.shape[3]:
            clear(y[part][..., -LANES:])
        for x, taken, placed in to_copy:
            whole, room = (*part[:3], ALL), y[part][..., placed.start :]
            if layer.groups == 1 and x.shape[3] <= room.shape[3]:  # the next covers its padding
                x.write(whole, room[..., : x.shape[3]])
            else:
                copy(x.read(whole)[..., taken], y[part][..., placed])
    return Maps(y, layer.shape.channels, saved=wide)


def backward_route_layer(layer: RouteLayer, run: Pass, y: Maps, *xs: Maps) -> None:
    for x, taken, placed in _pieces(layer, xs):
        x.receive(gradient_of(y)[..., placed], taken.start, own=y.owns_gradient)


def reference_route_layer(
    layer: RouteLayer, values: dict[str, Doubles], training: bool, *xs: Doubles
) -> Doubles:
    return np.concatenate([np.split(x, layer.groups, axis=1)[layer.group_id] for x in xs], axis=1)


def _pieces(layer: RouteLayer, xs: tuple[Maps, ...]) -> Iterator[tuple[Maps, slice, slice]]:
    """Each source, the channels that are taken from it, and where they go."""
    start = 0
    for x in xs:
        count = x.channels // layer.groups
        taken = slice(layer.group_id * count, (layer.group_id + 1) * count)
        yield x, taken, slice(start, start + count)
        start += count
