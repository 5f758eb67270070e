"""Grad-CAM (Selvaraju et al., 2017): where in a picture the evidence for a class lies."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps

from darkpy.data.pictures.images import View, preprocess_with_size
from darkpy.inference.model import Model
from darkpy.network.saliency import feature_gradient

SIDE = 448  # an overlay's longer edge is about this long


def heat_map(model: Model, pixels: np.ndarray, output: int) -> np.ndarray:
    """(H, W, C) as the net sees it -> (h, w) in 0..1, over the net's last feature maps."""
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
