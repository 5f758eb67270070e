"""Batches and augmentation, against plain numpy and the standard library."""

import colorsys
from dataclasses import replace

import numpy as np
import pytest
from data_helpers import dataset_of, everything, fill, net, noise, photo, save

from darkpy.data.augment import Augmenter, describe_augmentation
from darkpy.data.augment.tiles import draw_tiles
from darkpy.data.batches import Batches
from darkpy.data.pictures.images import View

EVERYTHING = {"min_crop": 7, "max_crop": 12, "aspect": 0.75, "angle": 20, "flip": 1, "shift": 2}
EVERYTHING |= {"hue": 0.1, "saturation": 1.5, "exposure": 0.75, "blur": 3, "cutout": 3}
EVERYTHING |= {"mixup": 1, "cutmix": 1, "mosaic": 1}
KINDS = pytest.mark.parametrize(("channels", "dtype"), [(3, np.uint8), (1, np.uint16)])


def batches_of(images, threads=1, seed=0, **keys):
    """Each image is a class of its own, so that labels tell which was drawn."""
    options = net(validation=0, task="classify", **keys)
    data = dataset_of((images, np.arange(len(images))), options)
    return Batches(data.train, options, seed, threads)


def drawn(batches, iteration):
    images, rows, labels = batches.get(iteration)
    return images[rows], labels.copy()


def augmented(channels=3, dtype=np.uint8, **keys):
    """32 images of 11x7, their tiles, and what the kernels make of it."""
    options, rng = (
        net(width=11, height=7, channels=channels, batch=32, **keys),
        np.random.default_rng(0),
    )
    images = rng.integers(0, np.iinfo(dtype).max + 1, (32, 7, 11, channels), dtype)
    view, sizes = View.of(options), np.tile(np.int32([11, 7]), (32, 1, 1))
    tiles = draw_tiles(options, view, view, sizes, np.zeros(32, bool), rng)
    tiles["row"][:, 0] = np.arange(32)
    result = Augmenter(options, view, view, images, np.full(channels, 0.2), True, 3).run(tiles)
    return images.astype(float), tiles[:, 0], result.astype(float)


def test_each_epoch_is_a_new_shuffle_and_its_last_batch_wraps_round():
    images = noise(0, (10, 8, 8, 3))
    batches = batches_of(images)
    assert batches.per_epoch == 3 and describe_augmentation(batches.net) == []
    orders = np.array([drawn(batches, i)[1] for i in range(1, 7)]).reshape(2, 12)
    for order in orders:
        assert sorted(order[:10]) == list(range(10)) and np.array_equal(order[10:], order[:2])
    assert not np.array_equal(*orders)
    x, labels = drawn(batches, 5)
    assert np.array_equal(x, images[labels])


def test_fewer_images_than_a_batch():
    assert np.bincount(drawn(batches_of(noise(0, (2, 8, 8, 3)), batch=8), 1)[1]).tolist() == [4, 4]


def test_a_batch_depends_on_the_seed_and_iteration_alone(monkeypatch):
    monkeypatch.setattr("darkpy.data.batches.DRAWN_AT_ONCE", 8)
    images = noise(0, (18, 12, 12, 3))
    straight, jumping = (
        batches_of(images, **EVERYTHING),
        batches_of(images, threads=3, **EVERYTHING),
    )
    expected = {i: drawn(straight, i) for i in range(1, 13)}
    for i in (12, 3, 7, 3, 1):
        assert all(map(np.array_equal, drawn(jumping, i), expected[i]))
    assert not np.array_equal(drawn(batches_of(images, seed=1, **EVERYTHING), 1)[0], expected[1][0])
    assert len(describe_augmentation(straight.net)) == 13


@KINDS
@pytest.mark.parametrize("most", [2, 50])
def test_shift_and_mirror(channels, dtype, most):
    images, tiles, result = augmented(channels, dtype, shift=most, flip=1)
    mirrored = tiles["place"][:, 2] < 0
    for image, (dx, dy), mirror, out in zip(images, tiles["shift"], mirrored, result, strict=True):
        padded = np.pad(image[:, ::-1] if mirror else image, ((50, 50), (50, 50), (0, 0)), "edge")
        assert np.array_equal(out, padded[50 - dy :, 50 - dx :][:7, :11])
    assert set(mirrored) == {False, True}
    assert most == 50 or set(tiles["shift"][:, 0]) == {-2, -1, 0, 1, 2}


@KINDS
@pytest.mark.parametrize("angle", [0, 40])
def test_warping_is_bilinear_and_black_outside(channels, dtype, angle):
    keys = {"min_crop": 8, "max_crop": 20, "aspect": 1.3, "shift": 2, "flip": 1}
    images, tiles, result = augmented(channels, dtype, angle=angle, **keys)
    for image, warp, (dx, dy), out in zip(
        images, tiles["warp"], tiles["shift"], result, strict=True
    ):
        y, x = np.mgrid[:7, :11]
        y, x = y.clip(dy, dy + 6), x.clip(dx, dx + 10)  # The edge fills a shift's gap.
        u, v = np.tensordot(warp, [x, y, np.ones_like(x)], 1)
        across = (1 - abs(u.clip(0, 10)[..., None] - np.arange(11))).clip(0)
        down = (1 - abs(v.clip(0, 6)[..., None] - np.arange(7))).clip(0)
        expected = np.einsum("yxj,yxi,jic->yxc", down, across, image)
        expected[(abs(u - 5) > 5.5) | (abs(v - 3) > 3.5)] = 0
        # Each of the two positions is rounded to a 256th of a pixel.
        assert abs(out - expected).max() <= np.iinfo(dtype).max / 256 + 0.5


def test_darknets_crop_range_is_the_short_side_after_scaling():
    options = net(width=20, height=20, resize="crop", min_crop=30, max_crop=40, batch=500)
    sizes, stored = np.tile((200, 100), (500, 1, 1)), View(200, 100, 3)
    rng = np.random.default_rng(0)
    warps = draw_tiles(options, View.of(options), stored, sizes, None, rng)["warp"][:, 0]
    assert set(np.round(100 / warps[:, 1, 1], 3)) == set(range(30, 41))
    assert np.allclose(warps[:, 0, 0], warps[:, 1, 1])
    corners = warps @ np.array([[-0.5, 19.5], [-0.5, 19.5], [1, 1]]) + 0.5  # (n, xy, 2)
    assert corners.min() > -1e-3 and (corners.max(axis=(0, 2)) < [200.001, 100.001]).all()
    assert corners[:, 0].min() < 2 and corners[:, 0].max() > 198  # the sides are reached


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_a_zoom_of_one_shows_what_predict_sees(tmp_path, resize):
    for seed in range(4):
        save(tmp_path / str(seed) / "x.png", photo(seed))
    options = net(width=24, height=12, min_crop=24, max_crop=24, resize=resize, validation=0)
    train = dataset_of(tmp_path, options).train
    images, labels = drawn(Batches(train, options, seed=0), 1)
    assert np.array_equal(images, everything(train)[labels])


def test_colour_changes_in_hsv():
    images, tiles, result = augmented(hue=0.5, saturation=1.5, exposure=1.5)
    for image, (hue, saturation, exposure), out in zip(
        images, tiles["colour"], result, strict=True
    ):
        hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3)]
        rgb = [colorsys.hsv_to_rgb((h + hue) % 1, s * saturation, v * exposure) for h, s, v in hsv]
        assert abs(out.reshape(-1, 3) - np.clip(rgb, 0, 255)).max() < 0.51
    factors = tiles["colour"][:, 1:]
    assert 1 / 1.5 <= factors.min() < 0.8 and 1.3 < factors.max() <= 1.5


def test_exposure_in_grey():
    images, tiles, result = augmented(1, np.uint16, exposure=2)
    expected = (images * tiles["colour"][:, 2, None, None, None]).clip(0, 65535)
    assert abs(result - expected).max() < 0.51


def test_blur_takes_some_samples():
    images, tiles, result = augmented(blur=5)
    taps = np.exp(-(np.arange(-2, 3) ** 2) / (2 * 1.1**2))
    padded = np.pad(images, ((0, 0), (2, 2), (2, 2), (0, 0)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (1, 2))
    blurred, chosen = windows @ taps @ taps / taps.sum() ** 2, tiles["blur"] == 1
    assert 0 < chosen.sum() < 16 and np.array_equal(result[~chosen], images[~chosen])
    assert abs(result - blurred)[chosen].max() < 0.51


def test_cutout():
    images, tiles, result = augmented(cutout=4)
    for image, (left, top, right, bottom) in zip(images, tiles["cutout"], strict=True):
        assert 2 <= right - left <= 4 and 2 <= bottom - top <= 4
        image[top:bottom, left:right] = 51
    assert np.array_equal(result, images)


@pytest.mark.parametrize(("mix", "parts"), [("mixup", 2), ("cutmix", 2), ("mosaic", 4)])
def test_mixed_targets_are_each_images_share_of_the_sample(mix, parts):
    shades = np.arange(32) * 8
    images = np.broadcast_to(shades[:, None, None, None], (32, 8, 8, 3)).astype(np.uint8)
    x, targets = drawn(batches_of(images, threads=2, batch=32, **{mix: 1}), 1)
    assert np.allclose(targets.sum(axis=1), 1) and np.allclose(x.mean((1, 2, 3)), targets @ shades)
    counts = (targets > 0).sum(axis=1)
    assert counts.max() == parts and 8 < (counts == 1).sum() < 24


def test_half_of_the_samples_are_upside_down():
    images, tiles, result = augmented(flip_vertical=1)
    turned = tiles["place"][:, 3] < 0
    assert 8 < turned.sum() < 24
    assert np.array_equal(result, np.where(turned[:, None, None, None], images[:, ::-1], images))


def test_mixing_has_its_chance_and_then_stops():
    batches = batches_of(noise(0, (8, 8, 8, 3)), cutmix=1, mix_chance=1, mix_until=0.5, epochs=2)
    assert [(drawn(batches, i)[1].max(axis=1) < 1).sum() for i in range(1, 5)] == [4, 4, 0, 0]


def test_a_turn_keeps_the_pictures_proportions_and_its_centre():
    """The picture is 200x100, and is stored squeezed into a square."""
    options = net(width=20, height=20, resize="crop", angle=30, batch=500)
    sizes, rng = np.tile((200, 100), (500, 1, 1)), np.random.default_rng(0)
    tiles = draw_tiles(options, View.of(options), View(50, 50, 3), sizes, None, rng)[:, 0]
    turns = np.diag([4, 2]) @ tiles["warp"][:, :, :2] / 5  # Its short side is scaled to a fifth.
    assert np.allclose(turns @ turns.transpose(0, 2, 1), np.eye(2), atol=1e-5)
    angles = np.degrees(np.arcsin(turns[:, 1, 0]))
    assert -30 <= angles.min() < -29 and 29 < angles.max() <= 30
    centres = (tiles["place"][:, :2] + tiles["place"][:, 2:] / 2) * 20 - 0.5
    stored = np.einsum("nij,nj->ni", tiles["warp"], np.c_[centres, np.ones(500)])
    assert np.allclose(stored, 24.5, atol=1e-3)


def test_a_share_of_a_mixed_batch_is_the_same_when_pictures_must_be_decoded(tmp_path):
    options = net(validation=0, batch=6, mix_chance=1, **EVERYTHING)
    train = dataset_of(fill(tmp_path, {"a": 5, "b": 5}), options).train
    images, labels = drawn(Batches(train, options, seed=0), 3)
    train = replace(train, pixels=replace(train.pixels, held=train.pixels.held[:2]))
    share = drawn(Batches(train, options, seed=0, part=slice(2, 5)), 3)
    assert np.array_equal(share[0], images[2:5]) and np.array_equal(share[1], labels[2:5])


@pytest.mark.parametrize("repeats_edges", [True, False])
def test_the_three_warping_kernels_agree(repeats_edges):
    keys = {"width": 11, "height": 7, "batch": 200, "shift": 12, "flip": 1, "flip_vertical": 1}
    keys |= {"mosaic": 1, "cutmix": 1}
    view, rng = View.of(net(**keys)), np.random.default_rng(0)
    sizes, images = np.tile((11, 7), (200, 4, 1)), noise(0, (5, 7, 11, 3))
    tiles = draw_tiles(net(**keys), view, view, sizes, rng.random(200) < 0.5, rng)
    tiles["row"], tiles["fill"] = rng.integers(0, 5, (200, 4)), (1, 2, 3)
    moved, scaled, turned = (
        Augmenter(net(**keys, **more), view, view, images, np.zeros(3), repeats_edges, 1).run(tiles)
        for more in ({}, {"aspect": 2}, {"angle": 1})
    )
    assert np.array_equal(moved, scaled) and np.array_equal(moved, turned)


def test_one_pixel_is_in_the_singular():
    assert describe_augmentation(net(shift=1, cutout=2)) == [
        "shift up to 1 pixel",
        "cutout of 2 pixels",
    ]
