"""The part of each batch that one process trains on: all of it, except under MPI."""

import math
from typing import NamedTuple

from darkpy.config import NetOptions
from darkpy.engine.runtime import tape
from darkpy.errors import DarkpyError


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
    mine = tape.share(range(net.optimiser.batch), place.rank, place.ranks)
    wanted = net.optimiser.batch // net.optimiser.subdivisions
    size = min(divisors(len(mine)), key=lambda size: max(size / wanted, wanted / size))
    return Share(place, slice(mine.start, mine.stop), len(mine), len(mine) // size)


def divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})
