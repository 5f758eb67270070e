"""FORWARDER"""

from darkpy.tasks.detect.matching import DARKNET, Rule  # noqa: F401
from darkpy.tasks.detect.suppression import CANDIDATES  # noqa: F401
