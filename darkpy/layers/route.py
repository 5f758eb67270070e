"""[route]: the outputs of earlier layers, side by side along the channels."""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.layers.layer import Layer, Site
from darkpy.ops import Tensor, concatenate, place_channels, take_channels


@dataclass(eq=False, kw_only=True)
class RouteLayer(Layer):
    groups: int  # each source's channels are cut into so many slices,
    group_id: int  # and this is the one that is taken
    counts: tuple[int, ...]  # of the channels that are taken from each source


def forward_route_layer(layer: RouteLayer, *inputs: Tensor, training: bool) -> Tensor:
    pairs = zip(inputs, layer.counts)
    return concatenate(*(take_channels(x, layer.group_id * count, count) for x, count in pairs))


def backward_route_layer(layer: RouteLayer, dy: Tensor) -> list[Tensor]:
    """Each source gets the gradient of the channels that it gave."""
    gradients, first = [], 0
    for count in layer.counts:
        share = take_channels(dy, first, count)
        gradients.append(place_channels(share, layer.group_id * count, layer.groups * count))
        first += count
    return gradients


def make_route_layer(section: Section, site: Site) -> RouteLayer:
    sources = [site.refer(section, "layers", number) for number in section.integers("layers")]
    groups = section.integer("groups", 1, minimum=1)
    group_id = section.integer("group_id", 0, minimum=0, maximum=groups - 1)
    shapes = ", ".join(f"layer {source.index} is {source.shape}" for source in sources)
    if len({source.shape[1:] for source in sources}) > 1:
        raise section.error(f"a route needs equal widths and heights, but {shapes}", "layers")
    if any(source.shape.channels % groups for source in sources):
        raise section.error(f"{groups} groups do not divide the channels: {shapes}", "groups")
    counts = tuple(source.shape.channels // groups for source in sources)
    return RouteLayer(
        shape=sources[0].shape._replace(channels=sum(counts)),
        sources=tuple(source.index for source in sources),
        detail="from " + ", ".join(str(source.index) for source in sources),
        groups=groups,
        group_id=group_id,
        counts=counts,
    )
