"""FORWARDER"""

from darkpy.model.inspection import FLAT as FLAT  # noqa: F401
from darkpy.model.inspection import LayerOutput as Look  # noqa: F401
from darkpy.model.inspection import dead_share as dead_share  # noqa: F401
from darkpy.model.inspection import look_inside as look_inside  # noqa: F401
