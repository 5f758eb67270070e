"""A trained network in the forms that other programs read, unless they would answer otherwise."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from darkpy.engine.checked import is_checked
from darkpy.engine.trace import NeedsNumbers, Unchecked
from darkpy.errors import DarkpyError
from darkpy.exports.portable import portable_pair
from darkpy.layers import Layer
from darkpy.ledger import Ledger
from darkpy.network import Network
from darkpy.network.inputs import normalise_images
from darkpy.network.loops import forward_network
from darkpy.network.tracing import probe

PROBES = 32  # passes in which a layer of unknown purity must run the same steps

# From 1.29 on, ONNX Runtime uploads telemetry unless this is set before it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def export(
    net: Network,
    names: list[str] | None,
    out: Path,
    program: str | None = None,
    force: bool = False,
    convert: Callable[[bytes], bytes] | None = None,
) -> list[Path]:
    """Write the form that the suffix of `out` names, and return the files written.

    program  "darknet" or "opencv": which is to read a .weights export
    force    replace files other than an untouched export too
    convert  changes an ONNX model before it is written
    """
    ledger = Ledger(out.parent, "export")
    if out.suffix.lower() == ".weights":
        check_faithful(net, is_traced=False)
        weights, cfg = portable_pair(net, names, program)
        return ledger.write({out.name: weights, out.with_suffix(".cfg").name: cfg}, force)
    if out.suffix.lower() != ".onnx":
        raise DarkpyError(f"cannot export to {out}\nhelp: end the name in .onnx or .weights")
    if program:
        raise DarkpyError(f"--for is for a .weights export\nhelp: leave it out to write {out}")
    if find_spec("onnx") is None:
        raise DarkpyError("exporting to ONNX needs the onnx package\nhelp: pip install onnx")
    from darkpy.exports.onnx_model import onnx_bytes

    check_faithful(net, is_traced=True)
    ledger.check(out.name, force=force)  # now, since converting takes long
    model = onnx_bytes(net, names)
    return ledger.write({out.name: convert(model) if convert else model}, force)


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
        if found := _difference(layer, is_traced):
            form = "ONNX" if is_traced else "Darknet's sections"
            message = f"darkpy cannot write this layer in {form}: {found[0]}"
            raise layer.section.error(message, help=found[1])


def _difference(layer: Layer, is_traced: bool) -> tuple[str, str] | None:
    """Why an export of this layer would be wrong, and what to try."""
    is_stock = is_checked(layer.functions.forward)
    if not (is_stock or is_traced):
        return "Darknet does not have its forward function", "export to .onnx, which can hold it"
    passes = set()
    try:
        for images in range(2, 2 + (1 if is_stock else PROBES)):
            nodes = probe(layer, [x.for_batch(images) for x in layer.input_shapes], training=False)
            steps = [(x.op, [y for y in x.args if isinstance(y, float | str)]) for x in nodes]
            passes.add(repr(steps))
    except Unchecked as name:
        return f"`{name}` is edited, or not darkpy's", "write the change in the layer's function"
    except NeedsNumbers:
        return "it needs numpy", "a layer exports if its forward function uses only darkpy.ops"
    if len(passes) > 1:
        return "its steps differ from pass to pass", "let it vary only if `training`"
    return None
