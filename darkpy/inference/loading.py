"""FORWARDER"""

from darkpy.model.loading import PathLike as PathLike  # noqa: F401
from darkpy.model.loading import find_cfg_or_run as find_model  # noqa: F401
from darkpy.model.loading import load as load  # noqa: F401
