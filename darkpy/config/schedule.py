"""What each iteration has: its learning rate and input size, by Darknet's rules, and the share of
its batch that one process trains on, which is all of it except under MPI."""

import math
import random
from typing import NamedTuple

from darkpy.config.options import NetOptions, ScheduleOptions
from darkpy.errors import DarkpyError

SIZE_STEP = 32  # pixels; under `random`, both sides are multiples of it
SIZE_PERIOD = 10  # iterations
SETTLING = 100  # the last iterations keep one size, so that the rolling statistics can settle


def rate_at(schedule: ScheduleOptions, iteration: int, seed: int = 0) -> float:
    """The rate of update number `iteration`, counted from 1."""
    rate = schedule.learning_rate
    if iteration < schedule.burn_in:
        return rate * math.pow(iteration / schedule.burn_in, schedule.power)
    # A run of unknown length stays at its start.
    progress = min(iteration / schedule.max_batches, 1) if schedule.max_batches else 0
    match schedule.policy:
        case "step":
            return rate * power(schedule.scale, iteration // schedule.step)
        case "steps":
            for step, scale in zip(schedule.steps, schedule.scales, strict=False):
                if step > iteration:
                    break
                rate *= scale
        case "exp":
            return rate * power(schedule.gamma, iteration)
        case "poly":
            return rate * math.pow(1 - progress, schedule.power)
        case "sigmoid":
            return rate / (1 + power(math.e, schedule.gamma * (iteration - schedule.step)))
        case "random":
            return rate * math.pow(random.Random(f"{seed} {iteration}").random(), schedule.power)
        case "cosine":
            return rate * half_cosine(progress)
        case "sgdr":
            floor = schedule.learning_rate_min
            return floor + (rate - floor) * half_cosine(cycle_progress(schedule, iteration))
    return rate


def half_cosine(progress: float) -> float:
    """Falls from 1 to 0 as progress goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


def cycle_progress(schedule: ScheduleOptions, iteration: int) -> float:
    """How far the current cycle has come, when each is sgdr_mult times as long as the last."""
    length = schedule.sgdr_cycle or schedule.max_batches
    if not length:
        return 0
    if schedule.sgdr_mult == 1:
        return ((iteration - 1) % length + 1) / length
    while iteration > length:
        iteration -= length
        length *= schedule.sgdr_mult
    return iteration / length


def power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return math.inf


def size_at(net: NetOptions, iteration: int, last: int, seed: int) -> tuple[int, int]:
    """The input's width and height in an iteration. `last` ends the run, unless it is 0."""
    own, done = (net.input.width, net.input.height), (iteration - 1) // SIZE_PERIOD * SIZE_PERIOD
    if not net.framing.random:
        return own
    factor = net.framing.random  # the largest size comes first, so a lack of memory shows at once
    if done and not (last and done > last - SETTLING):
        draws = random.Random(f"size {seed} {done}")
        factor = draws.uniform(1, factor) ** draws.choice((1, -1))
    width, height = (SIZE_STEP * int(factor * side / SIZE_STEP + 1.5) for side in own)
    return own if factor < 1 and (width > own[0] or height > own[1]) else (width, height)


def largest_size(net: NetOptions) -> tuple[int, int]:
    return size_at(net, 1, 0, 0)


class Place(NamedTuple):
    """Where a process stands among those that train together."""

    rank: int = 0
    ranks: int = 1
    on_host: int = 1  # the ranks on this machine, which share its memory


ALONE = Place()


class Share(NamedTuple):
    place: Place
    part: slice  # of the batch
    images: int
    subdivisions: int

    @property
    def mini_batch(self) -> int:
        return self.images // self.subdivisions


def share_of(net: NetOptions, place: Place = ALONE) -> Share:
    """An even part of the batch, in equal mini-batches as near to the cfg's size as they can be."""
    if net.optimiser.batch < place.ranks:
        raise DarkpyError(
            f"a batch of {net.optimiser.batch} cannot be shared among {place.ranks} ranks\n"
            "help: start fewer ranks, or raise `batch`"
        )
    mine = range(*(net.optimiser.batch * i // place.ranks for i in (place.rank, place.rank + 1)))
    wanted = net.optimiser.batch // net.optimiser.subdivisions
    size = min(divisors(len(mine)), key=lambda size: max(size / wanted, wanted / size))
    return Share(place, slice(mine.start, mine.stop), len(mine), len(mine) // size)


def divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})
