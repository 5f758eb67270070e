"""FORWARDER"""

from darkpy.network.trainer import Diverged, OutputStatistics, output_statistics  # noqa: F401
