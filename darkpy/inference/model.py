"""FORWARDER"""

from darkpy.model.model import Model as Model  # noqa: F401
from darkpy.model.model import P as P  # noqa: F401
from darkpy.model.model import Pictures as Pictures  # noqa: F401
from darkpy.model.model import each_picture as each_picture  # noqa: F401
