"""FORWARDER"""

from darkpy.terminal.picture_folder import PictureFolder as PictureFolder  # noqa: F401
