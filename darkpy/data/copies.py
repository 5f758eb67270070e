"""Finding copies and near-copies: resized, compressed anew, or a little brighter.

Two pictures are near-copies if their thumbnails correlate closely. To avoid trying every pair,
each thumbnail gets 64 bits that tell on which side of 64 random planes it lies (Charikar's
SimHash). Alike pictures have alike bits, so sorting by the bits tends to make them neighbours.
"""

import numpy as np

from darkpy.data.pixels import THUMBNAIL

NEAR = 0.05  # 1 - correlation, in a class whose pictures have nothing in common
SORTS = 16  # each starts from another bit
NEIGHBOURS = 8
MOST_DIFFERENT_BITS = 12  # of the farthest near-copies, 6 differ on average


def exact_copies(checksums: np.ndarray) -> np.ndarray:
    """A group number for each image, shared by those with the same pixels."""
    return np.unique(checksums.view(np.uint64).ravel(), return_inverse=True)[1]


def near_copies(thumbnails: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A group number for each image, shared by near-copies within a class."""
    near = np.arange(len(labels))
    for rows in rows_by_value(labels):
        groups = _connect(len(rows), *_near_pairs(thumbnails[rows]))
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


def _near_pairs(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = len(thumbnails)
    x = thumbnails - thumbnails.mean(axis=1, keepdims=True, dtype=np.float32)
    x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1)  # a flat picture stays all 0
    # Where a class is much alike, as trousers in a catalogue are, copies must be nearer still.
    farthest = NEAR * (1 - x @ x.mean(axis=0)).clip(0, 1) ** 1.5
    planes = np.random.default_rng(0).standard_normal((THUMBNAIL**2, 64), np.float32)
    bits = np.packbits(x @ planes > 0, axis=1).view(np.uint64).ravel()

    found = [np.empty(0, np.int64)]  # each pair as one number
    for _ in range(SORTS):
        bits = bits << np.uint64(64 // SORTS) | bits >> np.uint64(64 - 64 // SORTS)
        order = np.argsort(bits, kind="stable")
        in_order = bits[order]
        for gap in range(1, NEIGHBOURS + 1):
            different = np.bitwise_count(in_order[gap:] ^ in_order[:-gap])
            close = np.flatnonzero(different <= MOST_DIFFERENT_BITS)
            a, b = order[close], order[close + gap]
            found.append(np.minimum(a, b) * count + np.maximum(a, b))
    pairs = np.sort(np.concatenate(found))
    a, b = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count)
    alike = np.empty(len(a), bool)
    for start in range(0, len(a), 1024):
        some = slice(start, start + 1024)
        distance = 1 - np.einsum("np,np->n", x[a[some]], x[b[some]])
        alike[some] = distance < np.minimum(farthest[a[some]], farthest[b[some]])
    return a[alike], b[alike]


def _connect(count: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest node that the edges a[i]-b[i] connect it to."""
    lowest = np.arange(count)
    while (apart := lowest[a] != lowest[b]).any():
        a, b = lowest[a[apart]], lowest[b[apart]]
        np.minimum.at(lowest, np.maximum(a, b), np.minimum(a, b))
        while (lowest != lowest[lowest]).any():
            lowest = lowest[lowest]
    return lowest
