"""FORWARDER"""

from darkpy.tasks.classify import ClassEvaluation  # noqa: F401
