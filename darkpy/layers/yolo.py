"""[yolo]: a detector's head. It turns scores into boxes, and in training compares them with truths.

Each cell of its maps has a slot for each of a few anchors, which are typical sizes of a box. A slot
has 5 + classes scores: where the box is and how large, whether there is an object at all
(objectness), and which classes it has. ops/detection.py decodes them and has the loss.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from darkpy.config import Section
from darkpy.config.section import fraction, positive
from darkpy.config.yolo import BOX_AND_OBJECTNESS, filters_before, read_classes, read_mask
from darkpy.errors import DarkpyError, counted
from darkpy.layers.layer import HeadLayer, Heads, Layer, LossLayer, Site
from darkpy.ops import Tensor, darknet_loss, decode_boxes, detection_loss
from darkpy.ops.darknet_loss import DarknetOptions
from darkpy.ops.detection import Decoding, LossOptions
from darkpy.ops.overlap import BOX_LOSSES

# `loss=darkpy` does not read these.
DARKNET_KEYS = ("new_coords", "iou_thresh", "ignore_thresh", "truth_thresh", "max_delta")


class YoloHeads(Heads):
    """A detector's output is the slots of all its heads, one after another."""

    extra_scores, scoring_name, has_neck = BOX_AND_OBJECTNESS, "each [yolo]", True

    @property
    def layers(self) -> list[Layer]:
        return [layer for layer in self.net if isinstance(layer, YoloLayer)]

    @property
    def outputs(self) -> int:
        return self.layers[0].classes

    @property
    def shape(self) -> tuple[int, ...]:
        slot = BOX_AND_OBJECTNESS + self.outputs
        return sum(head.shape.size for head in self.layers) // slot, slot

    def join(self, maps: list[Tensor], output: Tensor) -> None:
        start = 0
        for y in maps:
            stop = start + y[0].size // output.shape[2]
            output[:, start:stop].reshape(y.shape, copy=False)[:] = y
            start = stop

    def class_dependent(self) -> tuple[list[Layer], int]:
        return self.scoring, BOX_AND_OBJECTNESS + self.outputs

    def random_labels(self, rng: np.random.Generator, images: int) -> np.ndarray:
        """(images, boxes, 5): as many boxes as a photo has, and like the heads' anchors."""
        shape = images, min(self.layers[0].max_boxes, 8)
        anchors = rng.choice(np.concatenate([head.decoding.anchors for head in self.layers]), shape)
        centres, sizes = rng.random((*shape, 2)), anchors * 2 ** rng.uniform(-1, 1, (*shape, 2))
        classes = rng.integers(self.outputs, size=shape)
        return np.dstack([classes, centres, sizes]).astype(np.float32)

    def check(self, classes: int | None) -> None:
        for layer in self.net:
            is_an_end = isinstance(layer, LossLayer) or layer is self.net[-1]
            if is_an_end and not isinstance(layer, YoloLayer):
                raise layer.section.error("a detector must end in [yolo], and have no other loss")
        for head in self.layers:
            if head.classes != (classes or self.outputs):
                other = f"there are {classes}" if classes else f"the first has {self.outputs}"
                help = "write `classes=auto` in each [yolo], and `filters=auto` just before it"
                message = f"this head has {counted(head.classes, 'class')}, but {other}"
                raise head.section.error(message, "classes", help)


@dataclass(eq=False, kw_only=True)
class YoloLayer(HeadLayer):
    heads = YoloHeads

    classes: int
    max_boxes: int  # its targets are so many rows of `class, x, y, w, h`
    anchors: Tensor  # (num, 2): the width and height of every head's anchors, in input pixels
    mask: tuple[int, ...]  # the anchors of this head
    decoding: Decoding
    loss_options: LossOptions | DarknetOptions  # of darkpy's loss, or of Darknet's
    nms_kind: str  # these two are for whoever removes the duplicates among the boxes
    beta_nms: float

    @property
    def target_size(self) -> int:
        return 5 * self.max_boxes

    def fill_targets(self, labels: np.ndarray, targets: np.ndarray) -> None:
        """`labels` is (images, boxes, 5): rows of `class, x, y, w, h`, padded with zeros."""
        images, most = len(targets), self.max_boxes
        fits = labels.ndim == 3 and labels.shape[::2] == (images, 5) and labels.shape[1] <= most
        if not fits or labels.dtype.kind not in "fiu":
            raise DarkpyError(
                f"expected labels of shape ({images}, up to {most} boxes, 5), "
                f"not {labels.dtype} of shape {labels.shape}"
            )
        classes = labels[..., 0]
        if not np.isfinite(labels).all() or (labels[..., 3:] < 0).any():
            raise DarkpyError("a box is `class, x, y, w, h`: finite numbers, with no negative size")
        if ((classes < 0) | (classes >= self.classes) | (classes % 1 != 0)).any():
            raise DarkpyError(f"a box's class must be a whole number in 0..{self.classes - 1}")
        targets[:] = 0
        targets[:, : 5 * labels.shape[1]] = labels.reshape(images, -1)

    def exact_channels(self) -> Any:
        """Darknet's steps for boxes are no true gradient."""
        slot = np.arange(self.shape.channels) % (BOX_AND_OBJECTNESS + self.classes)
        return (slot >= 4) | isinstance(self.loss_options, LossOptions)


def forward_yolo_layer(layer: YoloLayer, x: Tensor, training: bool) -> Tensor:
    y = decode_boxes(x, layer.decoding)
    if training:  # the search that finds the loss finds its gradient too
        loss = detection_loss if isinstance(layer.loss_options, LossOptions) else darknet_loss
        losses, layer.dx = loss(x, y, layer.targets, layer.decoding, layer.loss_options)
        layer.losses[:] = losses
    return y


def backward_yolo_layer(layer: YoloLayer, weight: float) -> Tensor:
    return weight * layer.dx


def make_yolo_layer(section: Section, site: Site) -> YoloLayer:
    mask, classes = read_mask(section), read_classes(section, site.classes)
    check_filters(section, site)
    loss = section.choice("loss", "darknet", ("darknet", "darkpy"))
    is_darknets = loss == "darknet"
    check_grid(section, site, is_darknets)
    for key in () if is_darknets else DARKNET_KEYS:
        section.ignore(key, "with loss=darkpy")

    anchors, new_coords = read_anchors(section, site), section.flag("new_coords", False)
    check_activation(site.earlier[-1], "logistic" if new_coords else "linear")
    sizes = anchors / (site.image.width, site.image.height)
    # A truth looks for its best anchor among those that some head has, so it is always learnt.
    in_use = {anchor for head in site.sections if head.kind == "yolo" for anchor in read_mask(head)}
    decoding = Decoding(
        anchors=sizes[list(mask)],
        other_anchors=sizes[[n for n in range(len(sizes)) if n in in_use and n not in mask]],
        scale_x_y=positive(section, "scale_x_y", 1 if is_darknets else 2),
        is_squared=new_coords or not is_darknets,
        is_activated=new_coords,
    )
    start_with_few_objects(site.earlier[-1], classes, section.number("prior", 0.01, 1e-6, 0.5))
    return YoloLayer(
        shape=site.input,
        detail=f"anchors {','.join(map(str, mask))}, {counted(classes, 'class')}",
        classes=classes,
        max_boxes=site.net.framing.max_boxes,
        anchors=anchors,
        mask=mask,
        decoding=decoding,
        loss_options=read_darknets_options(section) if is_darknets else read_loss_options(section),
        nms_kind=section.choice("nms_kind", "default", ("default", "greedynms", "diounms")),
        beta_nms=positive(section, "beta_nms", 0.6),
    )


def check_filters(section: Section, site: Site) -> None:
    if not site.earlier:
        raise section.error("[yolo] needs a [convolutional] before it, to give it scores")
    filters, before = filters_before(section, site.classes), site.earlier[-1]
    if site.input.channels != filters:
        anchors, classes = len(read_mask(section)), read_classes(section, site.classes)
        message = f"[yolo] needs {anchors} anchors x (5 + {classes} classes) = {filters} channels"
        help = "write `filters=auto`" if before.kind == "convolutional" else None
        raise before.section.error(f"{message}, not {site.input.channels}", "filters", help)


def check_grid(section: Section, site: Site, is_darknets: bool) -> None:
    """Strides drop or pad what is left over, so the cells would not lie where their boxes do."""
    width, height = site.image.width, site.image.height
    cell = 2 ** max(round(math.log2(width / site.input.width)), 0)
    is_first = all(layer.kind != "yolo" for layer in site.earlier)
    if is_first and (width % cell or height % cell):
        message = f"this head's cells of {cell} pixels do not divide the input, {width}x{height}"
        width, height = (cell * max(round(side / cell), 1) for side in (width, height))
        if not is_darknets:
            raise section.error(message, help=f"write width={width} and height={height}")
        section.warn(f"{message}; try width={width} and height={height}")


def check_activation(before: Layer, wanted: str) -> None:
    if before.kind == "convolutional" and before.activation != wanted:
        message = (
            f"the [yolo] after this layer expects activation={wanted}, not {before.activation}"
        )
        before.section.warn(message, "activation")


def read_anchors(section: Section, site: Site) -> Tensor:
    count = section.integer("num", 1)
    if section.text("anchors") == "auto":  # these stand in, until a run measures its data
        return np.geomspace(0.05, 0.8, count)[:, None] * (site.image.width, site.image.height)
    numbers = section.numbers("anchors")
    if len(numbers) < 2 * count or min(numbers) <= 0:
        message = f"with num={count}, `anchors` needs {count} pairs of a width and a height above 0"
        raise section.error(message, "anchors")
    if len(numbers) > 2 * count:
        section.warn(f"with num={count}, only the first {2 * count} numbers count", "anchors")
    return np.reshape(numbers[: 2 * count], (count, 2))


def read_loss_options(section: Section) -> LossOptions:
    return LossOptions(
        iou_loss=BOX_LOSSES.index(section.choice("iou_loss", "giou", BOX_LOSSES[1:])),
        iou_normalizer=section.number("iou_normalizer", 5, minimum=0),
        obj_normalizer=section.number("obj_normalizer", 1, minimum=0),
        cls_normalizer=section.number("cls_normalizer", 1, minimum=0),
        objectness_smooth=section.flag("objectness_smooth", True),
        label_smooth_eps=fraction(section, "label_smooth_eps", 0),
    )


def read_darknets_options(section: Section) -> DarknetOptions:
    section.number("cls_normalizer", 1, minimum=0)  # Darknet reads it, and does not use it
    return DarknetOptions(
        iou_loss=BOX_LOSSES.index(section.choice("iou_loss", "mse", BOX_LOSSES)),
        iou_normalizer=section.number("iou_normalizer", 0.75, minimum=0),
        obj_normalizer=section.number("obj_normalizer", 1, minimum=0),
        max_delta=positive(section, "max_delta", None) if "max_delta" in section else math.inf,
        iou_thresh=section.number("iou_thresh", 1, 0, 1),
        ignore_thresh=section.number("ignore_thresh", 0.5, 0),
        truth_thresh=section.number("truth_thresh", 1, 0),
        objectness_smooth=section.flag("objectness_smooth", False),
        label_smooth_eps=fraction(section, "label_smooth_eps", 0),
    )


def start_with_few_objects(before: Layer, classes: int, prior: float) -> None:
    """Nearly all slots are empty. A new head that gave each an even chance would spend its first
    steps on unlearning that, with gradients large enough to spoil a pretrained body."""

    def draw(_: np.random.Generator) -> Tensor:
        slot = [0, 0, 0, 0, math.log(prior / (1 - prior)), *[-math.log(classes)] * classes]
        return np.resize(slot, before.shape.channels)

    if "biases" in before.params:
        before.params["biases"].draw = draw
