"""FORWARDER"""

from darkpy.network import mark_loaded, restore, state_of  # noqa: F401
