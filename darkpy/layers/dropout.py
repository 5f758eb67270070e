"""[dropout]: in training, zero each value at random, so that no unit can rely on another.

The survivors are scaled up to keep the mean, so inference has nothing to do.
"""

from dataclasses import dataclass, field

from darkpy.config import Section
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.pointwise import multiply_elements
from darkpy.engine.kernels.sampling import draw_mask
from darkpy.engine.kernels.strips import parallel_strips
from darkpy.engine.kernels.twins import Doubles
from darkpy.engine.runtime.memory import LINE, Floats, scratch_maps, zeros
from darkpy.engine.runtime.tape import parallel_slices
from darkpy.layers.layer import Layer, Pass, Site, gradient_of


@dataclass(eq=False, kw_only=True)
class DropoutLayer(Layer):
    probability: float
    random: bool = True
    mask: Floats = field(default_factory=lambda: zeros(0), repr=False)  # 0 or 1 / (1 - probability)


def make_dropout_layer(section: Section, site: Site) -> DropoutLayer:
    if "probability" not in section:
        section.warn("[dropout] has no `probability`, so it is 0.5; Darknet's forks differ on this")
        section.correct("probability", 0.5)
    probability = section.number("probability", 0.5, minimum=0)
    if probability >= 1:
        raise section.error("`probability` must be below 1", "probability")
    return DropoutLayer(shape=site.input, probability=probability, detail=f"p = {probability:g}")


def forward_dropout_layer(layer: DropoutLayer, run: Pass, x: Maps) -> Maps:
    if not run.training:
        return x
    y, layer.mask = layer.new_maps(x.shape[0]), layer.new_maps(x.shape[0])
    for mine in parallel_slices(y.size, LINE):
        draw_mask(run.key, layer.index, mine.start, layer.probability, layer.mask.ravel()[mine])
    for part in parallel_strips(x.shape):
        multiply_elements(x.read(part), layer.mask[part], y[part])
    return Maps(y, x.channels)


def backward_dropout_layer(layer: DropoutLayer, run: Pass, y: Maps, x: Maps) -> None:
    dy, receive = gradient_of(y), x.receiver()
    for part in parallel_strips(x.shape):
        multiply_elements(dy[part], layer.mask[part], dx := scratch_maps("out", *x.size_of(part)))
        receive(part, dx)


def reference_dropout_layer(
    layer: DropoutLayer, values: dict[str, Doubles], training: bool, x: Doubles
) -> Doubles:
    return x * layer.mask[..., : x.shape[1]].transpose(0, 3, 1, 2) if training else x
