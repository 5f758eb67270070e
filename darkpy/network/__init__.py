"""A list of layers made to run. loops.py has the three loops over them; start there."""

from darkpy.network.divergence import Diverged
from darkpy.network.network import Network

__all__ = ["Diverged", "Network"]
