"""[softmax]: scores become probabilities, and in training the loss is their cross-entropy.

    p = e^x / sum(e^x)        loss = -sum(t * ln p)        dx = p - t

Taken together, the two have that simple gradient, with no division by a p that may be 0.

With spatial=1 each pixel has a softmax and a true class of its own. An object of 1% of the pixels
would have 1% of a say, and the net would learn to answer "background". So that loss adds a Dice
term, in which every class counts the same, however small it is.
"""

from dataclasses import dataclass

import numpy as np

from darkpy.config import Section
from darkpy.errors import DarkpyError
from darkpy.layers.layer import HeadLayer, Heads, Layer, LossLayer, Shape, Site
from darkpy.layers.upsample import UpsampleLayer
from darkpy.ops import (
    Tensor,
    class_sums,
    cross_entropy,
    cross_entropy_gradient,
    flatten,
    mask_loss,
    mask_loss_gradient,
    pixel_softmax,
    softmax,
    unflatten,
)


@dataclass(eq=False, kw_only=True)
class SoftmaxLayer(LossLayer):
    groups: int
    temperature: float
    spatial: bool = False


def forward_softmax_layer(layer: LossLayer, x: Tensor, training: bool) -> Tensor:
    if layer.spatial:
        return forward_spatial(layer, x, training)
    scores = flatten(x) / layer.temperature
    layer.p = softmax(scores, layer.groups)
    if training:
        layer.losses[:] = cross_entropy(scores, layer.targets, layer.groups)
    return layer.p


def backward_softmax_layer(layer: LossLayer, weight: float) -> Tensor:
    if layer.spatial:
        return backward_spatial(layer, weight)
    d_scores = weight * cross_entropy_gradient(layer.p, layer.targets, layer.groups)
    return unflatten(d_scores / layer.temperature, layer.input_shape.for_batch(len(d_scores)))


def make_softmax_layer(section: Section, site: Site) -> LossLayer:
    dice = section.number("dice", 1, minimum=0)
    if section.flag("spatial", False) and site.input.size > site.input.channels:
        for key in ("groups", "temperature"):
            if section.number(key, 1) != 1:
                section.ignore(key, "with spatial=1, as in Darknet")
        return SpatialSoftmaxLayer(shape=site.input, detail="of each pixel", dice=dice)
    section.ignore("dice", "without spatial=1 on maps")
    groups, temperature = section.integer("groups", 1, minimum=1), section.number("temperature", 1)
    if site.input.size % groups:
        raise section.error(f"{groups} groups do not divide the input, {site.input}", "groups")
    if temperature <= 0:
        raise section.error("`temperature` must be above 0", "temperature")
    return SoftmaxLayer(shape=Shape(site.input.size, 1, 1), groups=groups, temperature=temperature)


# spatial=1


def forward_spatial(layer: LossLayer, x: Tensor, training: bool) -> Tensor:
    if training:
        layer.x, layer.sums = x, class_sums(x, layer.targets)
        layer.losses[:] = mask_loss(layer.sums, len(x), layer.dice)
    return pixel_softmax(x)


def backward_spatial(layer: LossLayer, weight: float) -> Tensor:
    """Every image has the whole batch's loss, so that counts once for each."""
    return mask_loss_gradient(layer.x, layer.targets, layer.sums, layer.dice, weight * len(layer.x))


class MaskHeads(Heads):
    """The net's output is a map of probabilities for each class."""

    has_neck = True

    @property
    def outputs(self) -> int:
        return self.net[-1].shape.channels

    @property
    def for_task(self) -> Heads:
        """The scores before their last enlargement, since a task enlarges them to other sizes."""
        layers: list[Layer] = list(self.net)
        while len(layers) > 1 and isinstance(layers[-1], LossLayer):
            layers.pop()
        last = layers[-1]
        is_enlarged = isinstance(last, UpsampleLayer) and last.is_bilinear and last.scale == 1
        return Heads(layers[:-1] if is_enlarged and len(layers) > 1 else layers)

    def random_labels(self, rng: np.random.Generator, images: int) -> np.ndarray:
        return rng.integers(-1, self.outputs, (images, *self.shape[1:]))


@dataclass(eq=False, kw_only=True)
class SpatialSoftmaxLayer(HeadLayer):
    heads = MaskHeads

    dice: float  # the weight of that term
    spatial: bool = True

    @property
    def target_size(self) -> int:
        return self.shape.height * self.shape.width

    def fill_targets(self, labels: np.ndarray, targets: np.ndarray) -> None:
        """`labels` has each pixel's class number. If it is not counted, -1, or as a byte 255."""
        classes, shape = self.shape.channels, (len(targets), *self.shape[1:])
        if labels.shape != shape or labels.dtype.kind not in "biu":
            given = f"{labels.dtype} of shape {labels.shape}"
            raise DarkpyError(f"expected masks of integers, of shape {shape}, not {given}")
        if labels.dtype == np.uint8 and classes <= 255:
            labels = (labels + 1).astype(np.int16) - 1  # Only 255 wraps round.
        if labels.min() < -1 or labels.max() >= classes:
            raise DarkpyError(f"a mask has classes from 0 to {classes - 1}, and -1 for not counted")
        targets[:] = labels.reshape(targets.shape)
