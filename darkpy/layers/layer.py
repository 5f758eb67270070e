"""What all layers have in common."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from darkpy.config import NetOptions, Section
from darkpy.config.heads import filters_before
from darkpy.errors import DarkpyError
from darkpy.layers.param import Param
from darkpy.ops import ACTIVATIONS, Tensor


class Shape(NamedTuple):
    """The shape of one image's maps."""

    channels: int
    height: int
    width: int

    @property
    def size(self) -> int:
        return math.prod(self)

    def __str__(self) -> str:
        return f"{self.width} x {self.height} x {self.channels}"  # Darknet's order

    def for_batch(self, images: int) -> tuple[int, int, int, int]:
        """The shape of the array that holds such maps for so many images."""
        return images, self.height, self.width, self.channels


class LayerType(NamedTuple):
    """The four functions of a layer's file."""

    make: Callable[..., Any]  # (section, site) -> layer
    forward: Callable[..., Any]  # (layer, x, training) -> y; some layers take several x
    backward: Callable[..., Any]  # (layer, dy) -> dx, or a dx for each x
    update: Callable[..., Any]  # (layer, optimiser)


@dataclass(eq=False, kw_only=True)
class Layer:
    """Besides these fields, a layer has the `arrays` that its network gives it:

    layer.weights     the live values of params["weights"], and so on for each parameter
    layer.d_weights   their gradient, which `backward_` fills
    layer.seed        for np.random.default_rng; it differs for each layer and training step
    """

    shape: Shape  # of the output
    sources: tuple[int, ...] = ()  # the layers it reads; by default the one before. -1: the image
    params: dict[str, Param] = field(default_factory=dict, repr=False)  # in .weights file order
    activation: str = "linear"
    batch_normalize: bool = False
    flops: int = 0  # forward, for one image
    detail: str = ""  # for the layer table
    random: bool = False  # in training, the same input may give another output each time

    # The rest is filled in by build_layers and by the network.
    index: int = field(init=False)
    kind: str = field(init=False)
    functions: LayerType = field(init=False, repr=False)
    section: Section = field(init=False, repr=False)
    input_shape: Shape = field(init=False)
    arrays: dict[str, Tensor] = field(default_factory=dict, repr=False)
    learning_rate: float = 1.0  # a factor on the network's
    frozen: bool = False
    frozen_for: int = 0  # updates, after which it starts to learn
    keep_statistics: bool = False  # batchnorm uses its rolling statistics in training too
    dontload: bool = False
    dontloadscales: bool = False
    tensors: tuple[str, ...] = ()  # the modules that hold its parameters in a .safetensors file
    find_output: Callable[[], Any] = field(default=lambda: None, repr=False)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("arrays", ()):
            raise AttributeError(f"the layer has no `{name}`")
        return self.arrays[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("arrays", ()):
            self.arrays[name][:] = value  # the optimiser and the files go on using that array
        elif name == "output":
            raise AttributeError("`layer.output` is darkpy's; keep your array under another name")
        else:
            super().__setattr__(name, value)

    def forward(self, *inputs: Tensor, training: bool) -> Tensor:
        y = self.functions.forward(self, *inputs, training=training)
        return y.astype(inputs[0].dtype, copy=False) if isinstance(inputs[0], np.ndarray) else y

    def backward(self, dy: Any) -> list[Tensor]:
        """The gradient of each input."""
        dx = self.functions.backward(self, dy)
        dx = list(dx) if isinstance(dx, tuple | list) else [dx]
        return [x.astype(dy.dtype, copy=False) for x in dx] if isinstance(dy, np.ndarray) else dx

    def update(self, optimiser: Any) -> None:
        self.functions.update(self, optimiser)

    def copy(self, convert: Callable[[Tensor], Tensor] = lambda array: array) -> "Layer":
        """A layer that can be run without disturbing this one. It has converted arrays."""
        twin = copy.copy(self)
        twin.arrays = {name: convert(array) for name, array in self.arrays.items()}
        return twin

    @property
    def output(self) -> Tensor:
        """A copy of the output in the latest pass, as (images, channels, height, width)."""
        if (output_of := self.find_output()) is None:
            raise DarkpyError("a layer has no output until the network has been run")
        return output_of(self)


@dataclass(eq=False, kw_only=True)
class LossLayer(Layer):
    """A layer at which the backward pass starts. In training it has two more arrays:

        layer.targets   (images, 1, 1, outputs), the right answers
        layer.losses    (images,), which `forward_` fills

    Its `backward_` gets a number in the place of dy: the weight of each image's loss in the total.
    """

    is_idle: bool = False  # it follows another loss layer, and only passes that one's output on


@dataclass(eq=False, kw_only=True)
class HeadLayer(LossLayer):
    """One of a detector's heads. The net's output is the slots of them all, one after another."""

    classes: int
    max_boxes: int  # its targets are so many rows of `class, x, y, w, h`


@dataclass(frozen=True)
class Site:
    """Where a layer is being made: what its `make_` function may know of the network."""

    net: NetOptions
    earlier: list[Layer]
    classes: int | None
    sections: list[Section]  # of all the layers

    @property
    def image(self) -> Shape:
        return Shape(self.net.input.channels, self.net.input.height, self.net.input.width)

    @property
    def input(self) -> Shape:
        return self.earlier[-1].shape if self.earlier else self.image

    def weight_scale(self, section: Section, inputs: int) -> float:
        """More inputs, smaller first weights: their sum then keeps its size from layer to layer."""
        init_scale = section.number("init_scale", self.net.start.init_scale, minimum=0)
        return init_scale * math.sqrt(2 / inputs)

    def count(self, section: Section, key: str) -> int:
        """A number of outputs, which may be given as `classes`, or before a [yolo] as `auto`."""
        if key == "filters" and section.text(key, "1") == "auto":
            following = self.sections[len(self.earlier) + 1 :]
            if not following or following[0].kind != "yolo":
                raise section.error("`filters=auto` needs a [yolo] as the next layer", key)
            return filters_before(following[0], self.classes)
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


def loss_layers(layers: list[Layer]) -> list[Layer]:
    return [layer for layer in layers if isinstance(layer, LossLayer) and not layer.is_idle]


def yolo_heads(layers: list[Layer]) -> list[HeadLayer]:
    return [layer for layer in layers if isinstance(layer, HeadLayer)]


def answering_layers(layers: list[Layer]) -> list[Layer]:
    """Those whose outputs are the net's: a detector's heads, or else the last."""
    return [*yolo_heads(layers)] or layers[-1:]


def count_outputs(layers: list[Layer]) -> int:
    """How many outputs have names. For a detector, those are its classes."""
    return layers[-1].classes if isinstance(layers[-1], HeadLayer) else layers[-1].shape.size


def scoring_layers(layers: list[Layer]) -> list[Layer]:
    """The layer with weights that gives each class its score: the last, or one for each [yolo]."""
    weighted = [layer for layer in layers if "weights" in layer.params]
    ends = answering_layers(layers)
    return [x for end in ends for x in [x for x in weighted if x.index <= end.index][-1:]]


def head_of(layers: list[Layer]) -> Layer:
    """The first of the `scoring_layers`. All before it is the body."""
    return [*scoring_layers(layers), layers[-1]][0]


def read_activation(section: Section, default: str) -> str:
    return section.choice("activation", default, ACTIVATIONS)
