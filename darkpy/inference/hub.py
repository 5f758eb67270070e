"""FORWARDER"""

from darkpy.model.weights import FILE as FILE  # noqa: F401
from darkpy.model.weights import PREFIX as PREFIX  # noqa: F401
from darkpy.model.weights import fetch as fetch  # noqa: F401
from darkpy.model.weights import is_on_hub as is_on_hub  # noqa: F401
