"""All that training needs to go on exactly, as arrays by name."""

from collections.abc import Iterable

import numpy as np

from darkpy.layers import Layer
from darkpy.network.network import Network


def state_of(net: Network) -> dict[str, np.ndarray]:
    counters = {"seen": net.seen, "updates": net.trainer.updates, "fresh": net.trainer.is_new}
    return net.parameters.state() | {key: np.array(value) for key, value in counters.items()}


def restore(net: Network, state: dict[str, np.ndarray]) -> None:
    net.parameters.restore(state)
    net.seen, net.trainer.updates = int(state["seen"]), int(state["updates"])
    net.trainer.is_new[:] = state["fresh"]
    _keep_loaded_statistics(net)


def mark_loaded(net: Network, layers: Iterable[Layer]) -> None:
    """These layers' rolling statistics come from a file, so training must not start them anew."""
    for layer in layers:
        net.trainer.is_new[layer.index] = layer.dontloadscales
    _keep_loaded_statistics(net)


def _keep_loaded_statistics(net: Network) -> None:
    """`keep_statistics` is for loaded ones only: a new layer has none to normalise by."""
    if net.config.net.start.keep_statistics:
        for layer in net.layers:
            layer.keep_statistics = not net.trainer.is_new[layer.index]
        net.trainer.use(net.trainer.layers)
