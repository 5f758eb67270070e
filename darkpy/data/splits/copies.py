"""FORWARDER"""

from darkpy.data.splits.look_alikes import merge, rows_by_value  # noqa: F401
