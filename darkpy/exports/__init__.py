"""A trained network in the forms that other programs read."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from darkpy.errors import DarkpyError

if TYPE_CHECKING:
    from darkpy.network import Network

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
    from darkpy.exports.support import check_faithful

    if out.suffix.lower() == ".weights":
        from darkpy.exports.portable import write_portable

        check_faithful(net, is_traced=False)
        return write_portable(net, names, out, program, force)
    if out.suffix.lower() != ".onnx":
        raise DarkpyError(f"cannot export to {out}\nhelp: end the name in .onnx or .weights")
    if program:
        raise DarkpyError(f"--for is for a .weights export\nhelp: leave it out to write {out}")
    if find_spec("onnx") is None:
        raise DarkpyError("exporting to ONNX needs the onnx package\nhelp: pip install onnx")
    from darkpy.exports.onnx_model import write_onnx

    check_faithful(net, is_traced=True)
    return write_onnx(net, names, out, force, convert)
