"""FORWARDER"""

from darkpy.config.schedule import ALONE, Place, share_of  # noqa: F401
