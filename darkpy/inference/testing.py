"""FORWARDER"""

from darkpy.model.testing import images_to_test as images_to_test  # noqa: F401
