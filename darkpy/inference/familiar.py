"""FORWARDER"""

from darkpy.model.novelty import FEWEST as FEWEST  # noqa: F401
from darkpy.model.novelty import MOST as MOST  # noqa: F401
from darkpy.model.novelty import RARE as RARE  # noqa: F401
from darkpy.model.novelty import REMARK as REMARK  # noqa: F401
from darkpy.model.novelty import NoveltyCheck as Familiar  # noqa: F401
