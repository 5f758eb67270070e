"""FORWARDER"""

from darkpy.engine.kernels.pointwise import draw_mask  # noqa: F401
