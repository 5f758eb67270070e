"""FORWARDER"""

from darkpy.data.augment import describe_augmentation  # noqa: F401
