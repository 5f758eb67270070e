"""FORWARDER"""

from darkpy.data.augment import stored_view  # noqa: F401
