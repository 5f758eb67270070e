"""The geometry of a square window that slides over an image, in convolution and in pooling."""

from typing import NamedTuple


class Window(NamedTuple):
    size: int
    stride_y: int
    stride_x: int
    padding: int  # of both sides together

    @property
    def before(self) -> int:
        """How far the first window starts above, and to the left of, the image."""
        return self.padding // 2

    def output(self, height: int, width: int) -> tuple[int, int]:
        reach = self.padding - self.size
        return (height + reach) // self.stride_y + 1, (width + reach) // self.stride_x + 1

    def tiles(self, height: int, width: int) -> bool:
        """Whether every pixel lies in exactly one window, starting from the corner."""
        rows, columns = self.output(height, width)
        covers = rows * self.size >= height and columns * self.size >= width
        return self.size == self.stride_y == self.stride_x and self.before == 0 and covers


POINT = Window(size=1, stride_y=1, stride_x=1, padding=0)


def meeting_slices(shape: tuple[int, ...], other: tuple[int, ...]) -> tuple[slice, ...]:
    """The elements of maps of `shape` that meet those of maps of another shape, in a shortcut."""
    _, height, width, channels = map(min, shape, other)
    step = shape[2] // width
    return slice(None), slice(0, height * step, step), slice(0, width * step, step), slice(channels)
