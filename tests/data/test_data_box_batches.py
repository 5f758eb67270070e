"""A detector's batches. Pictures are painted rectangles, so the pixels tell where boxes must be."""

from dataclasses import replace

import numpy as np
import pytest
from data_helpers import photo, save

from darkpy.boxes import CROWD, DIFFICULT, from_corners, to_corners
from darkpy.config import parse_config
from darkpy.data.augment import stored_view
from darkpy.data.batches import Batches
from darkpy.data.listing import Listing
from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.images import View
from darkpy.data.splits.split import Split
from darkpy.errors import DarkpyError
from darkpy.tasks.targets import Shapes

PICTURES = 12
STILL = {"flip": 0, "0.jitter": 0}
ZOOM = {"min_ratio": 0.6, "max_ratio": 1.6, "aspect": 1.3, "shift": 9, "flip_vertical": 1}
DARKNET = {"0.jitter": 0.3, "0.resize": 1.5}
EVERYTHING = ZOOM | DARKNET | {"mosaic": 1, "hue": 0.1, "exposure": 1.5, "blur": 3}


def detector(**keys):
    keys = {"width": 96, "height": 64, "channels": 3, "batch": 6, **keys}
    return parse_config("[net]\n[yolo]", overrides=keys).net


def batches_of(folder, pictures, labels, threads=1, part=slice(None), held=None, **keys):
    net, rows = detector(**keys), np.empty(len(labels), object)
    rows[:] = [np.array(each, np.float32).reshape(-1, 6) for each in labels]
    paths = [str(save(folder / f"{i}.png", picture)) for i, picture in enumerate(pictures)]
    listing = Listing(str(folder), paths, paths, Shapes(list("rgb"), rows))
    pixels = Cache(View.of(net), 1, lambda *_: None).load(listing, stored_view(net, listing))
    pixels = replace(pixels, held=pixels.held[:held])
    split = Split("train", View.of(net), pixels, np.arange(len(paths)), [])
    return Batches(split, net, 0, threads, part)


@pytest.fixture
def painted(tmp_path):
    """Black pictures of many shapes. Each has a red, a green and a blue box, classes 0 to 2."""
    rng, pictures, labels = np.random.default_rng(0), [], []
    for width, height in rng.integers(90, 200, (PICTURES, 2)):
        pictures.append(np.zeros((height, width, 3), np.uint8))
        labels.append([])
        for colour, third in enumerate(rng.permutation(3)):
            left = third * width // 3 + rng.integers(3, 6)
            top, right = rng.integers(0, height // 2), left + rng.integers(14, width // 3 - 7)
            bottom = top + rng.integers(14, height // 2)
            pictures[-1][top:bottom, left:right, colour] = 255
            box = from_corners(np.divide([left, top, right, bottom], [width, height] * 2))
            labels[-1].append([colour, *box, 0])
    return lambda **keys: batches_of(tmp_path, pictures, labels, **keys)


def drawn(batches, iteration):
    images, rows, labels = batches.get(iteration)
    return images[rows], labels


def boxes_in(labels):
    return labels[labels[:, 3] > 0]


def covered(rows, shape, margin):
    """(H, W, 3): for each class, the pixels whose centres are in its boxes, grown by `margin`."""
    height, width, _ = shape
    y, x = np.mgrid[:height, :width] + 0.5
    mask = np.zeros(shape, bool)
    for colour, box in zip(rows[:, 0].astype(int), to_corners(rows[:, 1:]) * ([width, height] * 2)):
        left, top, right, bottom = box + np.array([-1, -1, 1, 1]) * margin
        mask[..., colour] |= (left < x) & (x < right) & (top < y) & (y < bottom)
    return mask


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
@pytest.mark.parametrize(
    "keys",
    [STILL, {}, DARKNET, STILL | ZOOM, {"mosaic": 1, "mix_chance": 1}, ZOOM | {"mosaic": 1}],
)
def test_boxes_lie_on_their_pixels(painted, keys, resize):
    batches, count = painted(resize=resize, **keys), 0
    for iteration in range(1, 9):
        for image, labels in zip(*drawn(batches, iteration)):
            rows = boxes_in(labels)
            count += len(rows)
            assert not labels[len(rows) :].any()
            is_painted = image.astype(int) * 2 - image.sum(axis=2, keepdims=True) > 127
            assert is_painted[covered(rows, image.shape, -0.6)].all()
            # A box that is cut to under a pixel is dropped, so a line of its paint may be left.
            stray = is_painted & ~covered(rows, image.shape, 0.6)
            assert not (stray[1:, 1:] & stray[:-1, :-1] & stray[1:, :-1]).any()
    assert count > 80


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_a_flip_alone_gives_the_very_pixels_that_prediction_sees(tmp_path, resize):
    pictures = [photo(seed, (150, 70 + 40 * seed)) for seed in range(3)]
    keys = {"0.jitter": 0, "resize": resize, "flip": 0, "mosaic": 1, "mix_chance": 0}
    batches = batches_of(tmp_path, pictures, [[]] * 3, **keys)
    seen = {image.tobytes() for image in batches.split.images(slice(None))}
    assert {image.tobytes() for image in drawn(batches, 1)[0]} == seen


def test_colours_change_as_for_classifiers(tmp_path):
    pictures, keys = [np.full((64, 96, 3), (100, 50, 50), np.uint8)], {"exposure": 2, "batch": 200}
    images, _ = drawn(batches_of(tmp_path, pictures, [[]], **keys), 1)
    assert (images == images[:, :1, :1]).all()  # what lies outside has the picture's mean colour
    red, green, _ = images[:, 0, 0].T.astype(int)
    assert 50 <= red.min() < 55 and 190 < red.max() <= 200 and abs(red - 2 * green).max() <= 1


def test_grey_pictures_of_16_bits(tmp_path):
    picture = np.zeros((64, 96), np.uint16)
    picture[16:48, 24:72] = 60_000
    batches = batches_of(tmp_path, [picture], [[0, 0.5, 0.5, 0.5, 0.5, 0]], channels=1)
    for image, labels in zip(*drawn(batches, 1)):
        assert (image[covered(boxes_in(labels), image.shape, -1)] == 60_000).all()


def test_jitter_and_resize_move_the_edges_as_far_as_darknets(tmp_path):
    def sides(**keys):
        """Of the window, as multiples of the picture's."""
        batches = batches_of(tmp_path, [photo(0)], [[0, 0.5, 0.5, 0.1, 0.1, 0]], batch=2000, **keys)
        return 0.1 / drawn(batches, 1)[1][:, 0, 3:]

    for keys, (low, high) in [
        ({}, (0.6, 1.4)),
        ({"0.jitter": 0, "0.resize": 1.5}, (1 / 1.5, 1.5)),
        ({"0.jitter": 0, "0.resize": 0.5}, (1, 2)),
    ]:
        windows = sides(**keys)
        assert low <= windows.min() and windows.max() <= high
        moments = (low + high) / 2, (high - low) / 24**0.5  # of the sum of two uniform draws
        assert (windows.mean(), windows.std()) == pytest.approx(moments, abs=0.01)
        assert np.allclose(*windows.T, atol=1e-4) == ("0.resize" in keys)


def test_a_batch_depends_on_seed_and_iteration_alone(painted):
    first = painted(**EVERYTHING)
    images, labels = [drawn(first, iteration) for iteration in range(1, 8)][-1]
    assert not np.array_equal(images, drawn(first, 5)[0])
    for part, keys in [
        (slice(None), {"threads": 3}),
        (slice(2, 5), {}),
        (slice(1, 6), {"held": 4}),
    ]:
        again = drawn(painted(part=part, **keys, **EVERYTHING), 7)
        assert np.array_equal(again[0], images[part]) and np.array_equal(again[1], labels[part])


def test_pictures_that_the_cache_lacks_need_no_augmentation(painted):
    for whole, decoded in zip(drawn(painted(**STILL), 2), drawn(painted(held=3, **STILL), 2)):
        assert np.array_equal(whole, decoded)


def test_mosaics_have_their_chance_and_then_stop(tmp_path):
    keys = STILL | {"mosaic": 1, "mix_chance": 0.8, "mix_until": 0.75, "epochs": 4, "batch": 200}
    batches = batches_of(tmp_path, [photo(0)], [[0, 0.5, 0.5, 1, 1, 0]], **keys)
    counts = [(drawn(batches, iteration)[1][..., 3] > 0).sum(axis=1) for iteration in (3, 4)]
    assert set(counts[0]) == {1, 4} and 0.7 < np.mean(counts[0] == 4) < 0.9
    assert set(counts[1]) == {1}


@pytest.mark.parametrize("least", [0, 0.25])
def test_a_box_that_is_mostly_cut_off_is_dropped(tmp_path, least):
    keys = STILL | {"shift": 40, "min_visible": least, "batch": 500}
    _, labels = drawn(batches_of(tmp_path, [photo(0)], [[0, 0.2, 0.5, 0.2, 0.2, 0]], **keys), 1)
    visible = boxes_in(labels[:, 0])[:, 3:].prod(axis=1) / 0.2**2
    assert least <= visible.min() < least + 0.08


def test_crowds_are_left_out_and_difficult_boxes_are_not(tmp_path):
    rows = [[0, 0.5, 0.5, 0.4, 0.4, CROWD], [2, 0.25, 0.5, 0.25, 0.5, DIFFICULT]]
    _, labels = drawn(batches_of(tmp_path, [photo(0)], [rows], **STILL), 1)
    assert labels.shape == (6, 200, 5) and labels.dtype == np.float32
    assert boxes_in(labels[0]).tolist() == [rows[1][:5]]


@pytest.mark.parametrize("keys", [{"0.max": 2}, {"0.max": 3, "mosaic": 1}])
def test_too_many_boxes_give_one_warning(painted, caplog, keys):
    batches = painted(**keys)
    for iteration in range(1, 9):
        assert drawn(batches, iteration)[1].shape == (6, keys["0.max"], 5)
    (message,) = caplog.messages
    assert "raise `max`" in message


@pytest.mark.parametrize(
    "line", ["resize=crop", "test_flip=1", "cutout=4", "cutmix=1", "mixup=1", "mixup=4"]
)
def test_keys_that_cannot_move_boxes_are_refused(line):
    with pytest.raises(DarkpyError, match=f"`{line}` .* a detector cannot"):
        detector(**dict([line.split("=")]))


def test_darknets_keys(caplog):
    net = detector(letter_box=1, angle=0, mixup=3)
    assert net.input.resize == "letterbox" and net.augmentation.flip and net.augmentation.mosaic
    assert detector(letter_box=1, resize="letterbox") and not caplog.messages
    assert detector(letter_box=1, resize="stretch").input.resize == "stretch"
    assert detector(angle=7).augmentation.angle == 0 and "`angle` has no effect" in caplog.text
    text = "[net] width=8 height=8 channels=3 [yolo] max=5 random=1 [yolo] jitter=.3"
    head = parse_config(text.replace(" ", "\n")).net.framing
    assert (head.jitter, head.resize, head.random, head.max_boxes) == (0.3, 1, 0, 200)
