"""FORWARDER"""

from darkpy.history import Epoch as Epoch  # noqa: F401
from darkpy.model.migration import RUN_FORMAT as FORMAT  # noqa: F401
from darkpy.model.record import Record as Record  # noqa: F401
