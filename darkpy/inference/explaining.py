"""Grad-CAM (Selvaraju et al., 2017): where in a picture the evidence for a class lies."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from darkpy.data.pictures.images import View, preprocess_with_size
from darkpy.files import free_paths, write_atomically
from darkpy.inference.model import Model
from darkpy.network.saliency import feature_gradient

SIDE = 448  # an overlay's longer edge is about this long
SOFTWARE = "darkpy predict --explain"  # written into each overlay, to tell it from other pictures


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


class ExplanationFolder:
    """Saves pictures as NAME.png, NAME-2.png and so on, and never replaces a file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.free: dict[str, Iterator[Path]] = {}  # by name, so that no path is tried twice

    def save(self, picture: Image.Image, name: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        target = next(self.free.setdefault(name, free_paths(self.folder, name, ".png")))
        about = PngImagePlugin.PngInfo()
        about.add_text("Software", SOFTWARE)
        with write_atomically(target) as file:
            picture.save(file, "PNG", compress_level=3, pnginfo=about)
        return target

    def holds(self, path: str) -> bool:
        """Whether `path` is an explanation that was saved in this folder."""
        if Path(path).parent.resolve() == self.folder.resolve():
            unreadable = suppress(OSError, ValueError, SyntaxError)  # SyntaxError: not a PNG
            with unreadable, PngImagePlugin.PngImageFile(path) as picture:
                return picture.info.get("Software") == SOFTWARE
        return False
