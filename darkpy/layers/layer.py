"""What all layers have in common."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from darkpy.config import NetOptions, Section
from darkpy.config.yolo import automatic_filters
from darkpy.errors import DarkpyError, counted
from darkpy.layers.param import Param, Version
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
    pure: bool = False  # a user's layer says so to be compiled: it runs the same steps every time

    # The rest is filled in by build_layers and by the network.
    index: int = field(init=False)
    kind: str = field(init=False)
    functions: LayerType = field(init=False, repr=False)
    section: Section = field(init=False, repr=False)
    input_shapes: list[Shape] = field(init=False)  # one for each source
    arrays: dict[str, Tensor] = field(default_factory=dict, repr=False)
    learning_rate: float = 1.0  # a factor on the network's
    frozen: bool = False
    frozen_for: int = 0  # updates, after which it starts to learn
    keep_statistics: bool = False  # batchnorm uses its rolling statistics in training too
    dontload: bool = False
    dontloadscales: bool = False
    tensors: tuple[str, ...] = ()  # the modules that hold its parameters in a .safetensors file
    find_output: Callable[[], Any] = field(default=lambda: None, repr=False)
    version: Version | None = field(default=None, repr=False)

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
            old: Any = vars(self).get(name)
            is_setting = isinstance(old, float | int | str | np.number)
            if is_setting and self.version and not np.array_equal(old, value):
                self.version.number += 1
                self.version.settings += 1
            super().__setattr__(name, value)

    @property
    def input_shape(self) -> Shape:
        return self.input_shapes[0]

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
        twin.version = None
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


class Heads:
    """The layers at which a net ends, and how their maps become its output.

    As a rule that is the last layer, and each of its numbers is an output with a name. A layer type
    that ends a net otherwise, as [yolo] does, is a HeadLayer and brings a subclass of this.
    """

    extra_scores = 0  # for each class's score, a scoring layer has one filter; and so many more
    scoring_name = "the last layer with weights"  # for messages
    has_neck = False  # whether new layers may lie between a pretrained body and the scores

    def __init__(self, layers: list[Layer]) -> None:
        self.net = layers

    @property
    def layers(self) -> list[Layer]:
        """Those whose outputs are the net's."""
        return self.net[-1:]

    @property
    def outputs(self) -> int:
        """How many things have names: the classes, or the numbers that the net learns."""
        return self.net[-1].shape.size

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the net's output for one image: (channels,) for one pixel, and otherwise maps."""
        shape = self.net[-1].shape
        return shape[:1] if shape[1:] == (1, 1) else shape

    @property
    def for_task(self) -> "Heads":
        """Where a task reads the net. That may be earlier, if it has no use for the last layers."""
        return self

    def join(self, maps: list[Tensor], output: Tensor) -> None:
        """Fill `output`, (images, *shape), from each of the layers' maps."""
        output[:] = maps[0][:, 0, 0] if output.ndim == 2 else maps[0].transpose(0, 3, 1, 2)

    @property
    def scoring(self) -> list[Layer]:
        """For each of the layers, the one with weights that gives it its scores."""
        weighted = [layer for layer in self.net if "weights" in layer.params]
        return [
            x for end in self.layers for x in [x for x in weighted if x.index <= end.index][-1:]
        ]

    def class_dependent(self) -> tuple[list[Layer], int]:
        """The layers whose parameters grow with the classes, and the scores that they are for."""
        return self.net[self.scoring[0].index :], self.scoring[0].shape.channels

    @property
    def body_length(self) -> int:
        """How many layers `freeze` holds still. A neck follows the last that has `tensors`."""
        named = [layer.index + 1 for layer in self.net if layer.tensors and self.has_neck]
        return min([head_of(self.net).index, *named[-1:]])

    def random_labels(self, rng: np.random.Generator, images: int) -> np.ndarray:
        """Made-up labels that `train_step` takes."""
        return rng.integers(self.outputs, size=images)

    def check(self, classes: int | None) -> None:
        """Refuse a net that does not end as it should, for so many classes if they are known."""
        if classes in (None, 0, self.outputs):  # Pictures without labels have no classes.
            return
        last = head_of(self.net)
        key = "filters" if last.kind == "convolutional" else "output"
        help = f"write `{key}=classes`"
        if self.outputs != last.shape.channels or not last.params:
            help = (
                "end the net with [connected], `output=classes`, `activation=linear`, and [softmax]"
            )
        have = "is" if classes == 1 else "are"
        outputs, wanted = counted(self.outputs, "output"), counted(classes or 0, "class")
        raise last.section.error(f"the net has {outputs}, but there {have} {wanted}", key, help)


@dataclass(eq=False, kw_only=True)
class HeadLayer(LossLayer):
    """A loss layer that decides what the net's output is, and what form its labels have."""

    heads: ClassVar[type[Heads]]

    @property
    def target_size(self) -> int:
        """How many numbers it is given for each image."""
        raise NotImplementedError

    def fill_targets(self, labels: np.ndarray, targets: np.ndarray) -> None:
        """Check a batch's labels, and fill (images, target_size) from them."""
        raise NotImplementedError

    def exact_channels(self) -> Any:
        """For each channel of the input, or for all: whether `backward_` gives a true gradient."""
        return True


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
        """A number of outputs, which may be given as `classes`, or before a head as `auto`."""
        if key == "filters" and section.text(key, "1") == "auto":
            return automatic_filters(section, self.sections[len(self.earlier) + 1 :], self.classes)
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


def heads_of(layers: list[Layer]) -> Heads:
    return next((x.heads for x in layers if isinstance(x, HeadLayer)), Heads)(layers)


def head_of(layers: list[Layer]) -> Layer:
    """The first layer that gives scores. All before it is the body."""
    return [*heads_of(layers).scoring, layers[-1]][0]


def read_activation(section: Section, default: str) -> str:
    return section.choice("activation", default, ACTIVATIONS)
