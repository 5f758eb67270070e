"""FORWARDER"""

from darkpy.model.loading import FoundModel as Choice  # noqa: F401
from darkpy.model.loading import PathLike as PathLike  # noqa: F401
from darkpy.model.loading import announce as announce  # noqa: F401
from darkpy.model.loading import build_model as build_model  # noqa: F401
from darkpy.model.loading import choose_described as choose_described  # noqa: F401
from darkpy.model.loading import choose_with_cfg as choose_with_cfg  # noqa: F401
from darkpy.model.loading import find_cfg_or_run as find_model  # noqa: F401
from darkpy.model.loading import find_model as choose  # noqa: F401
from darkpy.model.loading import load as load  # noqa: F401
from darkpy.model.loading import untrained as untrained  # noqa: F401
