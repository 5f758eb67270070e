"""A list of layers made to run: its parameters, its recorded passes, and its files."""

from darkpy.network.network import Diverged, Network

__all__ = ["Diverged", "Network"]
