"""What each layer makes of an image, and where the evidence for a class lies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageOps

from darkpy.data.pictures.images import View, preprocess_with_size
from darkpy.errors import DarkpyError
from darkpy.layers.layer import loss_layers
from darkpy.model.model import Model
from darkpy.network import Network
from darkpy.network.inputs import normalise_images
from darkpy.network.loops import backward_network, forward_network, running_eagerly
from darkpy.network.parameters import detached
from darkpy.ops import Tensor, activation_gradient, unflatten

FLAT = 0.005  # a slope that lets next to no gradient through; leaky's least is 0.1
SIDE = 448  # an overlay's longer edge is about this long


@dataclass(frozen=True)
class LayerOutput:
    """One layer's output, or the input. Figures that are not finite are None."""

    index: int | None
    kind: str
    maps: np.ndarray  # (channels, height, width)
    mean: float | None
    std: float | None
    dead: float | None  # the share of units where the activation is flat; None without one


def look_inside(net: Network, pixels: np.ndarray) -> Iterator[LayerOutput]:
    """pixels is (H, W, C), preprocessed. The first output is the normalised input."""
    layers = [layer.copy() for layer in net.layers]
    x = normalise_images(net.inference.input.channels_last(pixels[None]), np.arange(1))
    net.parameters.initialise()
    with running_eagerly(net.threads):
        outputs = forward_network(layers, x, training=False)
    yield _measured(None, "input", x, None)
    for layer in layers:
        y, dead = outputs[layer.index], None
        if layer.activation != "linear" and hasattr(layer, "z") and np.isfinite(y).all():
            dead = dead_share(layer.z, layer.activation)
        yield _measured(layer.index, layer.kind, y, dead)


def dead_share(z: Tensor, activation: str) -> float:
    return float(np.mean(np.abs(activation_gradient(z, activation, np.ones_like(z))) < FLAT))


def _measured(index: int | None, kind: str, y: Tensor, dead: float | None) -> LayerOutput:
    maps = y[0].transpose(2, 0, 1).astype(np.float64)
    if not np.isfinite(maps).all():
        return LayerOutput(index, kind, maps, None, None, dead)
    return LayerOutput(index, kind, maps, float(maps.mean()), float(maps.std()), dead)


def feature_gradient(
    net: Network, images: np.ndarray, classes: np.ndarray
) -> tuple[Tensor, Tensor]:
    """The last maps of more than one pixel, and the gradient there of each image's class's score.

    images is (n, H, W, C); both results are (n, C, H, W). The score is the loss layer's input.
    """
    checked, count = net.inference.input.channels_last(images), len(images)
    end = max((layer.index for layer in loss_layers(net.layers)), default=0)
    layers = [detached(x) for x in net.layers[:end]]
    spatial = [layer.index for layer in layers if layer.shape.size > layer.shape.channels]
    if not spatial:
        raise DarkpyError("only a net with feature maps before its loss layer can be explained")

    d_scores = np.zeros((count, 1, 1, net.outputs), np.float32)
    d_scores[np.arange(count), 0, 0, classes] = 1
    last, features = layers[-1], spatial[-1]
    with net.lock, running_eagerly(net.threads):
        x = normalise_images(checked, np.arange(count))
        maps = forward_network(layers, x, training=False)[features]
        start = {last.index: unflatten(d_scores, last.shape.for_batch(count))}
        gradient = backward_network(layers[features + 1 :], start).get(features, 0 * maps)
    return maps.transpose(0, 3, 1, 2), gradient.transpose(0, 3, 1, 2)


def heat_map(model: Model, pixels: np.ndarray, output: int) -> np.ndarray:
    """Grad-CAM (Selvaraju et al., 2017), over the net's last feature maps.

    (H, W, C) as the net sees it -> (h, w) in 0..1
    """
    (features,), (gradient,) = feature_gradient(model, pixels[None], np.array([output]))
    weights = gradient.mean(axis=(1, 2))  # how much the class's score gains from each map
    heat = np.maximum(np.tensordot(weights, features, axes=1), 0)
    return heat / (heat.max() or 1)


def overlay(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """The picture, glowing from red to yellow where the heat is."""
    mask = Image.fromarray((255 * heat).astype(np.uint8))
    mask = mask.resize(picture.size, Image.Resampling.BILINEAR)
    glow = ImageOps.colorize(mask, black="navy", mid="red", white="yellow")
    return Image.blend(picture, glow, 0.45)


def draw_explanation(model: Model, path: str, pixels: np.ndarray, output: int) -> Image.Image:
    """The picture at `path`, with the heat map of class number `output` laid over it."""
    heat, view = heat_map(model, pixels, output), View.for_answers(model.config.net)
    zoom = max(SIDE // max(view.width, view.height), 1)
    large = replace(view, width=zoom * view.width, height=zoom * view.height, channels=3)
    sharp, original_size = preprocess_with_size(path, large)  # the part that the net saw
    if sharp.dtype != np.uint8:
        sharp = (sharp / (sharp.max() or 1) * 255).astype(np.uint8)
    picture = overlay(Image.fromarray(sharp), heat)
    if view.resize == "stretch" and not view.prepare:  # give it its own proportions back
        scale = max(picture.size) / max(original_size)
        width, height = (max(round(scale * side), 1) for side in original_size)
        picture = picture.resize((width, height))
    return picture
