"""FORWARDER"""

from darkpy.report.drawing import draw_feature_maps  # noqa: F401
