"""FORWARDER"""

from darkpy.model.testing import evaluate as evaluate  # noqa: F401
