"""Reading a sliding window's keys, for convolution and pooling."""

from darkpy.config import Section
from darkpy.layers.layer import Shape
from darkpy.ops import Window

# Beyond these limits, compiling would take too long.
MAX_WINDOW = 256  # a convolution's size and padding
MAX_STRIDE = 64
MAX_SMALL_WINDOW = 32  # the size in pooling and in a depthwise convolution


def read_strides(section: Section) -> tuple[int, int]:
    stride = section.integer("stride", 1, 1, MAX_STRIDE)
    down, across = (section.integer(key, stride, 1, MAX_STRIDE) for key in ("stride_y", "stride_x"))
    return down, across


def read_convolution_window(section: Section, depthwise: bool) -> Window:
    size = section.integer("size", 1, 1, MAX_WINDOW)
    if depthwise and size > MAX_SMALL_WINDOW:
        raise section.error(f"a depthwise window can be at most {MAX_SMALL_WINDOW} wide", "size")
    padding = section.integer("padding", 0, 0, MAX_WINDOW)
    if section.flag("pad", False):
        padding = size // 2
    return Window(size, *read_strides(section), 2 * padding)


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
