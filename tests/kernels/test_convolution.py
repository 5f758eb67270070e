"""Every fast method, in all three products, against the float64 twin."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkpy.engine.kernels import twins
from darkpy.engine.kernels.convolution import choice, correlate, fast
from darkpy.engine.kernels.convolution.filters import Filters
from darkpy.engine.kernels.convolution.strassen import Strassen
from darkpy.engine.kernels.convolution.winograd import Winograd
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.target import whole_vectors


def padded(array, axes, fill):
    moved = array.transpose(axes)
    result = np.full((*moved.shape[:3], whole_vectors(moved.shape[3])), fill, np.float32)
    result[..., : moved.shape[3]] = moved
    return result


def check(images, height, width, channels, filters, window, groups=1, threads=2, wants_dx=True):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((images, channels, height, width)) + 0.5
    w = rng.standard_normal((filters, channels // groups, window.size, window.size))
    z = twins.convolve(x, w, window, groups)
    dz = rng.standard_normal(z.shape)
    dx, dw = twins.convolve_backward(x, w, window, groups, dz)

    maps = Maps(padded(x, (0, 2, 3, 1), 7), channels, senders=int(wants_dx))
    stored = padded(w, (2, 3, 1, 0), 0)
    ours = Filters(stored, padded(w * np.nan, (2, 3, 1, 0), 0), filters, groups)
    our_z = padded(z * np.nan, (0, 2, 3, 1), np.nan)
    with tape.run_now(threads):
        fast.convolve(maps, ours, window, True, our_z, lambda *_: None, 1)
        fast.convolve_backward(maps, ours, window, Maps(padded(dz, (0, 2, 3, 1), 0), filters))

    pairs = [(our_z, z, (0, 2, 3, 1)), (ours.gradient, dw, (2, 3, 1, 0))]
    for got, expected, axes in pairs + [(maps.gradient, dx, (0, 2, 3, 1))] * wants_dx:
        assert np.linalg.norm(got - padded(expected, axes, 0)) <= 1e-4 * np.linalg.norm(expected)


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


@pytest.mark.parametrize("splits", choice.SPLITS)
@pytest.mark.parametrize(
    "images, side, channels, filters, padding, threads, wants_dx",
    [
        (3, 7, 64, 192, 0, 2, True),
        (2, 12, 320, 64, 2, 3, False),
        (1, 3, 448, 576, 0, 2, True),  # so few pixels that the blocks are fleeting
        (5, 16, 128, 64, 0, 1, True),
    ],
)
def test_strassen(splits, images, side, channels, filters, padding, threads, wants_dx):
    with mock.patch.object(correlate, "choose_methods", lambda *_: [Strassen(1, 1, splits=splits)]):
        window = Window(1, 1, 1, padding)
        check(images, side, side + 1, channels, filters, window, 1, threads, wants_dx)


def test_strassen_backward_through_a_stride():
    def forced(phases, filters, *rest):
        usual = choice.choose_methods(phases, filters, *rest)
        return [Strassen(1, 1)] if filters.backward else usual

    with mock.patch.object(correlate, "choose_methods", forced):
        check(2, 9, 12, 64, 128, Window(1, 2, 2, 0))


@pytest.mark.parametrize("size, stride", [(3, 1), (3, 2), (5, 1), (5, 2), (1, 2)])
def test_depthwise(size, stride):
    check(3, 10, 17, 20, 20, Window(size, stride, stride, size // 2 * 2), groups=20, threads=3)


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
        phases = fast.forward_phases(Window(3, 1, 1, 2))
        return choice.choose_methods(phases, filters, (64, side, side), True)[0].name

    assert chosen(64, 32).startswith("winograd")
    assert chosen(1, 32) == chosen(64, 1) == "direct"


def test_strassen_is_chosen_only_to_train_wide_layers_of_whole_piles():
    def chosen(channels, filters, training=True):
        weights = Filters(np.zeros((1, 1, channels, filters), np.float32), None, filters, 1)
        phases = fast.forward_phases(Window(1, 1, 1, 0))
        method = choice.choose_methods(phases, weights, (32, 16, 16), training)[0]
        return method.name, method.splits

    assert chosen(2048, 512) == ("strassen", (4, 2))
    assert chosen(512, 2048) == ("strassen", (2, 4))
    assert chosen(64, 32) == chosen(2047, 512) == chosen(2048, 512, False) == ("direct", (1, 1))
