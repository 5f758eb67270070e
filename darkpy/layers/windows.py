"""Reading a sliding window's keys, for convolution and pooling."""

from dataclasses import dataclass

from darkpy.config import Section
from darkpy.engine.kernels.window import Window
from darkpy.layers.layer import Layer, Shape, Site

MAX_WINDOW = 256  # a convolution's size and padding
MAX_STRIDE = 64  # the backward pass has a phase for each position within a stride
MAX_UNROLLED = 32  # pooling and depthwise kernels are unrolled over their window


@dataclass(eq=False, kw_only=True)
class PoolLayer(Layer):
    window: Window
    fused: bool = False  # network/fusion.py has moved its work into the layer before


def read_strides(section: Section) -> tuple[int, int]:
    stride = section.integer("stride", 1, 1, MAX_STRIDE)
    down, across = (section.integer(key, stride, 1, MAX_STRIDE) for key in ("stride_y", "stride_x"))
    return down, across


def make_pool_layer(section: Section, site: Site) -> PoolLayer:
    strides = read_strides(section)
    size = section.integer("size", section.integer("stride", 1), minimum=1)
    if size > MAX_UNROLLED:
        help = "[avgpool] averages a whole map of any size"
        raise section.error(f"a pooling window can be at most {MAX_UNROLLED} wide", "size", help)
    # Darknet's `padding` is that of both sides together. By default no pixel is left out.
    window = Window(size, *strides, section.integer("padding", size - 1, 0, 2 * size - 2))
    shape = slide(section, window, site.input, site.input.channels)
    return PoolLayer(shape=shape, window=window, detail=describe(window))


def slide(section: Section, window: Window, input: Shape, channels: int) -> Shape:
    """The output's shape."""
    height, width = window.output(input.height, input.width)
    if min(height, width) < 1:
        message = (
            f"no pixel is left: a window of {window.size} x {window.size} does not fit in {input}"
        )
        raise section.error(
            message, "size", "use a larger image, padding, or fewer strides before this layer"
        )
    return Shape(channels, height, width)


def describe(window: Window) -> str:
    across, down = window.stride_x, window.stride_y
    return f"{window.size}x{window.size}/{across}" + f"x{down}" * (down != across)
