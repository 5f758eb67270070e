"""FORWARDER"""

from darkpy.config.options import POLICIES, SOLVING_FOLDS  # noqa: F401
