"""[crop]: cut a window out of the image, at random in training and from the centre otherwise.

As in Darknet, one place serves a whole mini-batch, and values become 2x - 1 unless noadjust=1.
"""

from dataclasses import dataclass, field

import numpy as np

from darkpy.config import Section
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.reshaping import cleared
from darkpy.engine.kernels.sampling import crop, draw_crop
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.runtime.tape import parallel_slices
from darkpy.layers.layer import Layer, Pass, Shape, Site, gradient_of


@dataclass(eq=False, kw_only=True)
class CropLayer(Layer):
    flip: bool
    noadjust: bool
    random: bool = True
    drawn: np.ndarray = field(default_factory=lambda: np.zeros(3, np.int64), repr=False)

    @property
    def spare(self) -> tuple[int, int]:
        return (
            self.input_shape.height - self.shape.height,
            self.input_shape.width - self.shape.width,
        )

    @property
    def adjustment(self) -> tuple[float, float]:
        return (1.0, 0.0) if self.noadjust else (2.0, -1.0)

    def place(self, training: bool) -> np.ndarray:
        """(top, left, mirrored)."""
        return self.drawn if training else np.array([*self.spare, 0], np.int64) // 2


def make_crop_layer(section: Section, site: Site) -> CropLayer:
    height = section.integer("crop_height", 1, minimum=1, maximum=site.input.height)
    width = section.integer("crop_width", 1, minimum=1, maximum=site.input.width)
    flip, noadjust = section.flag("flip", False), section.flag("noadjust", False)
    return CropLayer(shape=Shape(site.input.channels, height, width), flip=flip, noadjust=noadjust)


def forward_crop_layer(layer: CropLayer, run: Pass, x: Maps) -> Maps:
    if run.training:
        draw_crop(run.key, layer.index, *layer.spare, int(layer.flip), layer.drawn)
    whole, y = x.values(), layer.new_maps(x.shape[0])
    for images in parallel_slices(len(y)):
        crop(whole[images], layer.place(run.training), *layer.adjustment, 0, y[images])
    return Maps(y, x.channels)


def backward_crop_layer(layer: CropLayer, run: Pass, y: Maps, x: Maps) -> None:
    dy, dx = gradient_of(y), cleared(*x.shape)
    for images in parallel_slices(len(dx)):
        crop(dx[images], layer.place(run.training), *layer.adjustment, 1, dy[images])
    x.receive(dx)


def reference_crop_layer(
    layer: CropLayer, values: dict[str, Doubles], training: bool, x: Doubles
) -> Doubles:
    (top, left, mirrored), (scale, shift) = layer.place(training), layer.adjustment
    cut = x[:, :, top : top + layer.shape.height, left : left + layer.shape.width]
    return scale * (cut[..., ::-1] if mirrored else cut) + shift
