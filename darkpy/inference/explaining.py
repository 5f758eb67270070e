"""FORWARDER"""

from darkpy.model.inspection import SIDE as SIDE  # noqa: F401
from darkpy.model.inspection import draw_explanation as draw_explanation  # noqa: F401
from darkpy.model.inspection import heat_map as heat_map  # noqa: F401
from darkpy.model.inspection import overlay as overlay  # noqa: F401
