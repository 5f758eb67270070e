"""Refusing an export that would answer otherwise than darkpy: because darkpy's code is edited, or
because Darknet or OpenCV's dnn module would refuse it or, worse, silently misread it."""

from collections.abc import Iterator
from typing import Any

from darkpy.engine.checked import is_checked
from darkpy.engine.trace import NeedsNumbers, Unchecked
from darkpy.errors import DarkpyError, log
from darkpy.layers import Layer
from darkpy.network import Network
from darkpy.network.inputs import normalise_images
from darkpy.network.loops import forward_network
from darkpy.network.tracing import probe

DARKNET, OPENCV, BOTH = "Darknet", "OpenCV", "Darknet and OpenCV"
ORIGINAL = (
    "The original Darknet"  # most detectors are made for AlexeyAB's, so this is only a warning
)
OPENCV_ACTIVATIONS = {"linear", "relu", "leaky", "logistic", "tanh", "swish", "mish"}
FORK_ACTIVATIONS = {"relu6", "swish", "mish", "hard_mish", "gelu"}  # AlexeyAB's; else run as relu
UNKNOWN_TO = {"local_avgpool": BOTH, "scale_channels": DARKNET, "crop": OPENCV}
SOFTMAX_OF_MAP = "its input is larger than 1x1"  # OpenCV runs this, but over each pixel alone
SINGLE_VIEW = "this is the single-view model: without `test_flip`, its answers differ from darkpy's"
PROBES = 32  # passes in which a layer of unknown purity must run the same steps


def check_faithful(net: Network, is_traced: bool) -> None:
    """Other programs know the operations as released. They know the layers so too, unless the
    export `is_traced`, and so holds each layer's own steps."""
    for function in (normalise_images, forward_network):
        if not is_checked(function):
            raise DarkpyError(
                f"`{function.__name__}` is edited, so an export would answer otherwise than darkpy"
                "\nhelp: undo the edit"
            )
    for layer in net.layers:
        if found := _difference(layer, net.layers, is_traced):
            form = "ONNX" if is_traced else "Darknet's sections"
            message = f"darkpy cannot write this layer in {form}: {found[0]}"
            raise layer.section.error(message, help=found[1])


def _difference(layer: Layer, layers: list[Layer], is_traced: bool) -> tuple[str, str] | None:
    """Why an export of this layer would be wrong, and what to try."""
    is_stock = is_checked(layer.functions.forward)
    if not (is_stock or is_traced):
        return "Darknet does not have its forward function", "export to .onnx, which can hold it"
    shapes = [layer.input_shape, *(layers[source].shape for source in layer.sources[1:])]
    passes = set()
    try:
        for images in range(2, 2 + (1 if is_stock else PROBES)):
            nodes = probe(layer, [shape.for_batch(images) for shape in shapes], training=False)
            steps = [(x.op, [y for y in x.args if isinstance(y, float | str)]) for x in nodes]
            passes.add(repr(steps))
    except Unchecked as name:
        return f"`{name}` is edited, or not darkpy's", "write the change in the layer's function"
    except NeedsNumbers:
        return "it needs numpy", "a layer exports if its forward function uses only darkpy.ops"
    if len(passes) > 1:
        return "its steps differ from pass to pass", "let it vary only if `training`"
    return None


def check_support(
    net: Network,
    sections: list[tuple[str, dict[str, Any]]],
    origins: list[Layer],
    program: str | None,
) -> None:
    """Raise unless `program` runs these sections as darkpy runs `net`.

    If none is named, Darknet must run them right, and OpenCV must run them right or refuse them.
    """
    if net.config.net.input.test_flip and program is None:
        raise DarkpyError(
            "Darknet and OpenCV would give other answers than darkpy: they lack `test_flip`\n"
            "help: export to .onnx, which has it. Or add --for darknet or --for opencv, for the "
            "model that looks at each picture only once"
        )
    # For each program and each cause, the first such layer.
    faults: dict[str, dict[str, str]] = {DARKNET: {}, OPENCV: {}, ORIGINAL: {}}
    for (kind, keys), layer in zip(sections, origins):
        for programs, cause in obstacles(kind, keys, layer, net.layers, ends_in_yolo(sections)):
            for name in [DARKNET, OPENCV] if programs == BOTH else [programs]:
                fault = f"{name} would get layer {layer.index}, [{layer.kind}], wrong: {cause}"
                faults[name].setdefault(cause, fault)

    reader, other = (OPENCV, DARKNET) if program == "opencv" else (DARKNET, OPENCV)
    if program is None and not faults[DARKNET] and SOFTMAX_OF_MAP in faults[OPENCV]:
        reader, other = OPENCV, DARKNET
    if faults[reader]:
        instead = "" if faults[other] else f", or for {other} alone with --for {other.lower()}"
        raise DarkpyError("\n".join([*faults[reader].values(), f"help: export to .onnx{instead}"]))
    if net.config.net.input.test_flip:
        log.warning(SINGLE_VIEW)
    for fault in faults[ORIGINAL].values() if reader == DARKNET else ():
        log.warning("use AlexeyAB's Darknet for these files. %s", fault)
    if program is None:
        for fault in faults[OPENCV].values():
            log.warning("these files are for Darknet only. %s", fault)


def ends_in_yolo(sections: list[tuple[str, dict[str, Any]]]) -> bool:
    """Such a cfg is run by Darknet's `detector` command, and as a rule by AlexeyAB's fork."""
    return sections[-1][0] == "yolo"


def obstacles(
    kind: str, keys: dict[str, Any], layer: Any, layers: list[Layer], is_for_fork: bool
) -> Iterator[tuple[str, str]]:
    """The programs that would get one exported section wrong, and why. It was made from `layer`."""
    activation = keys.get("activation", "linear")
    if activation in FORK_ACTIVATIONS and is_for_fork:
        yield ORIGINAL, f"activation={activation}"
    elif activation in FORK_ACTIVATIONS or activation == "gelu_exact":
        yield DARKNET, f"activation={activation}"
    if kind == "yolo" and (keys["new_coords"] or keys["scale_x_y"] != 1):
        yield ORIGINAL, "`new_coords`" if keys["new_coords"] else "`scale_x_y`"
    if activation not in OPENCV_ACTIVATIONS:
        yield OPENCV, f"activation={activation}"
    if kind in UNKNOWN_TO:
        yield UNKNOWN_TO[kind], "an unknown section"
    if "stride_x" in keys:
        yield BOTH, "unequal strides"
    if kind == "convolutional" and keys["size"] == 1 and keys["padding"]:
        yield DARKNET, "padding round a 1x1 convolution"
    if kind == "shortcut" and not layer.is_plain_sum:
        # A detector may well be run in AlexeyAB's, which has other rules for these.
        yield BOTH if is_for_fork else OPENCV, "unequal shapes, `alpha` or `beta`"
    if kind == "connected" and opencv_lost_the_size(layers[: layer.index]):
        yield OPENCV, "it loses track of the input's size at an earlier [route] or [scale_channels]"
    if kind == "softmax" and layer.groups > 1:
        yield OPENCV, "`groups`"
    if kind == "softmax" and layer.input_shape[1:] != (1, 1):
        yield OPENCV, SOFTMAX_OF_MAP
    if kind not in ("connected", "dropout", "softmax") and follows_connected(layer, layers):
        yield OPENCV, "it needs maps, and [connected] gives none"


def follows_connected(layer: Layer, layers: list[Layer]) -> bool:
    """Whether a layer reads the flat output of a [connected], directly or value by value."""
    sources = [layers[index] for index in layer.sources if index >= 0]
    return any(
        source.kind == "connected"
        or (
            source.kind in ("dropout", "batchnorm", "activation", "logistic", "cost")
            and follows_connected(source, layers)
        )
        for source in sources
    )


def opencv_lost_the_size(earlier: list[Layer]) -> bool:
    """OpenCV assumes that [route] and [scale_channels] keep the previous layer's map size."""
    lost = False
    for before, layer in zip(earlier, earlier[1:]):
        if layer.kind in ("route", "scale_channels") and layer.shape[1:] != before.shape[1:]:
            lost = True
        elif layer.kind == "avgpool":
            lost = False
    return lost
