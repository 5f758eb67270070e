"""What all layers have in common."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from darkpy.config import NetOptions, Section
from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.runtime.memory import Floats, borrow, zeros
from darkpy.engine.runtime.target import whole_vectors
from darkpy.errors import DarkpyError
from darkpy.layers.param import Param


class Shape(NamedTuple):
    """Of one image's maps."""

    channels: int
    height: int
    width: int

    @property
    def size(self) -> int:
        return math.prod(self)

    def __str__(self) -> str:
        return f"{self.width} x {self.height} x {self.channels}"  # Darknet's order

    def in_memory(self, images: int) -> tuple[int, int, int, int]:
        return images, self.height, self.width, whole_vectors(self.channels)


@dataclass(eq=False, kw_only=True)
class Layer:
    shape: Shape  # of the output
    sources: tuple[int, ...] = ()  # the layers it reads; by default the one before. -1: the image
    params: dict[str, Param] = field(default_factory=dict, repr=False)  # in .weights file order
    activation: str = "linear"
    flops: int = 0  # forward, for one image
    detail: str = ""  # for the layer table
    random: bool = False  # in training, the same input gives another output each time

    # The rest is filled in by build_layers and by the network.
    index: int = field(init=False)
    kind: str = field(init=False)
    section: Section = field(init=False, repr=False)
    input_shape: Shape = field(init=False)
    learning_rate: float = 1.0  # a factor on the network's
    frozen: bool = False
    keep_statistics: bool = False  # batchnorm uses its rolling statistics in training too
    dontload: bool = False
    dontloadscales: bool = False
    tensors: tuple[str, ...] = ()  # the modules that hold its parameters in a .safetensors file
    algorithm: str = ""  # how it was last recorded
    look: Callable[["Layer"], Floats] | None = field(default=None, repr=False)

    @property
    def output(self) -> Floats:
        """A copy of the output in the latest pass, as (images, channels, height, width)."""
        if self.look is None:
            raise DarkpyError("a layer has no output until the network has been run")
        return self.look(self)

    def new_maps(self, images: int) -> Floats:
        return borrow(*self.shape.in_memory(images))


@dataclass(eq=False, kw_only=True)
class LossLayer(Layer):
    """A layer at which the backward pass starts."""

    def reference_loss(self, x: Doubles, targets: Doubles) -> Doubles:
        """Each image's loss in float64, from this layer's input."""
        raise NotImplementedError


@dataclass(frozen=True)
class Site:
    """Where a layer is being made: what its `make_` function may know of the network."""

    net: NetOptions
    earlier: list[Layer]
    classes: int | None

    @property
    def image(self) -> Shape:
        return Shape(self.net.input.channels, self.net.input.height, self.net.input.width)

    @property
    def input(self) -> Shape:
        return self.earlier[-1].shape if self.earlier else self.image

    def weight_scale(self, section: Section, inputs: int) -> float:
        """More inputs, smaller first weights: their sum then keeps its size from layer to layer."""
        return section.number("init_scale", self.net.start.init_scale, minimum=0) * math.sqrt(
            2 / inputs
        )

    def count(self, section: Section, key: str) -> int:
        """A number of outputs, which may be given as `classes`."""
        if section.text(key, "1") != "classes":
            return section.integer(key, 1, minimum=1)
        if self.classes is None:
            message = f"`{key}=classes` needs a data set or weights to count the classes in"
            raise section.error(message, key, "name the data with --data, or write a number here")
        return self.classes

    def refer(self, section: Section, key: str, number: int) -> Layer:
        """The layer that a cfg names by its number, or by how far back it lies."""
        here = len(self.earlier)
        index = number if number >= 0 else here + number
        if not 0 <= index < here:
            known = f"the layers before it are 0 to {here - 1}" if here else "it is the first"
            raise section.error(f"layer {here} cannot read layer {index}: {known}", key)
        return self.earlier[index]


@dataclass(frozen=True)
class Pass:
    """What a layer may know of the pass being recorded. The arrays change with each step."""

    training: bool
    plain: bool
    keep: bool  # all that backward, or a curious person, may want stays in memory
    # Only in training:
    batch: int = 0  # the images that the loss is averaged over
    targets: Floats = field(default_factory=lambda: zeros(0))  # (images, outputs)
    losses: np.ndarray = field(default_factory=lambda: zeros(0))  # (images,)
    key: np.ndarray = field(default_factory=lambda: zeros(0))  # (1,): seeds the step's random draws
    rolling_rates: Floats = field(default_factory=lambda: zeros(0))  # see batchnorm.rolling_rate


def head_of(layers: list[Layer]) -> Layer:
    """The last layer with weights, which gives each class its score."""
    return next((layer for layer in reversed(layers) if "weights" in layer.params), layers[-1])


def read_activation(section: Section, default: str) -> str:
    return section.choice("activation", default, ACTIVATIONS)


def gradient_of(y: Maps) -> Floats:
    assert y.gradient is not None, "backward runs only for layers whose output was sent a gradient"
    return y.gradient
