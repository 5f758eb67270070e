"""The first weights of a convolution."""

import math

import numpy as np

from darkpy.config import Section
from darkpy.layers.layer import Site
from darkpy.layers.param import Param, make_matrix
from darkpy.ops import Tensor


def make_filters(section: Section, site: Site, filters: int, groups: int, size: int) -> Param:
    """Random weights. With `identity_init`, filter i starts by passing channel i on as it is,
    unless the layer is the first or has no batchnorm."""
    inputs = site.input.channels // groups, size, size  # what one filter sees
    scale = site.weight_scale(section, math.prod(inputs))
    is_hidden = bool(site.earlier) and section.flag("batch_normalize", False)
    starts_as_identity = site.net.start.identity_init and is_hidden

    def draw(rng: np.random.Generator) -> Tensor:
        w = rng.standard_normal((groups, filters // groups, *inputs), np.float32)
        if starts_as_identity:
            copying, middle = np.arange(min(w.shape[1:3])), size // 2
            w[:, copying] = 0
            w[:, copying, copying, middle, middle] = math.sqrt(math.prod(inputs) / 2)
        return scale * w.reshape(filters, *inputs)

    return make_matrix((filters, *inputs), inputs, draw)
