"""FORWARDER"""

from darkpy.engine.kernels.normalisation import BATCH_EPSILON as EPSILON  # noqa: F401
