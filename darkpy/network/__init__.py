"""A list of layers made to run: its parameters, its recorded passes, and its files."""

from darkpy.network.divergence import Diverged
from darkpy.network.network import Network

__all__ = ["Diverged", "Network"]
