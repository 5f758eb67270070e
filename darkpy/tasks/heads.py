"""Giving a cfg that was written for classes the head and the loss of another task."""

from dataclasses import replace

from darkpy.config import Config, Section
from darkpy.config.parser import override

LOSSES = ("softmax", "logistic", "cost")


def with_loss(config: Config, kind: str, **keys: str) -> tuple[Config, str]:
    """The cfg with a linear head and this loss layer, and words that say what it has now.

    Layers keep their numbers. A loss layer of the right kind keeps its keys.
    """
    layers, replaced = list(config.layers), ""
    for number, section in enumerate(config.layers):
        follows_loss = number > 0 and config.layers[number - 1].kind in LOSSES
        if section.kind in LOSSES and section.kind != kind and not follows_loss:
            layers[number] = override(Section(kind, section.header), keys)
            replaced = f" in the place of [{section.kind}]"
    if layers[-1].kind not in LOSSES:
        layers.append(override(Section(kind, layers[-1].header), keys))
    weighted = [n for n, x in enumerate(layers) if x.kind in ("connected", "convolutional")]
    head = ""
    for number in weighted[-1:]:
        layers[number] = override(layers[number], {"activation": "linear"})
        head = f"the head is layer {number}, [{layers[number].kind}], with a linear activation; "
    words = f"{head}the loss layer is [{kind}]{replaced}"
    if config.net.optimiser.label_smooth_eps:
        config = config.with_net(label_smooth_eps=None)
        words += ", without label smoothing"
    return replace(config, layers=layers), words
