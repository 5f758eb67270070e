"""Is the backward pass right? Nudge some weights, and see whether the loss moves as it says.

The gradient comes from the real float32 kernels, and the loss from their float64 twins. A layer
without parameters is checked by way of the layers before it, whose gradients pass through it.
"""

from dataclasses import dataclass

import numpy as np

from darkpy.config import Config, parse_config
from darkpy.config.parser import render_section
from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.errors import DarkpyError, log
from darkpy.layers import Layer, build_layers
from darkpy.network import Network
from darkpy.network.anchored import AnchoredPass

TOLERANCE = 1e-4
NUDGE = 1e-7  # small, so that it seldom pushes anything over a kink
SAMPLES = 4  # weights per array
BATCH = 4
SIDE = 64  # larger images only make the check slow
ATTEMPTS = 4


@dataclass(frozen=True)
class LayerCheck:
    index: int
    kind: str
    error: float

    @property
    def passed(self) -> bool:
        return self.error < TOLERANCE


def gradcheck(
    config: Config | None,
    classes: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    plain: bool = False,
) -> list[LayerCheck]:
    """The relative error of each layer that learns. Without a cfg, of a net with every layer."""
    config = (config or every_layer()).with_net(batch=BATCH, subdivisions=1, mean=0.5, std=0.25)
    return check_network(Network(shrunk(config, classes), classes, seed, threads, plain), seed)


def shrunk(config: Config, classes: int | None) -> Config:
    """The cfg for smaller images, if its layers allow them."""
    width, height = min(config.net.input.width, SIDE), min(config.net.input.height, SIDE)
    smaller = config.with_net(width=width, height=height, inputs=None)
    try:
        build_layers(smaller, classes)
    except DarkpyError:
        return config
    if smaller.net != config.net:
        log.info("checking on images of %d x %d, to save time", width, height)
    return smaller


def check_network(net: Network, seed: int = 0) -> list[LayerCheck]:
    rng = np.random.default_rng(seed)
    errors = {layer.index: np.inf for layer in net.layers if learnt(layer)}
    if not errors:
        raise DarkpyError(f"no layer of {net.config.path} learns, so there is nothing to check")
    for layer in net.layers:
        for name, param in layer.params.items():
            # Starting values of 0 and 1 would hide mistakes and put sums right on a kink.
            if name in ("biases", "scales") or (name == "weights" and not param.values.any()):
                limit = 0.3 if name != "weights" else param.values[0].size ** -0.5
                param.values = param.values + rng.uniform(-limit, limit, param.shape).astype("f")

    # A nudge can still carry a value over a kink or a tie, which spoils the comparison for one
    # batch of images. A wrong gradient is wrong for all, so each layer keeps its best attempt.
    for _ in range(ATTEMPTS):
        doubtful = [net.layers[index] for index, error in errors.items() if error >= TOLERANCE]
        if doubtful:
            for layer, error in zip(doubtful, attempt(net, doubtful, rng)):
                errors[layer.index] = min(errors[layer.index], error)
    return [LayerCheck(index, net.layers[index].kind, error) for index, error in errors.items()]


def learnt(layer: Layer) -> list[str]:
    return [name for name, param in layer.params.items() if param.trainable and not layer.frozen]


def attempt(net: Network, layers: list[Layer], rng: np.random.Generator) -> list[float]:
    """Each layer's largest error on one batch of random images."""
    x = rng.random((net.config.net.optimiser.batch, *net.layers[0].input_shape), np.float32)
    labels = rng.integers(net.outputs, size=len(x))
    net.forward_train(x, labels)
    twin = AnchoredPass(net, x, labels)
    net.backward()
    largest = {
        layer.index: max(np.abs(layer.params[name].gradient).max() for name in learnt(layer))
        for layer in net.layers
        if learnt(layer)
    }

    def array_error(layer: Layer, name: str) -> float:
        gradient = layer.params[name].gradient
        # Nudging the sampled weights together, each by a random amount, takes only two passes.
        direction = np.zeros(gradient.shape)
        sampled = [np.abs(gradient).argmax(), *rng.integers(gradient.size, size=SAMPLES - 1)]
        direction.flat[sampled] = rng.uniform(0.5, 1, SAMPLES) * rng.choice([-1, 1], SAMPLES)
        above, below = (twin.loss(layer.index, name, step * direction) for step in (NUDGE, -NUDGE))
        measured, claimed = (above - below) / (2 * NUDGE), np.vdot(gradient, direction)
        # A gradient can be truly zero (a bias before a batchnorm), and then float32 holds only
        # rounding noise. So the scale never falls far below that of the gradients around it.
        floor = max(largest[layer.index] / 10, max(largest.values()) / 100, 1e-12)
        error = abs(measured - claimed) / max(np.abs(gradient).max(), abs(measured), floor)
        return float(error) if np.isfinite(error) else np.inf

    return [max(array_error(layer, name) for name in learnt(layer)) for layer in layers]


def every_layer() -> Config:
    """A small net with each kind of layer, and a branch for each activation."""
    convolution = {"filters": 8, "size": 3, "pad": 1, "activation": "leaky"}
    sections: list[tuple[str, dict[str, object]]] = [
        ("net", {"width": 14, "height": 14, "channels": 3}),
        ("crop", {"crop_width": 12, "crop_height": 12, "flip": 1}),
        ("convolutional", convolution | {"batch_normalize": 1}),
        ("convolutional", convolution | {"groups": 8}),
        ("shortcut", {"from": -2}),
        ("maxpool", {"size": 2, "stride": 2}),
        ("convolutional", convolution | {"filters": 12, "groups": 2}),
        ("shortcut", {"from": -3, "activation": "leaky"}),
        ("batchnorm", {}),
        ("activation", {"activation": "tanh"}),
        ("avgpool", {}),
        ("convolutional", {"filters": 12, "activation": "logistic"}),
        ("scale_channels", {"from": -3}),
        ("local_avgpool", {"size": 3, "stride": 2}),
    ]
    stem = len(sections) - 2
    for name in ACTIVATIONS:
        sections.append(("route", {"layers": stem}))
        sections.append(("convolutional", {"filters": 2, "activation": name}))
    sections += [
        ("route", {"layers": [stem + 2 * (i + 1) for i in range(len(ACTIVATIONS))]}),
        ("connected", {"output": 16, "batch_normalize": 1, "activation": "swish"}),
        ("dropout", {"probability": 0.25}),
        ("connected", {"output": 5, "activation": "linear"}),
        ("softmax", {"temperature": 2}),
        ("cost", {}),
    ]
    return parse_config(
        "".join(render_section(*section) for section in sections), "every-layer.cfg"
    )
