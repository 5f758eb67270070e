"""FORWARDER"""

from darkpy.data.splits.checksums import TrainingChecksums as Seen  # noqa: F401
