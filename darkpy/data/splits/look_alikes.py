"""Look-alikes: copies that are resized, brightened, mirrored or turned, and frames of one scene.

Two pictures look alike if their thumbnails correlate closely. To avoid trying every pair,
each thumbnail gets 64 bits that tell on which side of 64 random planes it lies (Charikar's
SimHash). Alike pictures have alike bits, so sorting by the bits tends to make them neighbours.

The distance between two thumbnails is 1 minus their correlation.
"""

from collections.abc import Iterator

import numpy as np

from darkpy.data.pictures.pixels import THUMBNAIL

NEAR = 0.05  # the largest distance of look-alikes, in a class whose pictures have nothing in common
NEAR_IF_TURNED = 0.01  # smaller, as mirroring and turning give chance eight tries
ONE_SCENE = 0.025  # A class shows one scene if half its pictures are this near to their median,
IN_SCENE = 0.1  # and then the pictures that are this near belong to the scene.
SORTS = 16  # each starts from another bit
TEMPLATES = 2  # each orients the thumbnails for one search for turned copies
SORTS_IF_TURNED = 2
NEIGHBOURS = 4
MOST_DIFFERENT_BITS = 11  # of the farthest look-alikes, about 6 differ
PIECE = 256  # how many thumbnails are held in floats at a time
GRID = np.arange(THUMBNAIL**2).reshape(THUMBNAIL, THUMBNAIL)
# (8, 256): the order of a thumbnail's pixels in each quarter turn, plain and mirrored
ORIENTATIONS = np.array([np.rot90(x, k).ravel() for x in (GRID, np.fliplr(GRID)) for k in range(4)])


def exact_copies(checksums: np.ndarray) -> np.ndarray:
    """A group number for each image, shared by those with the same pixels."""
    return np.unique(checksums.view(np.uint64).ravel(), return_inverse=True)[1]


def look_alikes(thumbnails: np.ndarray, kinds: np.ndarray, ceiling: float = NEAR) -> np.ndarray:
    """A group number for each image, shared along chains of images at most `ceiling` apart.

    Only images of one kind are compared: a turned 6 is no copy of a 9.
    """
    groups = np.arange(len(kinds))
    for rows in rows_by_value(kinds):
        compare = _compare_all_pairs if len(rows) <= PIECE else _compare_likely_pairs
        groups[rows] = rows[compare(thumbnails[rows], ceiling)]
    return groups


def scenes(thumbnails: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """A group number for each image, shared by those that look like most others of their kind.

    `look_alikes` cannot find these, since it judges a pair by how alike the whole kind is.
    """
    groups = np.arange(len(kinds))
    for rows in rows_by_value(kinds):
        sample = thumbnails[rows[:: 1 + len(rows) // PIECE]]
        scene = standardise(np.median(sample, axis=0, keepdims=True))[0]
        # Two pictures always lie near their median.
        if len(rows) > 2 and np.median(1 - standardise(sample) @ scene) < ONE_SCENE:
            likeness = np.concatenate([x @ scene for x in _in_pieces(thumbnails[rows])])
            frames = rows[1 - likeness < IN_SCENE]
            groups[frames] = frames[0]
    return groups


def merge(*groupings: np.ndarray) -> np.ndarray:
    """The grouping in which images are together if they are so in any of `groupings`."""
    count = len(groupings[0])
    firsts = []
    for groups in groupings:
        _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    return connect(count, np.tile(np.arange(count), len(groupings)), np.concatenate(firsts))


def rows_by_value(values: np.ndarray) -> list[np.ndarray]:
    """For each distinct value, in rising order, the rows that have it."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1)


def standardise(thumbnails: np.ndarray) -> np.ndarray:
    """Give each thumbnail mean 0 and length 1, so that a dot product is a correlation.

    A thumbnail of one flat colour becomes all 0.
    """
    x = thumbnails.astype(np.float32)
    x -= np.einsum("np->n", x)[:, None] / THUMBNAIL**2
    x /= np.sqrt(np.einsum("np,np->n", x, x)).clip(min=1)[:, None]
    return x


def _in_pieces(thumbnails: np.ndarray) -> Iterator[np.ndarray]:
    """The standardised thumbnails, a few at a time to save memory."""
    for start in range(0, len(thumbnails), PIECE):
        yield standardise(thumbnails[start : start + PIECE])


def _mean(thumbnails: np.ndarray) -> np.ndarray:
    """The mean standardised thumbnail, from an even sample of at most about 2,000."""
    return standardise(thumbnails[:: 1 + len(thumbnails) // 2048]).mean(axis=0)


def _distance_limits(thumbnails: np.ndarray) -> np.ndarray:
    """For each thumbnail of a class, the distance within which another is its look-alike.

    Where a class is much alike, as trousers in a catalogue are, copies must be nearer still.
    """
    mean = _mean(thumbnails)
    likeness = np.concatenate([piece @ mean for piece in _in_pieces(thumbnails)])
    return NEAR * (1 - likeness).clip(0, 1) ** 1.5


def _compare_all_pairs(thumbnails: np.ndarray, ceiling: float) -> np.ndarray:
    """The groups of look-alikes among a few thumbnails."""
    x, limits = standardise(thumbnails), _distance_limits(thumbnails).clip(max=ceiling)
    turned = x.take(ORIENTATIONS.ravel(), axis=1).reshape(-1, THUMBNAIL**2)  # (n * 8, 256)
    distances = 1 - (turned @ x.T).reshape(len(x), 8, len(x))
    pair_limits = np.minimum.outer(limits, limits)
    alike = distances[:, 0] < pair_limits
    alike |= distances.min(axis=1) < pair_limits.clip(max=NEAR_IF_TURNED)
    return connect(len(x), *np.nonzero(alike))


def _compare_likely_pairs(thumbnails: np.ndarray, ceiling: float) -> np.ndarray:
    """The groups of look-alikes among many thumbnails, in a time that is nearly linear."""
    limits = _distance_limits(thumbnails).clip(max=ceiling)
    groups = _compare_neighbours(thumbnails, limits, np.arange(len(thumbnails)), SORTS)
    limits = limits.clip(max=NEAR_IF_TURNED)
    # The templates are patterns of 4x4 blocks, so coarse that noise hardly alters a fit.
    for blocks in np.random.default_rng(1).standard_normal((TEMPLATES, 4, 4), np.float32):
        template = blocks.repeat(THUMBNAIL // 4, axis=0).repeat(THUMBNAIL // 4, axis=1).ravel()
        groups = _compare_neighbours(_orient(thumbnails, template), limits, groups, SORTS_IF_TURNED)
    return groups


def _orient(thumbnails: np.ndarray, template: np.ndarray) -> np.ndarray:
    """Mirror and turn each thumbnail so that it fits `template` best.

    A picture and its turned copy then lie the same way, unless two ways fit about equally well.
    """
    turned_templates = template[np.argsort(ORIENTATIONS)].T  # (256, 8): each turned back
    ways = np.concatenate([(x @ turned_templates).argmax(axis=1) for x in _in_pieces(thumbnails)])
    oriented = np.empty_like(thumbnails)
    for way, pixel_order in enumerate(ORIENTATIONS):
        oriented[ways == way] = thumbnails[ways == way].take(pixel_order, axis=1)
    return oriented


def _compare_neighbours(
    thumbnails: np.ndarray, limits: np.ndarray, groups: np.ndarray, sorts: int
) -> np.ndarray:
    """`groups`, further joined by the look-alikes that sorting by SimHash brings together."""
    count, mean = len(thumbnails), _mean(thumbnails)
    planes = np.random.default_rng(0).standard_normal((THUMBNAIL**2, 64), np.float32)
    sides = [np.packbits((x - mean) @ planes > 0, axis=1) for x in _in_pieces(thumbnails)]
    bits = np.concatenate(sides).view(np.uint64).ravel()

    refuted = np.full(count, 65)  # the fewest different bits of any candidate that was no copy
    for _ in range(sorts):
        bits = bits << np.uint64(64 // sorts) | bits >> np.uint64(64 - 64 // sorts)
        order = np.argsort(bits, kind="stable")
        for gap in range(1, NEIGHBOURS + 1):
            a, b = order[:-gap], order[gap:]
            different = np.bitwise_count(bits[a] ^ bits[b])
            # Comparing thumbnails is the slow part: spend it only on ever better candidates.
            best = (different < refuted[a]) | (different < refuted[b])
            chosen = best & (different <= MOST_DIFFERENT_BITS) & (groups[a] != groups[b])
            a, b, different = a[chosen], b[chosen], different[chosen]
            alike = distances_between(thumbnails, a, b) < np.minimum(limits[a], limits[b])
            for side in (a[~alike], b[~alike]):
                refuted[side] = np.minimum(refuted[side], different[~alike])
            groups = connect(count, groups[a[alike]], groups[b[alike]])[groups]
    return groups


def distances_between(thumbnails: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The distance of each pair of rows a[i] and b[i]."""
    distances = np.empty(len(a))
    for start in range(0, len(a), PIECE):
        some = slice(start, start + PIECE)
        x, y = standardise(thumbnails[a[some]]), standardise(thumbnails[b[some]])
        distances[some] = 1 - np.einsum("np,np->n", x, y)
    return distances


def connect(count: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest node that the edges a[i]-b[i] connect it to."""
    lowest = np.arange(count)
    while (apart := lowest[a] != lowest[b]).any():
        a, b = lowest[a[apart]], lowest[b[apart]]
        np.minimum.at(lowest, np.maximum(a, b), np.minimum(a, b))
        while (lowest != lowest[lowest]).any():
            lowest = lowest[lowest]
    return lowest
