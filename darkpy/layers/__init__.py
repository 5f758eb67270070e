"""The layer types. table.py lists them, and builds a cfg's layers."""

from darkpy.layers.layer import Layer, LossLayer, Shape, Site
from darkpy.layers.param import Param, make_vector
from darkpy.layers.table import build_layers

__all__ = ["Layer", "LossLayer", "Param", "Shape", "Site", "build_layers", "make_vector"]
