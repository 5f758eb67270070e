"""Every fast method, in all three products, against the oracle."""

from unittest import mock

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkpy.engine.kernels.convolution import choice, correlate
from darkpy.engine.kernels.convolution.filters import Filters, forward_subconvolutions
from darkpy.engine.kernels.convolution.method import Narrow
from darkpy.engine.kernels.convolution.winograd import Winograd
from darkpy.engine.kernels.maps import Maps, Sink
from darkpy.engine.kernels.moves import copy
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime import replay
from darkpy.engine.runtime.target import LANES, whole_vectors


def padded(array, fill):
    result = np.full((*array.shape[:-1], whole_vectors(array.shape[-1])), fill, np.float32)
    result[..., : array.shape[-1]] = array
    return result


def check(
    images,
    height,
    width,
    channels,
    filters,
    window,
    groups=1,
    threads=2,
    wants_dx=True,
    is_padded=True,
):
    rng, square = np.random.default_rng(0), (window.size, window.size, -1, filters)
    x = rng.standard_normal((images, height, width, channels)) + 0.5
    w = rng.standard_normal((window.size**2 * channels // groups, filters))
    dz = rng.standard_normal((images, *window.output(height, width), filters))
    z, dx, dw = oracle.convolve(x, w, window, groups, dz)
    w, dw = w.reshape(square), dw.reshape(square)

    maps, ours = (
        Maps(padded(x, 7) if is_padded else x.astype(np.float32)),
        Filters(padded(w, 0), padded(w * np.nan, 0), filters, groups),
    )
    our_z, our_dx = (padded(array * np.nan, np.nan) for array in (z, dx))
    sink = Sink(lambda part, strip: copy(strip, our_dx[part])) if wants_dx else None
    with replay.run_now(threads):
        correlate.convolution(maps, ours, window, our_z, Sink(lambda *_: None)).record()
        correlate.convolve_backward(maps, ours, window, Maps(padded(dz, 0)), sink)

    for got, expected in [(our_z, z), (ours.gradient, dw)] + [(our_dx, dx)] * wants_dx:
        assert np.linalg.norm(got - padded(expected, 0)) <= 1e-4 * np.linalg.norm(expected)


@given(
    images=st.integers(1, 5), height=st.integers(1, 13), width=st.integers(1, 13),
    channels=st.sampled_from([1, 3, 8, 10, 24]), filters=st.sampled_from([1, 6, 16, 20, 40]),
    groups=st.sampled_from([1, 1, 2, 3]), size=st.integers(1, 7), pad=st.integers(0, 4),
    strides=st.sampled_from([(1, 1), (1, 1), (2, 2), (3, 3), (1, 2)]), threads=st.integers(1, 4),
    wants_dx=st.booleans(), cache=st.sampled_from([1 << 8, 1 << 16]),
)  # fmt: skip
def test_any_shape(
    images, height, width, channels, filters, groups, size, pad, strides, threads, wants_dx, cache
):
    window = Window(size, *strides, 2 * max(pad, (size - min(height, width) + 1) // 2))
    with mock.patch.object(
        correlate, "WORKING_FLOATS", cache
    ):  # a small one cuts images into strips
        check(
            images,
            height,
            width,
            channels * groups,
            filters * groups,
            window,
            groups,
            threads,
            wants_dx,
        )


@pytest.mark.parametrize(
    "size, stride, piece",
    [(size, 1, size) for size in range(2, 8)] + [(7, 1, 4), (3, 2, 2), (7, 2, 4), (11, 4, 3)],
)
def test_every_winograd_tile(size, stride, piece):
    for tile in (side - piece + 1 for side in choice.SIDES if side > piece):

        def forced(phases, *_, tile=tile):
            return [Winograd(*phase.geometry, tile, piece=piece) for phase in phases]

        with mock.patch.object(correlate, "choose_methods", forced):
            for groups, wants_dx in ((1, True), (2, False)):
                check(
                    3,
                    11,
                    13,
                    20,
                    24,
                    Window(size, stride, stride, size // 2 * 2),
                    groups,
                    2,
                    wants_dx,
                )


@pytest.mark.parametrize("packing", [2, 4])
@pytest.mark.parametrize(
    "channels, size, stride", [(1, 5, 1), (3, 3, 2), (5, 1, 1), (LANES, 3, 1), (67, 2, 2)]
)
@pytest.mark.parametrize("is_padded", [False, True], ids=["image", "maps"])
def test_narrow_layers(channels, size, stride, packing, is_padded):
    def forced(phases, *_):
        return [Narrow(*phase.geometry, packing=packing) for phase in phases]

    window, filters = Window(size, stride, stride, size // 2 * 2), LANES // packing
    is_padded |= channels >= LANES
    with mock.patch.object(correlate, "choose_methods", forced):
        check(3, 9, 12, channels, filters, window, wants_dx=False, is_padded=is_padded)


def test_few_filters_share_their_vectors():
    filters = Filters(np.zeros((5, 5, 1, LANES), np.float32), None, LANES // 2, 1)
    with replay.run_now():
        phases = forward_subconvolutions(Window(5, 1, 1, 4))
        assert choice.choose_methods(phases, filters, (64, 28, 28), True)[0].name == "narrow"


@pytest.mark.parametrize("size, stride", [(3, 1), (3, 2), (5, 1), (5, 2), (1, 2), (7, 1)])
@pytest.mark.parametrize("width", [17, 14])
def test_depthwise(size, stride, width):
    check(3, 10, width, 20, 20, Window(size, stride, stride, size // 2 * 2), groups=20, threads=3)


@pytest.mark.parametrize("channels, filters, groups", [(128, 128, 32), (6, 12, 6), (72, 20, 4)])
def test_narrow_groups(channels, filters, groups):
    check(2, 8, 8, channels, filters, Window(3, 1, 1, 2), groups)


def test_many_channels_and_few_pixels():
    for stride, groups in ((1, 1), (2, 1), (1, 2)):
        check(2, 7, 7, 160, 264, Window(3, stride, stride, 2), groups, threads=3)


def test_taps_that_never_meet_a_pixel_get_no_gradient():
    check(1, 1, 1, 1, 1, Window(1, 2, 2, 2))
    check(2, 1, 5, 8, 8, Window(3, 2, 2, 2))


def test_a_long_sum_keeps_the_weight_gradient_accurate():
    check(8, 96, 96, 16, 16, Window(3, 1, 1, 2))


def test_winograd_is_chosen_only_where_it_pays():
    def chosen(channels, side):
        filters = Filters(np.zeros((3, 3, channels, 64), np.float32), None, 64, 1)
        phases = forward_subconvolutions(Window(3, 1, 1, 2))
        with replay.record(1):
            return choice.choose_methods(phases, filters, (64, side, side), True)[0].name

    assert chosen(64, 32).startswith("winograd")
    assert chosen(1, 32) == chosen(64, 1) == "direct"
