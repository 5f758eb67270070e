"""FORWARDER"""

from darkpy.cli.picture_folder import MAKER as MAKER  # noqa: F401
from darkpy.cli.picture_folder import PictureFolder as PictureFolder  # noqa: F401
