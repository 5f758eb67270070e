"""Which method a convolution uses, and how threads share it.

Both follow from estimates in cycles, never from timing, so that a run repeats exactly.
"""

import math
from dataclasses import replace

from darkpy.engine.kernels.convolution.depthwise import Depthwise
from darkpy.engine.kernels.convolution.filters import ChannelShare, Filters, Subconvolution, length
from darkpy.engine.kernels.convolution.method import Direct, Method, Narrow
from darkpy.engine.kernels.convolution.winograd import MAX_SIDE, Winograd
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.tape import share
from darkpy.engine.runtime.target import LANES, round_up

CACHED_FLOATS = 1 << 16  # what a thread can keep in its second-level cache with ease
STAGING_CYCLES = 2  # to bring a vector of input into a strip
MOVING_CYCLES = 5  # for a vector that another core has, as when teams divide the channels
PACKING_CYCLES = 1.2  # per float of weights, which training lays out anew for each step
ROUNDING_CYCLES = 0.2  # per float of weights, to quantise them as well
FETCHING_CYCLES = 0.7  # per float of weights that the cache cannot keep
SIDES = (4, 6, 7, MAX_SIDE)  # of Winograd's tiles. Each that is used has to be compiled


def _cycles(method: Method, work: ChannelShare, pixels: int, training: bool) -> float:
    inputs, outputs = length(work.inputs), length(work.outputs)
    floats = method.packed_size * work.weights
    per_pixel = method.cycles(inputs, outputs, work.weights) + STAGING_CYCLES * inputs / LANES
    if training:
        per_float = PACKING_CYCLES + ROUNDING_CYCLES * method.is_quantised
        return pixels * per_pixel + floats * per_float
    fetching = FETCHING_CYCLES * floats / (1 + method.is_quantised) * (floats > CACHED_FLOATS)
    return math.hypot(pixels * per_pixel, fetching)  # the two mostly overlap


def choose_methods(
    subconvs: list[Subconvolution], filters: Filters, size: tuple[int, int, int], training: bool
) -> list[Method]:
    """The cheapest method for all subconvolutions, each with (images, rows, columns) of output."""
    if filters.depthwise:
        return [Depthwise(*subconv.geometry) for subconv in subconvs]
    options: list[list[Method]] = [[Direct(*subconv.geometry) for subconv in subconvs]]
    widest = max(-(-len(axis.taps) // axis.stride) for subconv in subconvs for axis in subconv)
    for piece in {widest, -(-widest // 2)} - {1}:
        for side in (side for side in SIDES if side > piece):
            options.append([Winograd(*p.geometry, side - piece + 1, piece=piece) for p in subconvs])
    is_dense = filters.groups == 1 and filters.sides[0] >= LANES
    if tape.current().precision == 16 and is_dense:
        options += [[replace(method, is_quantised=True) for method in each] for each in options]
    terms = filters.sides[0] * min(math.prod(subconv.geometry[:2]) for subconv in subconvs)
    for packing in (2, 4):
        if filters.groups == 1 and packing * filters.sides[1] <= LANES and packing <= terms:
            options.append([Narrow(*subconv.geometry, packing=packing) for subconv in subconvs])
    (images, rows, columns), work = size, filters.share(filters.vectors)

    def cycles(method: Method) -> float:
        pixels = images * round_up(rows, method.tile) * round_up(columns, method.tile)
        return _cycles(method, work, pixels, training)

    return min(options, key=lambda methods: sum(map(cycles, methods)))


def choose_teams(
    method: Method, filters: Filters, units: int, unit_pixels: int, threads: int, training: bool
) -> list[ChannelShare]:
    """Divide the outputs' channels among teams of threads; within a team, threads divide pixels.

    One team has every thread go through all the weights, and keep a gradient of its own for them.
    A team per thread has every thread go through all the pixels.
    """

    def share_of(team: int, teams: int) -> ChannelShare:
        return filters.share(share(filters.vectors, team, teams))

    def cycles(teams: int) -> float:
        largest = share_of(teams - 1, teams)
        pixels = -(-units // (threads // teams)) * unit_pixels
        moved = (length(largest.inputs) + length(largest.outputs)) * (1 - 1 / teams)
        return _cycles(method, largest, pixels, training) + pixels * MOVING_CYCLES * moved / LANES

    teams = min(range(1, min(threads, len(filters.vectors)) + 1), key=cycles)
    return [share_of(team, teams) for team in range(teams)]
