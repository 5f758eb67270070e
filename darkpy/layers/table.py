"""The table of layer types, and the step from a cfg's sections to a list of layers.

The type called `x` is the functions make_x_layer, forward_x_layer, backward_x_layer and, if it has
parameters, update_x_layer. Each type has a file, or shares one with its kin. custom.py adds more.
"""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from darkpy.config import Config, Section
from darkpy.config.section import suggest
from darkpy.layers.layer import Layer, LayerType, LossLayer, Site, heads_of
from darkpy.layers.optimiser import update_every_param


def find_types(names: Mapping[str, Any]) -> dict[str, LayerType]:
    """The layer types among a file's names. A KeyError names a function that is missing."""
    types = {}
    for kind in re.findall(r"\bmake_(\w+)_layer\b", " ".join(names)):
        make, forward, backward = (names[f"{verb}_{kind}_layer"] for verb in LayerType._fields[:3])
        update = names.get(f"update_{kind}_layer", update_every_param)
        types[kind] = LayerType(make, forward, backward, update)
    return types


FILES = (
    "activation batchnorm connected convolutional crop dropout layernorm losses pooling route "
    "scaling shortcut softmax upsample yolo"
)
LAYER_TYPES: dict[str, LayerType] = {}
for file in FILES.split():
    LAYER_TYPES |= find_types(vars(import_module(f"darkpy.layers.{file}")))
KINDS = tuple(sorted(LAYER_TYPES))  # darkpy's own


def build_layers(config: Config, classes: int | None = None) -> list[Layer]:
    """Check a cfg's layers and work out their shapes. Nothing is allocated yet."""
    net = config.net
    layers: list[Layer] = []
    site = Site(net, layers, classes, config.layers)
    for section in config.layers:
        layers.append(_make_layer(section, site))
    if net.input.test_flip and layers[-1].shape[1:] != (1, 1):
        message = f"`test_flip` averages scores, but the net ends in maps of {layers[-1].shape}"
        raise config.net_section.error(message, "test_flip")
    heads = heads_of(layers)
    heads.check(classes)
    for layer in layers[: heads.body_length] if net.start.freeze else ():
        layer.frozen = True
    return layers


def _make_layer(section: Section, site: Site) -> Layer:
    if section.kind not in LAYER_TYPES:
        section.refuse_unsupported_kind()
        own = "if it is your own, name its file with --layers FILE.py or darkpy.load_layers"
        help = f"{suggest(section.kind, LAYER_TYPES)}\nhelp: {own}"
        raise section.error(f"there is no layer [{section.kind}]", help=help)
    functions = LAYER_TYPES[section.kind]
    layer: Layer = functions.make(section, site)
    layer.index, layer.kind, layer.section = len(site.earlier), section.kind, section
    layer.functions, layer.sources = functions, layer.sources or (layer.index - 1,)
    for source in (site.earlier[index] for index in layer.sources if index >= 0):
        if isinstance(source, LossLayer) and section.kind != "cost":
            message = f"[{source.kind}] holds the loss, so no [{section.kind}] can read its output"
            raise section.error(message, help="to start another branch, [route] an earlier layer")
    layer.input_shapes = [site.earlier[i].shape if i >= 0 else site.image for i in layer.sources]
    layer.learning_rate = section.number("learning_rate", 1, minimum=0)
    layer.dontload = section.flag("dontload", False)
    layer.dontloadscales = section.flag("dontloadscales", False)
    layer.tensors = tuple(section.text("tensors", "").replace(",", " ").split())
    if stop := section.integer("stopbackward", 0, minimum=0):  # 1 is for ever
        for each in (*site.earlier, layer):
            each.frozen, each.frozen_for = each.frozen or stop == 1, max(each.frozen_for, stop)
    section.check_keys()
    return layer
