"""`random=1` in a head: the same parameters are trained on inputs of several sizes."""

from dataclasses import replace

from darkpy.config import Config
from darkpy.config.schedule import SIZE_STEP, largest_size
from darkpy.errors import DarkpyError
from darkpy.layers import Layer, build_layers
from darkpy.layers.layer import heads_of


def resized(config: Config, layers: list[Layer], size: tuple[int, int]) -> list[Layer]:
    """The layers for an input of another width and height. They share all arrays with `layers`."""
    net = replace(config.net, input=replace(config.net.input, width=size[0], height=size[1]))
    try:
        twins = build_layers(replace(config, net=net), heads_of(layers).outputs)
        fits = all(_shapes(twin) == _shapes(layer) for twin, layer in zip(twins, layers))
    except DarkpyError:  # as when a [route] finds maps of two sizes
        fits = False
    if not fits:
        message = f"`random` varies the input's size, but the net cannot take {size[0]}x{size[1]}"
        raise config.layers[-1].error(message, "random", "write `random=0`")
    for twin, layer in zip(twins, layers):
        twin.params, twin.arrays = layer.params, layer.arrays
        twin.frozen, twin.keep_statistics = layer.frozen, layer.keep_statistics
    return twins


def check_resizable(config: Config, layers: list[Layer]) -> None:
    """Before a run starts. A net that takes two neighbouring sizes takes the others too."""
    if config.net.framing.random:
        width, height = largest_size(config.net)
        for step in (0, SIZE_STEP):
            resized(config, layers, (width + step, height + step))


def _shapes(layer: Layer) -> list[tuple[int, ...]]:
    return [param.array_shape for param in layer.params.values()]
