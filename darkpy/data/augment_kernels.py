"""Augmentation's work on pixels. Images are (n, H, W, C), uint8 or uint16 and C-contiguous.

No bounds are checked: the plan must keep within them. `channels` is a constant, so that the loop
over it unrolls. Indices are unsigned, which spares numba the test for negative ones.
"""

import numpy as np

from darkpy.kernels.jit import inline, kernel

F, U = np.float32, np.uintp


@kernel
def warp(
    source: np.ndarray, rows: np.ndarray, maps: np.ndarray, out: np.ndarray, channels: int
) -> None:
    """out[i, y, x] = source[rows[i]] at maps[i] @ (x, y, 1): bilinear, and 0 outside of it."""
    last_y, last_x = source.shape[1] - 1, source.shape[2] - 1
    for i in range(len(out)):
        image, (to_x, to_y) = source[rows[i]], (_triple(maps[i, 0]), _triple(maps[i, 1]))
        for y in range(U(out.shape[1])):
            for x in range(U(out.shape[2])):
                u = to_x[0] * F(x) + to_x[1] * F(y) + to_x[2]
                v = to_y[0] * F(x) + to_y[1] * F(y) + to_y[2]
                if not (-0.5 <= u <= last_x + 0.5 and -0.5 <= v <= last_y + 0.5):
                    for c in range(channels):
                        out[i, y, x, c] = 0
                    continue
                u, v = max(u, F(0)), max(v, F(0))
                left, top = int(u), int(v)
                x0, x1 = U(left), U(min(left + 1, last_x))
                y0, y1 = U(top), U(min(top + 1, last_y))
                across, down = u - F(left), v - F(top)
                for c in range(channels):
                    upper = _between(F(image[y0, x0, c]), F(image[y0, x1, c]), across)
                    lower = _between(F(image[y1, x0, c]), F(image[y1, x1, c]), across)
                    out[i, y, x, c] = _rounded(_between(upper, lower, down))


@kernel
def shift(
    source: np.ndarray, rows: np.ndarray, moves: np.ndarray, out: np.ndarray, channels: int
) -> None:
    """out[i] = source[rows[i]], mirrored or not and then moved; its edge fills the gap.

    Here images are (n, H, W * C), so that most of a row is one plain copy.
    """
    height, width = out.shape[1], out.shape[2] // channels
    for i in range(len(out)):
        dx, dy, mirror = _triple(moves[i])
        start, stop = min(max(dx, 0), width), max(min(width + dx, width), 0)  # x - dx is inside
        for y in range(height):
            old, new = source[rows[i], min(max(y - dy, 0), height - 1)], out[i, y]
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
def recolour(images: np.ndarray, changes: np.ndarray, white: int) -> None:
    """In HSV: add to the hue, scale saturation and value. Here images are (n, H * W * 3)."""
    for i in range(len(images)):
        image, (turn, saturation, exposure) = images[i], _triple(changes[i])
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


@kernel
def expose(images: np.ndarray, changes: np.ndarray, white: int) -> None:
    """What `recolour` comes to without colour. Here images are (n, H * W * C)."""
    for i in range(len(images)):
        image, exposure = images[i], changes[i, 2]
        for j in range(len(image)):
            image[j] = _rounded(min(F(image[j]) * exposure, F(white)))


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

    Here images are (n, H, W * C). Scratch: `padded` (H, (W + 2 * radius) * C), `line` (W * C).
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
    """Lay patches (n, k, 5) of `source` over `out`, in place. Here images are (n, H, W * C)."""
    for i in range(len(out)):
        opacity = opacities[i]
        for patch in patches[i]:
            for y in range(patch[2], patch[4]):
                new, old = source[patch[0], y], out[i, y]
                for j in range(patch[1] * channels, patch[3] * channels):
                    old[U(j)] = _rounded(_between(F(old[U(j)]), F(new[U(j)]), opacity))


@inline
def _triple(values: np.ndarray) -> tuple:
    return values[0], values[1], values[2]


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
