"""FORWARDER"""

from darkpy.report.drawing import first_filters, thumbnail  # noqa: F401
