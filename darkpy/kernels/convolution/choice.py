"""Which method a convolution uses, and how threads share it.

Both follow from estimates, never from timing, so that a run repeats exactly.
"""

from darkpy.kernels.convolution.depthwise import Depthwise
from darkpy.kernels.convolution.direct import Direct
from darkpy.kernels.convolution.filters import Band, Filters, length
from darkpy.kernels.convolution.method import Method
from darkpy.kernels.convolution.phases import Phase
from darkpy.kernels.convolution.winograd import Winograd
from darkpy.kernels.convolution.winograd_matrices import MAX_SIDE
from darkpy.kernels.tape import share
from darkpy.kernels.target import LANES, round_up

CACHED_FLOATS = 1 << 16  # what a thread can keep in its second-level cache with ease
STAGING_CYCLES = 2  # to bring a vector of input into a strip


def _weight_cycles(method: Method, filters: Filters, bands: list[Band], training: bool) -> float:
    """The cost of moving a method's store through memory, which few pixels may have to carry."""
    floats = sum(method.matrices * filters.depth(band) * length(band.outputs) for band in bands)
    return floats * (0.8 if training else 0.3 if floats > CACHED_FLOATS else 0)


def _pixel_cycles(method: Method, filters: Filters, bands: list[Band]) -> float:
    return sum(
        sum(method.cycles(length(band.inputs), length(band.outputs)))
        + STAGING_CYCLES * length(band.inputs) / LANES
        for band in bands
    )


def choose_method(
    phase: Phase, filters: Filters, shape: tuple[int, ...], whole: bool, training: bool
) -> Method:
    """The cheapest method for an output of `shape`. Only `whole` input vectors can be transformed."""
    down, across = phase
    geometry = len(down.taps), len(across.taps), down.stride, across.stride
    if filters.depthwise:
        return Depthwise(*geometry)
    methods: list[Method] = [Direct(*geometry)]
    if whole and down.stride == across.stride == down.every == across.every == 1 < geometry[0]:
        sides = range(geometry[0] + 1, MAX_SIDE + 1)
        methods += [Winograd(*geometry, tile=side - geometry[0] + 1) for side in sides]
    images, height, width, channels = shape
    bands = filters.bands(range(0, channels, LANES))

    def cycles(method: Method) -> float:
        pixels = images * round_up(height, method.tile) * round_up(width, method.tile)
        return pixels * _pixel_cycles(method, filters, bands) + _weight_cycles(
            method, filters, bands, training
        )

    return min(methods, key=cycles)


def choose_teams(
    method: Method,
    filters: Filters,
    units: int,
    unit_pixels: int,
    channels: int,
    threads: int,
    training: bool,
) -> list[list[Band]]:
    """Divide the outputs' channels among teams of threads; within a team, threads divide pixels.

    One team has every thread go through all the weights, and keep a gradient of its own for them.
    A team per thread has every thread go through all the pixels.
    """
    vectors = range(0, channels, LANES)

    def teams(count: int) -> list[list[Band]]:
        return [filters.bands(share(vectors, team, count)) for team in range(count)]

    def cycles(count: int) -> float:
        pixels = -(-units // (threads // count)) * unit_pixels
        bands = filters.bands(share(vectors, count - 1, count))  # the last share is the largest
        return pixels * _pixel_cycles(method, filters, bands) + _weight_cycles(
            method, filters, bands, training
        )

    return teams(min(range(1, min(threads, len(vectors)) + 1), key=cycles))
