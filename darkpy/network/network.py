"""FORWARDER"""

from darkpy.network import check_arguments  # noqa: F401
