"""Finding copies and near-copies: resized, compressed anew, or a little brighter.

Two pictures are near-copies if their thumbnails correlate closely. To avoid trying every pair,
each thumbnail gets 64 bits that tell on which side of 64 random planes it lies (Charikar's
SimHash). Alike pictures have alike bits, so sorting by the bits tends to make them neighbours.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from darkpy.data.pictures.pixels import THUMBNAIL

NEAR = 0.05  # 1 - correlation, in a class whose pictures have nothing in common
SORTS = 16  # each starts from another bit
NEIGHBOURS = 4
MOST_DIFFERENT_BITS = 11  # of the farthest near-copies, about 6 differ
PIECE = 256  # thumbnails in floats at a time


def exact_copies(checksums: np.ndarray) -> np.ndarray:
    """A group number for each image, shared by those with the same pixels."""
    return np.unique(checksums.view(np.uint64).ravel(), return_inverse=True)[1]


def near_copies(
    thumbnails_of: Callable[[np.ndarray], np.ndarray], labels: np.ndarray
) -> np.ndarray:
    """A group number for each image, shared by near-copies within a class."""
    near = np.arange(len(labels))
    for rows in rows_by_value(labels):
        groups = _near_groups(thumbnails_of(rows))
        # From a fixed camera nearly all pictures look alike, and yet they are not copies.
        if np.bincount(groups).max() <= 0.8 * len(rows):
            near[rows] = rows[groups]
    return near


def merge(*groupings: np.ndarray) -> np.ndarray:
    """The grouping in which images are together if they are so in any of `groupings`."""
    count = len(groupings[0])
    firsts = []
    for groups in groupings:
        _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    return _connect(count, np.tile(np.arange(count), len(groupings)), np.concatenate(firsts))


def rows_by_value(values: np.ndarray) -> list[np.ndarray]:
    """For each distinct value, in rising order, the rows that have it."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1)


def _near_groups(thumbnails: np.ndarray) -> np.ndarray:
    count = len(thumbnails)
    pieces = [thumbnails[start : start + PIECE] for start in range(0, count, PIECE)]
    typical = sum(_unit(piece).sum(axis=0) for piece in pieces) / count
    likeness = np.concatenate([_unit(piece) @ typical for piece in pieces])
    # Where a class is much alike, as trousers in a catalogue are, copies must be nearer still.
    farthest = NEAR * (1 - likeness).clip(0, 1) ** 1.5
    sides = [np.packbits((_unit(piece) - typical) @ _planes() > 0, axis=1) for piece in pieces]
    bits = np.concatenate(sides).view(np.uint64).ravel()

    refuted = np.full(count, 65)  # the fewest different bits of any candidate that was no copy
    groups = np.arange(count)
    for _ in range(SORTS):
        bits = bits << np.uint64(64 // SORTS) | bits >> np.uint64(64 - 64 // SORTS)
        order = np.argsort(bits, kind="stable")
        for gap in range(1, NEIGHBOURS + 1):
            a, b = order[:-gap], order[gap:]
            different = np.bitwise_count(bits[a] ^ bits[b])
            # Comparing thumbnails is the slow part: spend it only on ever better candidates.
            best = (different < refuted[a]) | (different < refuted[b])
            chosen = best & (different <= MOST_DIFFERENT_BITS) & (groups[a] != groups[b])
            a, b, different = a[chosen], b[chosen], different[chosen]
            alike = _distances(thumbnails, a, b) < np.minimum(farthest[a], farthest[b])
            for side in (a[~alike], b[~alike]):
                refuted[side] = np.minimum(refuted[side], different[~alike])
            groups = _connect(count, groups[a[alike]], groups[b[alike]])[groups]
    return groups


def _distances(thumbnails: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    distances = np.empty(len(a))
    for start in range(0, len(a), PIECE):
        some = slice(start, start + PIECE)
        x, y = _unit(thumbnails[a[some]]), _unit(thumbnails[b[some]])
        distances[some] = 1 - np.einsum("np,np->n", x, y)
    return distances


def _unit(thumbnails: np.ndarray) -> np.ndarray:
    """With mean 0 and length 1, so that a dot product is a correlation. A flat one stays all 0."""
    x = thumbnails.astype(np.float32)
    x -= np.einsum("np->n", x)[:, None] / THUMBNAIL**2
    x /= np.sqrt(np.einsum("np,np->n", x, x)).clip(min=1)[:, None]
    return x


@cache
def _planes() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((THUMBNAIL**2, 64), np.float32)


def _connect(count: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest node that the edges a[i]-b[i] connect it to."""
    lowest = np.arange(count)
    while (apart := lowest[a] != lowest[b]).any():
        a, b = lowest[a[apart]], lowest[b[apart]]
        np.minimum.at(lowest, np.maximum(a, b), np.minimum(a, b))
        while (lowest != lowest[lowest]).any():
            lowest = lowest[lowest]
    return lowest
