"""FORWARDER"""

from darkpy.model.testing import held_out_of as held_out_of  # noqa: F401
from darkpy.model.testing import images_to_test as images_to_test  # noqa: F401
from darkpy.model.testing import naming_in_use as naming_in_use  # noqa: F401
from darkpy.model.testing import unseen_images as unseen_images  # noqa: F401
