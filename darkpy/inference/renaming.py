"""FORWARDER"""

from darkpy.model.testing import FOLDER as FOLDER  # noqa: F401
from darkpy.model.testing import WORD as WORD  # noqa: F401
from darkpy.model.testing import namings_of as namings_of  # noqa: F401
from darkpy.model.testing import renamed_images as renamed_images  # noqa: F401
from darkpy.model.testing import under_old_names as under_old_names  # noqa: F401
