"""FORWARDER"""

from darkpy.model.testing import FOLDER as FOLDER  # noqa: F401
from darkpy.model.testing import WORD as WORD  # noqa: F401
