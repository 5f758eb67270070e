"""Which method a convolution uses, and how threads share it.

Both follow from estimates in cycles, never from timing, so that a run repeats exactly.
"""

from darkpy.engine.kernels.convolution.depthwise import Depthwise
from darkpy.engine.kernels.convolution.direct import Direct
from darkpy.engine.kernels.convolution.filters import Filters, Sector, length
from darkpy.engine.kernels.convolution.method import Method
from darkpy.engine.kernels.convolution.phases import Phase
from darkpy.engine.kernels.convolution.strassen import Strassen
from darkpy.engine.kernels.convolution.winograd import Winograd
from darkpy.engine.kernels.convolution.winograd_matrices import MAX_SIDE
from darkpy.engine.runtime.tape import share
from darkpy.engine.runtime.target import LANES, round_up

CACHED_FLOATS = 1 << 16  # what a thread can keep in its second-level cache with ease
STAGING_CYCLES = 2  # to bring a vector of input into a strip
PACKING_CYCLES = 0.8  # per float of weights, which training lays out anew for each step
FETCHING_CYCLES = 0.3  # per float of weights that the cache cannot keep
SPLITS = ((4, 2), (2, 4))  # of Strassen's inputs and outputs
SIDES = (4, 6, 7, MAX_SIDE)  # of Winograd's tiles. Each that is used has to be compiled


def _cycles(method: Method, work: Sector, pixels: int, training: bool) -> float:
    inputs, outputs = length(work.inputs), length(work.outputs)
    floats = method.swelling * work.weights
    per_weight = PACKING_CYCLES if training else FETCHING_CYCLES * (floats > CACHED_FLOATS)
    per_pixel = method.cycles(inputs, outputs, work.weights) + STAGING_CYCLES * inputs / LANES
    return pixels * per_pixel + floats * per_weight


def choose_methods(
    phases: list[Phase], filters: Filters, size: tuple[int, int, int], training: bool
) -> list[Method]:
    """The cheapest method for all phases, each with (images, rows, columns) of output."""
    if filters.depthwise:
        return [Depthwise(*phase.geometry) for phase in phases]
    options: list[list[Method]] = [[Direct(*phase.geometry) for phase in phases]]
    widest = max(-(-len(axis.taps) // axis.stride) for phase in phases for axis in phase)
    for piece in {widest, -(-widest // 2)} - {1}:
        for side in (side for side in SIDES if side > piece):
            options.append([Winograd(*p.geometry, side - piece + 1, piece=piece) for p in phases])
    # Strassen's sums let one channel's rounding errors reach the others, so inference does without.
    if training and filters.groups == 1 and [p.geometry for p in phases] == [(1, 1, 1, 1)]:
        for splits in SPLITS:
            if not any(side % (piles * LANES) for side, piles in zip(filters.sides, splits)):
                options.append([Strassen(1, 1, splits=splits)])
    (images, rows, columns), work = size, filters.sector(filters.vectors)

    def cycles(method: Method) -> float:
        pixels = images * round_up(rows, method.tile) * round_up(columns, method.tile)
        return _cycles(method, work, pixels, training)

    return min(options, key=lambda methods: sum(map(cycles, methods)))


def choose_teams(
    method: Method, filters: Filters, units: int, unit_pixels: int, threads: int, training: bool
) -> list[Sector]:
    """Divide the outputs' channels among teams of threads; within a team, threads divide pixels.

    One team has every thread go through all the weights, and keep a gradient of its own for them.
    A team per thread has every thread go through all the pixels.
    """
    grains = filters.vectors[:: method.splits[1]]

    def sector(team: int, teams: int) -> Sector:
        mine = share(grains, team, teams)
        return filters.sector(range(mine[0], mine[-1] + mine.step, LANES))

    def cycles(teams: int) -> float:
        largest = sector(teams - 1, teams)
        return _cycles(method, largest, -(-units // (threads // teams)) * unit_pixels, training)

    teams = min(range(1, min(threads, len(grains)) + 1), key=cycles)
    return [sector(team, teams) for team in range(teams)]
