"""Is each layer's backward function right? Nudge its inputs and parameters, and see whether the
output moves as the gradients say.

Each layer is checked alone, on random maps, so a fault is blamed on the layer that has it. The
gradients come from float32, as in training, and the movement from the eager pass in float64.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from darkpy.config import Config, parse_config
from darkpy.engine.program import Program
from darkpy.engine.runtime.memory import padded_zeros
from darkpy.engine.trace import Trace
from darkpy.errors import DarkpyError, log
from darkpy.layers import Layer, LossLayer, build_layers
from darkpy.layers.layer import HeadLayer
from darkpy.network import Network
from darkpy.network.loops import running_eagerly
from darkpy.network.parameters import detached
from darkpy.network.tracing import StandIn
from darkpy.ops import ACTIVATIONS, Tensor

TOLERANCE = 1e-4
NUDGE = 1e-6  # small, so that it seldom pushes anything over a kink
WATCHED = 256  # outputs that get a gradient; among few, hardly any lies at a kink
BATCH = 4
SIDE = 64  # larger images only make the check slow
ATTEMPTS = 3

# The nets that are checked if none is named. A head cannot share a net with other losses.
STEM = """[net] width=14 height=14 channels=3 [crop] crop_width=12 crop_height=12 flip=1
[conv] filters=8 size=3 pad=1 activation=leaky batch_normalize=1
[conv] filters=8 size=3 pad=1 activation=leaky groups=8 [shortcut] from=-2 [maxpool] size=2 stride=2
[conv] filters=12 size=3 pad=1 activation=leaky groups=2 [shortcut] from=-3 activation=leaky
[batchnorm] [activation] activation=tanh [avgpool] [conv] filters=12 activation=logistic
[scale_channels] from=-3 [layernorm] [layer_scale] start=1 [local_avgpool] size=3 stride=3
[upsample] stride=2 scale=0.5 [upsample] stride=2 interpolation=bilinear"""
ENDING = """[connected] output=16 batch_normalize=1 activation=swish [dropout] probability=0.25
[connected] output=5 activation=linear [logistic] [route] layers=-2
[softmax] temperature=2 [cost]"""
HEADS = [
    """[net] width=8 height=6 channels=1 [conv] filters=auto activation=linear
    [yolo] loss=darkpy classes=3 num=2 anchors=2,3,5,4""",
    "[net] width=7 height=5 channels=3 [softmax] spatial=1",
]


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
    """The relative error of each layer that is not frozen. By default, of every kind."""
    if config is None:
        checks = gradcheck(every_layer(), classes, seed, threads, plain)
        for text in HEADS:
            head = gradcheck(from_words(text), None, seed, threads, plain)[-1]
            checks.append(replace(head, index=checks[-1].index + 1))
        return checks
    config = config.with_net(batch=BATCH, subdivisions=1, mean=0.5, std=0.25)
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
    layers = [x for x in net.layers if not x.frozen and not getattr(x, "is_idle", False)]
    if not layers:
        raise DarkpyError(
            f"every layer of {net.config.path} is frozen, so there is nothing to check"
        )
    net.parameters.allocate_for_training()
    for kind in {layer.kind for layer in layers if not np.all(has_true_gradient(layer))}:
        log.info("[%s] is checked only in part: some of Darknet's steps are no gradient", kind)
    checks = []
    for layer in layers:
        move_off_the_start(layer, rng)
        # Rounding can still carry a value over a kink or a tie, which spoils the comparison for one
        # input. A wrong gradient is wrong for all, so a layer keeps its best attempt.
        error = np.inf
        for _ in range(ATTEMPTS):
            if error >= TOLERANCE:
                with running_eagerly(net.threads):
                    error = min(error, attempt(net, layer, rng))
        checks.append(LayerCheck(layer.index, layer.kind, error))
    return checks


def move_off_the_start(layer: Layer, rng: np.random.Generator) -> None:
    """Starting values that are all alike, such as 0 or 1, would hide mistakes."""
    for param in layer.params.values():
        if param.trainable and np.ptp(values := param.values) == 0:
            limit = min(0.3, (param.size / len(values)) ** -0.5)
            param.values = values + rng.uniform(-limit, limit, param.shape)


def attempt(net: Network, layer: Layer, rng: np.random.Generator) -> float:
    """The largest error among the gradients of the layer's inputs and parameters."""
    shapes = layer.input_shapes
    inputs: list[Tensor] = [rng.standard_normal(x.for_batch(BATCH), np.float32) for x in shapes]
    dy: Any = np.zeros(layer.shape.for_batch(BATCH), np.float32)
    dy.flat[rng.integers(dy.size, size=WATCHED)] = rng.standard_normal(WATCHED)
    if isinstance(layer, LossLayer):
        dy, targets = 1 / BATCH, stored(rng.random((BATCH, 1, 1, layer.shape.size)))
        targets /= targets.sum(axis=3, keepdims=True)  # as probabilities do
        if isinstance(layer, HeadLayer):
            labels = layer.heads([layer]).random_labels(rng, BATCH)
            targets = stored(labels.reshape(BATCH, 1, 1, -1))
        layer.arrays |= {"targets": targets, "losses": padded_zeros(BATCH)}
    oracle = detached(layer, np.float64)

    def objective(*inputs: Tensor) -> float:
        y = oracle.forward(*inputs, training=True)
        return float(np.sum(dy * (oracle.losses if isinstance(layer, LossLayer) else y)))

    if not np.isfinite(objective(*(x.astype(float) for x in inputs))):
        inputs = [np.abs(x) + 0.5 for x in inputs]  # a root or a logarithm needs positive numbers
    names = [name for name, param in layer.params.items() if param.trainable]
    gradients = backward(net, layer, inputs, dy) + [layer.arrays[f"d_{name}"] for name in names]
    inputs = [x.astype(float) for x in inputs]

    # A gradient can be truly 0, and then float32 holds only rounding noise. So errors are measured
    # against no less than a share of the layer's largest gradient.
    errors, floor = [], max(max(map(np.linalg.norm, gradients)) / 100, 1e-12)
    for array, gradient in zip(inputs + [oracle.arrays[name] for name in names], gradients):
        length, start = max(np.linalg.norm(gradient), floor), array.copy()
        for direction in (gradient / length, rng.standard_normal(array.shape)):
            direction = direction * has_true_gradient(layer)
            array[:] = start + NUDGE * direction.astype(float)
            above = objective(*inputs)
            array[:] = start - NUDGE * direction.astype(float)
            measured = (above - objective(*inputs)) / (2 * NUDGE)
            claimed = np.sum(gradient * direction, dtype=float)
            errors.append(abs(measured - claimed) / max(length, abs(measured)))
        array[:] = start
    return float(np.max(errors)) if np.isfinite(errors).all() else np.inf


def has_true_gradient(layer: Layer) -> Any:
    """For each channel of the input, or for all."""
    return layer.exact_channels() if isinstance(layer, HeadLayer) else True


def backward(net: Network, layer: Layer, inputs: list[Tensor], dy: Any) -> list[Tensor]:
    """Run one layer both ways as the net would, and return the gradients of its inputs."""
    if net.plain:
        layer.forward(*inputs, training=True)
        return layer.backward(dy)
    trace = Trace()
    twin = StandIn(layer, trace, net.threads)
    twin.forward(*(trace.array(stored(x)) for x in inputs), training=True)
    dx = twin.backward(dy if isinstance(layer, LossLayer) else trace.array(stored(dy)))
    program = Program(trace, net.threads, results=dx)
    program.tape.run()
    return list(program.results)


def stored(values: Tensor) -> Tensor:
    array = padded_zeros(*values.shape)
    array[:] = values
    return array


def every_layer() -> Config:
    """A small net with each kind of layer, and a branch for each activation."""
    stem, convolution = STEM.count("[") - 2, "[route] layers={} [conv] filters=2 activation={} "
    branches = "".join(convolution.format(stem, name) for name in ACTIVATIONS)
    ends = ",".join(str(stem + 2 * (i + 1)) for i in range(len(ACTIVATIONS)))
    return from_words(f"{STEM} {branches} [route] layers={ends} {ENDING}")


def from_words(text: str) -> Config:
    return parse_config("\n".join(text.split()), "every-layer.cfg")
