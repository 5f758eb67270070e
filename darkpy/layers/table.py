"""The table of layer types, and the step from a cfg's sections to a list of layers.

The type called `x` is the file x.py, with the functions make_x_layer, forward_x_layer,
backward_x_layer and, if it has parameters, update_x_layer.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from darkpy.config import Config, Section
from darkpy.config.section import suggest
from darkpy.layers.layer import Layer, LayerType, LossLayer, Site, head_of, yolo_heads
from darkpy.layers.optimiser import update_every_param

KINDS = (
    "activation",
    "avgpool",
    "batchnorm",
    "connected",
    "convolutional",
    "cost",
    "crop",
    "dropout",
    "layer_scale",
    "layernorm",
    "local_avgpool",
    "logistic",
    "maxpool",
    "route",
    "scale_channels",
    "shortcut",
    "softmax",
    "upsample",
    "yolo",
)


def find_functions(kind: str, names: Mapping[str, Any]) -> LayerType:
    """Pick a layer type's functions out of the names that its file defines."""
    make, forward, backward = (names[f"{verb}_{kind}_layer"] for verb in LayerType._fields[:3])
    return LayerType(make, forward, backward, names.get(f"update_{kind}_layer", update_every_param))


# custom.py adds the user's own types.
LAYER_TYPES = {
    kind: find_functions(kind, vars(import_module(f"darkpy.layers.{kind}"))) for kind in KINDS
}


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
    if yolo_heads(layers):
        _check_heads(layers, classes)
    elif classes is not None and layers[-1].shape.size != classes:
        raise _wrong_outputs(layers, classes)
    for layer in layers[: _body_length(layers)] if net.start.freeze else ():
        layer.frozen = True
    return layers


def _body_length(layers: list[Layer]) -> int:
    """What `freeze` holds still. A detector's new neck, after a body of `tensors`, has to learn."""
    named = [layer.index + 1 for layer in layers if layer.tensors and yolo_heads(layers)]
    return min([head_of(layers).index, *named[-1:]])


def _check_heads(layers: list[Layer], classes: int | None) -> None:
    heads = yolo_heads(layers)
    for layer in layers:
        if layer not in heads and (isinstance(layer, LossLayer) or layer is layers[-1]):
            raise layer.section.error("a detector must end in [yolo], and have no other loss")
    for head in heads:
        if head.classes != (classes or heads[0].classes):
            other = f"there are {classes}" if classes else f"the first has {heads[0].classes}"
            help = "write `classes=auto` in each [yolo], and `filters=auto` just before it"
            message = f"this head has {head.classes} classes, but {other}"
            raise head.section.error(message, "classes", help)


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
    layer.input_shape = site.earlier[layer.sources[0]].shape if site.earlier else site.image
    layer.learning_rate = section.number("learning_rate", 1, minimum=0)
    layer.dontload = section.flag("dontload", False)
    layer.dontloadscales = section.flag("dontloadscales", False)
    layer.tensors = tuple(section.text("tensors", "").replace(",", " ").split())
    if stop := section.integer("stopbackward", 0, minimum=0):  # 1 is for ever
        for each in (*site.earlier, layer):
            each.frozen, each.frozen_for = each.frozen or stop == 1, max(each.frozen_for, stop)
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
