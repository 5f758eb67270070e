"""The table of layer types, and the step from a cfg's sections to a list of layers.

A type called `x` is the file x.py, with these functions; only one with parameters needs `update_`.
docs/contributing.md builds one.

    make_x_layer(section, site) -> layer             read the keys; work out the shapes
    forward_x_layer(layer, run, *inputs) -> output   record the kernel calls of each pass
    backward_x_layer(layer, run, output, *inputs)
    update_x_layer(layer, optimiser)
    reference_x_layer(layer, values, training, *inputs) -> output    forward again, in float64
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from darkpy.config import Config, Section
from darkpy.layers.layer import Layer, LossLayer, Site, head_of

KINDS = (
    "activation",
    "avgpool",
    "batchnorm",
    "connected",
    "convolutional",
    "cost",
    "crop",
    "dropout",
    "local_avgpool",
    "maxpool",
    "route",
    "scale_channels",
    "shortcut",
    "softmax",
)
LAYER_TYPES = {kind: import_module(f"darkpy.layers.{kind}") for kind in KINDS}


def function(verb: str, kind: str) -> Callable[..., Any]:
    return getattr(LAYER_TYPES[kind], f"{verb}_{kind}_layer")


def build_layers(config: Config, classes: int | None = None) -> list[Layer]:
    """Check a cfg's layers and work out their shapes. Nothing is allocated yet."""
    net = config.net
    layers: list[Layer] = []
    site = Site(net, layers, classes)
    for section in config.layers:
        section.check_kind(LAYER_TYPES)
        if layers and isinstance(layers[-1], LossLayer) and section.kind != "cost":
            message = f"[{layers[-1].kind}] holds the loss, so no [{section.kind}] can follow it"
            raise section.error(message)
        layers.append(_make_layer(section, site))
    if net.input.test_flip and layers[-1].shape[1:] != (1, 1):
        message = f"`test_flip` averages scores, but the net ends in maps of {layers[-1].shape}"
        raise config.net_section.error(message, "test_flip")
    if classes is not None and layers[-1].shape.size != classes:
        raise _wrong_outputs(layers, classes)
    for layer in layers[: head_of(layers).index] if net.start.freeze else ():
        layer.frozen = True
    return layers


def _make_layer(section: Section, site: Site) -> Layer:
    layer: Layer = function("make", section.kind)(section, site)
    layer.index, layer.kind, layer.section = len(site.earlier), section.kind, section
    layer.sources = layer.sources or (layer.index - 1,)
    layer.input_shape = site.earlier[layer.sources[0]].shape if site.earlier else site.image
    layer.learning_rate = section.number("learning_rate", 1, minimum=0)
    layer.dontload = section.flag("dontload", False)
    layer.dontloadscales = section.flag("dontloadscales", False)
    layer.tensors = tuple(section.text("tensors", "").replace(",", " ").split())
    if section.flag("stopbackward", False):
        for each in (*site.earlier, layer):
            each.frozen = True
    section.check_keys()
    return layer


def _wrong_outputs(layers: list[Layer], classes: int) -> Exception:
    last = head_of(layers)
    key, outputs = "filters" if last.kind == "convolutional" else "output", layers[-1].shape.size
    help = f"write `{key}=classes`"
    if outputs != last.shape.channels or not last.params:
        help = "end the net with [connected], `output=classes`, `activation=linear`, and [softmax]"
    return last.section.error(
        f"the net has {outputs} outputs, but there are {classes} classes", key, help
    )
