"""The layer types, one file each. table.py lists them, and builds a cfg's layers."""

from darkpy.layers.layer import Layer, Shape
from darkpy.layers.param import Param
from darkpy.layers.table import build_layers

__all__ = ["Layer", "Param", "Shape", "build_layers"]
