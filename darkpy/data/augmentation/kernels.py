"""Augmentation's work on pixels. Images are (n, H, W * C), uint8 or uint16 and C-contiguous.

No bounds are checked: the plan must keep within them. `channels` is a constant, so that the loop
over it unrolls. Indices are unsigned, which spares numba the test for negative ones.
"""

import numpy as np

from darkpy.engine.runtime.jit import inline, kernel

F = np.float32
U = np.uintp


@kernel
def warp(
    source: np.ndarray,
    rows: np.ndarray,
    maps: np.ndarray,
    out: np.ndarray,
    taps: np.ndarray,
    channels: int,
) -> None:
    """out[i, y, x] = source[rows[i]] at maps[i] @ (x, y, 1): bilinear, and 0 outside of it.

    `taps` is scratch, (8, W) int32: for each pixel of a row, where its four neighbours are and
    their weights in 65536ths. Finding those vectorises; reading the neighbours does not.
    """
    length = source.shape[2]
    last_x, last_y = F(length // channels - 1), F(source.shape[1] - 1)
    for i in range(len(out)):
        image, to_x, to_y = source[rows[i]].flat, _triple(maps[i, 0]), _triple(maps[i, 1])
        for y in range(out.shape[1]):
            for x in range(taps.shape[1]):
                u = to_x[0] * F(x) + to_x[1] * F(y) + to_x[2]
                v = to_y[0] * F(x) + to_y[1] * F(y) + to_y[2]
                left, right, across, u_inside = _neighbours(u, last_x)
                top, bottom, down, v_inside = _neighbours(v, last_y)
                upper, lower = (256 - down) * u_inside * v_inside, down * u_inside * v_inside
                taps[0, x], taps[4, x] = top * length + left * channels, upper * (256 - across)
                taps[1, x], taps[5, x] = top * length + right * channels, upper * across
                taps[2, x], taps[6, x] = bottom * length + left * channels, lower * (256 - across)
                taps[3, x], taps[7, x] = bottom * length + right * channels, lower * across
            new = out[i, y]
            for x in range(taps.shape[1]):
                at = taps[0, x], taps[1, x], taps[2, x], taps[3, x]
                weights = taps[4, x], taps[5, x], taps[6, x], taps[7, x]
                for c in range(channels):
                    total = 32768  # a half, to round
                    for k in range(4):
                        total += weights[k] * np.int64(image[U(at[k] + c)])
                    new[U(x * channels + c)] = total >> 16


@kernel
def shift(
    source: np.ndarray, rows: np.ndarray, moves: np.ndarray, out: np.ndarray, channels: int
) -> None:
    """out[i] = source[rows[i]], flipped or not and then moved; its edge fills the gap."""
    height, width = out.shape[1], out.shape[2] // channels
    for i in range(len(out)):
        dx, dy, flips = _triple(moves[i])
        mirror, upside_down = flips & 1, flips & 2
        start, stop = min(max(dx, 0), width), max(min(width + dx, width), 0)  # x - dx is inside
        for y in range(height):
            old_y = min(max(y - dy, 0), height - 1)
            old, new = source[rows[i], height - 1 - old_y if upside_down else old_y], out[i, y]
            if mirror:
                for x in range(start, stop):
                    _copy_pixel(old, width - 1 - x + dx, new, x, channels)
            else:
                for j in range(start * channels, stop * channels):
                    new[U(j)] = old[U(j - dx * channels)]
            for x in range(start):
                _copy_pixel(old, width - 1 if mirror else 0, new, x, channels)
            for x in range(stop, width):
                _copy_pixel(old, 0 if mirror else width - 1, new, x, channels)


@kernel
def lay_tiles(
    source: np.ndarray,
    rows: np.ndarray,
    areas: np.ndarray,
    maps: np.ndarray,
    fills: np.ndarray,
    changes: np.ndarray,
    out: np.ndarray,
    taps: np.ndarray,
    line: np.ndarray,
    white: int,
    channels: int,
    recoloured: int,
) -> None:
    """Paint each area of out[i] from its own image: scaled, moved, and then recoloured.

    The first five arrays after `source` are fields of tiles.TILE, and begin with the axes (n, 4).
    Nothing rotates, so unlike `warp` this can blend two whole rows first, which vectorises.
    Scratch, both int32: `taps` (3, W), and `line`, as long as a source's row and one pixel more.
    """
    length = source.shape[2]
    last_x, last_y = F(length // channels - 1), F(source.shape[1] - 1)
    for i in range(len(out)):
        for k in range(rows.shape[1]):
            image, to_x, to_y, fill = source[rows[i, k]], maps[i, k, 0], maps[i, k, 1], fills[i, k]
            start, stop = areas[i, k, 0, 0], areas[i, k, 1, 0]
            low, high = length, 0  # the part of a source's row that the tile reads
            for x in range(start, stop):
                left, right, across, inside = _neighbours(to_x[0] * F(x) + to_x[1], last_x)
                low, high = min(low, left * channels), max(high, (right + 1) * channels)
                taps[0, x] = left * channels if inside else length
                taps[1, x] = right * channels if inside else length
                taps[2, x] = across
            for c in range(channels):
                line[length + c] = 256 * fill[c]
            for y in range(areas[i, k, 0, 1], areas[i, k, 1, 1]):
                top, bottom, down, inside = _neighbours(to_y[0] * F(y) + to_y[1], last_y)
                upper, lower, new = image[top], image[bottom], out[i, y]
                if inside:
                    for j in range(low, high):
                        line[U(j)] = (256 - down) * upper[U(j)] + down * lower[U(j)]
                    for x in range(start, stop):
                        left, right, across = taps[0, U(x)], taps[1, U(x)], taps[2, U(x)]
                        for c in range(channels):
                            total = (256 - across) * line[U(left + c)] + across * line[U(right + c)]
                            new[U(x * channels + c)] = (total + 32768) >> 16
                else:
                    for x in range(start, stop):
                        _copy_pixel(fill, 0, new, x, channels)
                if recoloured:
                    _recolour(
                        new[start * channels : stop * channels], changes[i, k], white, channels
                    )


@kernel
def recolour(images: np.ndarray, changes: np.ndarray, white: int, channels: int) -> None:
    """In HSV: add to the hue, scale saturation and value. Here images are (n, H * W * C)."""
    for i in range(len(images)):
        _recolour(images[i], changes[i], white, channels)


@kernel
def blur(
    images: np.ndarray,
    chosen: np.ndarray,
    taps: np.ndarray,
    padded: np.ndarray,
    line: np.ndarray,
    channels: int,
) -> None:
    """Filter the chosen images with `taps`, down and then across; edges repeat.

    Scratch: `padded` (H, (W + 2 * radius) * C), `line` (W * C).
    """
    height, length, radius = images.shape[1], images.shape[2], len(taps) // 2
    margin = radius * channels
    for i in range(len(images)):
        if not chosen[i]:
            continue
        for y in range(height):
            for j in range(length):
                padded[y, U(margin + j)] = 0
            for k in range(len(taps)):
                row, tap = images[i, min(max(y + k - radius, 0), height - 1)], taps[k]
                for j in range(length):
                    padded[y, U(margin + j)] += tap * F(row[j])
            for x in range(radius):
                _copy_pixel(padded[y], radius, padded[y], x, channels)
                last = radius + length // channels - 1
                _copy_pixel(padded[y], last, padded[y], last + 1 + x, channels)
        for y in range(height):
            for j in range(length):
                line[j] = 0
            for k in range(len(taps)):
                tap = taps[k]
                for j in range(length):
                    line[j] += tap * padded[y, U(k * channels + j)]
            for j in range(length):
                images[i, y, j] = _rounded(line[j])


@kernel
def paste(
    source: np.ndarray, patches: np.ndarray, opacities: np.ndarray, out: np.ndarray, channels: int
) -> None:
    """Lay patches (n, k, 5) of `source` over `out`, in place."""
    for i in range(len(out)):
        opacity = opacities[i]
        for patch in patches[i]:
            for y in range(patch[2], patch[4]):
                new, old = source[patch[0], y], out[i, y]
                for j in range(patch[1] * channels, patch[3] * channels):
                    old[U(j)] = _rounded(_between(F(old[U(j)]), F(new[U(j)]), opacity))


@inline
def _recolour(image: np.ndarray, change: np.ndarray, white: int, channels: int) -> None:
    turn, saturation, exposure = _triple(change)
    if channels != 3:  # without colour, only the exposure is left
        for j in range(len(image)):
            image[j] = _rounded(min(F(image[j]) * exposure, F(white)))
        return
    for pixel in range(len(image) // 3):
        r, g, b = F(image[U(3 * pixel)]), F(image[U(3 * pixel + 1)]), F(image[U(3 * pixel + 2)])
        value = max(r, g, b)
        chroma = value - min(r, g, b)  # saturation times value
        sector = F(0) if value == r else F(2) if value == g else F(4)
        within = g - b if value == r else b - r if value == g else r - g
        hue = sector + within / max(chroma, F(1)) + F(6) * turn  # in sixths of a turn
        value, chroma = value * exposure, chroma * exposure * saturation
        image[U(3 * pixel)] = _from_hsv(hue + F(5), chroma, value, white)
        image[U(3 * pixel + 1)] = _from_hsv(hue + F(3), chroma, value, white)
        image[U(3 * pixel + 2)] = _from_hsv(hue + F(1), chroma, value, white)


@inline
def _triple(values: np.ndarray) -> tuple:
    return values[0], values[1], values[2]


@inline
def _neighbours(position: F, last: F) -> tuple:
    """The pixels on either side, the second's share in 256ths, and whether it is in the image."""
    inside = (position >= F(-0.5)) & (position <= last + F(0.5))
    position = min(position, last) if position > 0 else F(0)
    first = np.floor(position)
    share = _rounded((position - first) * F(256))
    return np.int32(first), np.int32(min(first + F(1), last)), share, inside


@inline
def _between(a: F, b: F, fraction: F) -> F:
    return a + (b - a) * fraction


@inline
def _rounded(value: F) -> np.int32:
    return np.int32(value + F(0.5))


@inline
def _copy_pixel(old: np.ndarray, old_x: int, new: np.ndarray, x: int, channels: int) -> None:
    for c in range(channels):
        new[U(x * channels + c)] = old[U(old_x * channels + c)]


@inline
def _from_hsv(hue: F, chroma: F, value: F, white: int) -> np.int32:
    """One of R, G and B. Round the hue circle it is low for a third, high for a third."""
    k = hue - F(6) * np.floor(hue * F(1 / 6))
    level = value - chroma * max(F(0), min(k, F(4) - k, F(1)))
    return _rounded(min(max(level, F(0)), F(white)))
