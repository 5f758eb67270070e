"""Lowering turns each operation of a rewritten trace into kernel calls on a tape.

A function here has the name of its operation, and takes the values of the node's arguments. It
returns the node's value, or NotImplemented; then the tape calls the operation's eager form.
"""

from darkpy.engine.lowering import blending, channels, elementwise, masks, moving, products  # noqa: F401
from darkpy.engine.lowering.context import Lowering

__all__ = ["Lowering"]
