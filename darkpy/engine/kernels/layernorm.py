"""FORWARDER"""

from darkpy.engine.kernels.normalisation import LAYER_EPSILON as EPSILON  # noqa: F401
