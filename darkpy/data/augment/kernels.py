"""Augmentation's work on pixels. Images are (n, H, W * C), uint8 or uint16 and C-contiguous.

Each kernel works on one tile of every sample, within that tile's area. No bounds are checked.
`channels` is a constant, so that the loop over it unrolls. Indices are unsigned, which spares numba
the test for negative ones.

`turn`, `scale` and `move` give the same pixels, for ever simpler warps and ever faster:

    out[i, y, x] = source[row[i]] at warp[i] @ (x, y, 1), bilinear; or fill[i], outside of it

With `repeats_edges`, an x or y in the gap that shift[i] leaves counts as the nearest outside it.
"""

from typing import NamedTuple

import numpy as np

from darkpy.engine.runtime.jit import inline, kernel

F = np.float32
U = np.uintp


class Tiles(NamedTuple):
    """Fields of tiles.tile_type, each with an entry for each sample."""

    row: np.ndarray
    area: np.ndarray
    warp: np.ndarray
    shift: np.ndarray
    fill: np.ndarray


@kernel
def turn(
    source: np.ndarray,
    tiles: Tiles,
    out: np.ndarray,
    taps: np.ndarray,
    channels: int,
    repeats_edges: int,
) -> None:
    """For any warp.

    `taps` is scratch, (8, W) int32: for each pixel of a row, where its four neighbours are and
    their weights in 65536ths. Finding those vectorises; reading the neighbours does not.
    """
    length, height, width = source.shape[2], out.shape[1], taps.shape[1]
    last_x, last_y = F(length // channels - 1), F(source.shape[1] - 1)
    for i in range(len(out)):
        image, (start, first, stop, last) = source[tiles.row[i]].flat, _rectangle(tiles.area[i])
        to_x, to_y = _triple(tiles.warp[i, 0]), _triple(tiles.warp[i, 1])
        dx, dy = tiles.shift[i, 0], tiles.shift[i, 1]
        for y in range(first, last):
            new, old_y = out[i, y], _out_of_gap(y, dy, height, repeats_edges)
            for x in range(U(start), U(stop)):
                old_x = _out_of_gap(x, dx, width, repeats_edges)
                u = to_x[0] * old_x + to_x[1] * old_y + to_x[2]
                v = to_y[0] * old_x + to_y[1] * old_y + to_y[2]
                left, right, across, u_inside = _neighbours(u, last_x)
                top, bottom, down, v_inside = _neighbours(v, last_y)
                upper, lower = (256 - down) * u_inside * v_inside, down * u_inside * v_inside
                taps[0, x], taps[4, x] = top * length + left * channels, upper * (256 - across)
                taps[1, x], taps[5, x] = top * length + right * channels, upper * across
                taps[2, x], taps[6, x] = bottom * length + left * channels, lower * (256 - across)
                taps[3, x], taps[7, x] = bottom * length + right * channels, lower * across
            for x in range(U(start), U(stop)):
                at = taps[0, x], taps[1, x], taps[2, x], taps[3, x]
                weights = taps[4, x], taps[5, x], taps[6, x], taps[7, x]
                if not (weights[0] | weights[1] | weights[2] | weights[3]):
                    _copy_pixel(tiles.fill[i], 0, new, np.intp(x), channels)
                    continue
                for c in range(channels):
                    total = 32768  # a half, to round
                    for k in range(4):
                        total += weights[k] * np.int64(image[U(at[k] + c)])
                    new[U(np.intp(x) * channels + c)] = total >> 16


@kernel
def scale(
    source: np.ndarray,
    tiles: Tiles,
    out: np.ndarray,
    taps: np.ndarray,
    line: np.ndarray,
    channels: int,
    repeats_edges: int,
) -> None:
    """For warps that do not turn. Two whole rows can then be blended first, which vectorises.

    Scratch, both int32: `taps` (8, W), and `line`, as long as a source's row and one pixel more.
    """
    length, height, width = source.shape[2], out.shape[1], taps.shape[1]
    last_x, last_y = F(length // channels - 1), F(source.shape[1] - 1)
    for i in range(len(out)):
        image, (start, first, stop, last) = source[tiles.row[i]], _rectangle(tiles.area[i])
        to_x, to_y, fill = _triple(tiles.warp[i, 0]), _triple(tiles.warp[i, 1]), tiles.fill[i]
        low, high = length, 0  # the part of a source's row that the tile reads
        for x in range(start, stop):
            old_x = _out_of_gap(x, tiles.shift[i, 0], width, repeats_edges)
            left, right, across, inside = _neighbours(to_x[0] * old_x + to_x[2], last_x)
            low, high = min(low, left * channels), max(high, (right + 1) * channels)
            taps[0, x] = left * channels if inside else length
            taps[1, x] = right * channels if inside else length
            taps[2, x] = across
        for c in range(channels):
            line[length + c] = 256 * fill[c]
        for y in range(first, last):
            old_y = _out_of_gap(y, tiles.shift[i, 1], height, repeats_edges)
            top, bottom, down, inside = _neighbours(to_y[1] * old_y + to_y[2], last_y)
            upper, lower, new = image[top], image[bottom], out[i, y]
            if not inside:
                _spread_pixel(fill, 0, new, start, stop, channels)
                continue
            for j in range(low, high):
                line[U(j)] = (256 - down) * upper[U(j)] + down * lower[U(j)]
            for x in range(start, stop):
                left, right, across = taps[0, U(x)], taps[1, U(x)], taps[2, U(x)]
                for c in range(channels):
                    total = (256 - across) * line[U(left + c)] + across * line[U(right + c)]
                    new[U(x * channels + c)] = (total + 32768) >> 16


@kernel
def move(
    source: np.ndarray, tiles: Tiles, out: np.ndarray, channels: int, repeats_edges: int
) -> None:
    """For warps that only flip, and shift by whole pixels. `source` has images of out's size.

    The loops over channels are written out, since in a helper they would not vectorise.
    """
    height, length = source.shape[1], source.shape[2]
    width = length // channels
    for i in range(len(out)):
        image, (left, top, right, bottom) = source[tiles.row[i]], _rectangle(tiles.area[i])
        warp, fill = tiles.warp[i], tiles.fill[i]
        x0, y0, step, is_mirrored = (
            int(warp[0, 2]),
            int(warp[1, 2]),
            int(warp[1, 1]),
            warp[0, 0] < 0,
        )
        dx = x0 - (width - 1) if is_mirrored else -x0  # where the image's left or right edge lies
        start, stop = min(max(dx, left), right), max(min(dx + width, right), left)
        before, after = (length - channels, 0) if is_mirrored else (0, length - channels)  # edges

        # Short rows are slow to copy one by one, so an image that only shifts is copied in one run.
        is_one_run = not is_mirrored and step == 1 and right - left == width
        if is_one_run:
            whole, painted, offset = image.flat, out[i].flat, y0 * length + x0 * channels
            for j in range(max(top * length, -offset), min(bottom * length, image.size - offset)):
                painted[U(j)] = whole[U(j + offset)]

        for y in range(top, bottom):
            old_y = y0 + step * y
            is_inside = 0 <= old_y < height
            old, new = image[U(min(max(old_y, 0), height - 1))], out[U(i), U(y)]
            if not (is_inside or repeats_edges):
                _spread_pixel(fill, 0, new, left, right, channels)
                continue
            if is_mirrored:
                for x in range(start, stop):
                    for c in range(channels):
                        new[U(x * channels + c)] = old[U((x0 - x) * channels + c)]
            elif not (is_one_run and is_inside):
                for j in range(start * channels, stop * channels):
                    new[U(j)] = old[U(j + x0 * channels)]
            for x in range(left, start):
                for c in range(channels):
                    new[U(x * channels + c)] = old[U(before + c)] if repeats_edges else fill[c]
            for x in range(stop, right):
                for c in range(channels):
                    new[U(x * channels + c)] = old[U(after + c)] if repeats_edges else fill[c]


@kernel
def recolour(
    images: np.ndarray,
    areas: np.ndarray,
    changes: np.ndarray,
    width: int,
    white: int,
    channels: int,
) -> None:
    """In HSV: add to the hue, scale saturation and value. Here images are (n, H * W * C)."""
    for i in range(len(images)):
        left, top, right, bottom = _rectangle(areas[i])
        rows = max(bottom - top, 1) if right - left == width else 1  # Whole rows make one run.
        for y in range(top, bottom, rows):
            start, stop = y * width + left, (y + rows - 1) * width + right
            _recolour(images[i][start * channels : stop * channels], changes[i], white, channels)


@kernel
def blur(
    images: np.ndarray,
    areas: np.ndarray,
    chosen: np.ndarray,
    taps: np.ndarray,
    padded: np.ndarray,
    line: np.ndarray,
    channels: int,
) -> None:
    """Filter the chosen images' areas with `taps`, down and then across; edges repeat.

    Scratch: `padded` (H, (W + 2 * radius) * C), `line` (W * C).
    """
    radius = len(taps) // 2
    margin = radius * channels
    for i in range(len(images)):
        if not chosen[i]:
            continue
        left, top, right, bottom = _rectangle(areas[i])
        start, length, end = left * channels, (right - left) * channels, radius + right - left
        for y in range(top, bottom):
            for j in range(length):
                padded[y, U(margin + j)] = 0
            for k in range(len(taps)):
                row, tap = images[i, min(max(y + k - radius, top), bottom - 1)], taps[k]
                for j in range(length):
                    padded[y, U(margin + j)] += tap * F(row[U(start + j)])
            _spread_pixel(padded[y], radius, padded[y], 0, radius, channels)
            _spread_pixel(padded[y], end - 1, padded[y], end, end + radius, channels)
        for y in range(top, bottom):
            for j in range(length):
                line[j] = 0
            for k in range(len(taps)):
                tap = taps[k]
                for j in range(length):
                    line[j] += tap * padded[y, U(k * channels + j)]
            for j in range(length):
                images[i, y, U(start + j)] = _rounded(line[j])


@kernel
def fill(images: np.ndarray, areas: np.ndarray, colour: np.ndarray, channels: int) -> None:
    for i in range(len(images)):
        left, top, right, bottom = _rectangle(areas[i])
        for y in range(top, bottom):
            _spread_pixel(colour, 0, images[i, y], left, right, channels)


@kernel
def blend(
    layers: np.ndarray, areas: np.ndarray, opacities: np.ndarray, out: np.ndarray, channels: int
) -> None:
    """Lay each layer's area over its image in `out`."""
    for i in range(len(out)):
        (left, top, right, bottom), opacity = _rectangle(areas[i]), opacities[i]
        for y in range(top, bottom):
            new, old = layers[i, y], out[i, y]
            for j in range(left * channels, right * channels):
                old[U(j)] = _rounded(F(old[U(j)]) + (F(new[U(j)]) - F(old[U(j)])) * opacity)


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
def _rectangle(values: np.ndarray) -> tuple:
    return np.intp(values[0]), np.intp(values[1]), np.intp(values[2]), np.intp(values[3])


@inline
def _out_of_gap(position: int, shift: int, length: int, repeats_edges: int) -> F:
    nearest = min(max(F(position), F(shift)), F(shift + length - 1))
    return nearest if repeats_edges else F(position)


@inline
def _rounded(value: F) -> np.int32:
    return np.int32(value + F(0.5))


@inline
def _copy_pixel(
    old: np.ndarray, old_x: int, new: np.ndarray, x: int | np.intp, channels: int
) -> None:
    for c in range(channels):
        new[U(x * channels + c)] = old[U(old_x * channels + c)]


@inline
def _spread_pixel(
    old: np.ndarray, old_x: int, new: np.ndarray, start: int, stop: int, channels: int
) -> None:
    for x in range(start, stop):
        _copy_pixel(old, old_x, new, x, channels)


@inline
def _from_hsv(hue: F, chroma: F, value: F, white: int) -> np.int32:
    """One of R, G and B. Round the hue circle it is low for a third, high for a third."""
    k = hue - F(6) * np.floor(hue * F(1 / 6))
    level = value - chroma * max(F(0), min(k, F(4) - k, F(1)))
    return _rounded(min(max(level, F(0)), F(white)))
