"""FORWARDER"""

from darkpy.model.loading import ASSUMED_CLASSES as ASSUMED_CLASSES  # noqa: F401
from darkpy.model.loading import cfg_names as cfg_names  # noqa: F401
from darkpy.model.loading import class_count as class_count  # noqa: F401
from darkpy.model.loading import data_source as data_source  # noqa: F401
from darkpy.model.loading import own_source as own_source  # noqa: F401
from darkpy.model.loading import resolve_normalisation as resolve_normalisation  # noqa: F401
from darkpy.model.loading import with_normalisation as with_normalisation  # noqa: F401
