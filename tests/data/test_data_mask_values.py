"""A mask means the same however it was saved, and stays on its pixels through augmentation."""

import numpy as np
import pytest
from PIL import Image

from darkpy.config import parse_config
from darkpy.data.augment import stored_view
from darkpy.data.batches import Batches
from darkpy.data.discover import open_source
from darkpy.data.formats.mask_values import colour, decode_masks, find_legend, to_targets
from darkpy.data.formats.masks import draw_mask
from darkpy.data.listing import Listing
from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.images import View
from darkpy.data.splits.split import readable_images
from darkpy.errors import DarkpyError, silent
from darkpy.tasks.masks import IGNORED, Mask, Masks

THREE = np.zeros((48, 64), np.uint8)
THREE[5:25, 7:30], THREE[30:45, 35:60] = 1, 2
TWO = (THREE > 0).astype(np.uint8)
PHOTO = np.random.default_rng(0).integers(40, 200, (48, 64, 3), np.uint8)
BLACK_BLUE_RED = np.uint8([[0, 0, 0], [0, 0, 255], [255, 0, 0]])


def image(pixels):
    return pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)


def with_palette(numbers, colours):
    (result := image(numbers)).putpalette(np.uint8(colours).tobytes())
    return result


def tagged(orientation):
    (tags := Image.Exif())[0x112] = orientation
    return tags


@pytest.fixture
def read(tmp_path):
    def read(*masks, suffix="png", names=(), ignore=(), like=None, photo=PHOTO, turn=1):
        """Each of `masks` is pixels, or a file's bytes."""
        pairs = {f"{n}.png": f"{n}_mask.{suffix}" for n in range(len(masks))}
        for (picture, path), mask in zip(pairs.items(), masks):
            image(photo).save(tmp_path / picture, exif=tagged(turn))
            if isinstance(mask, bytes):
                (tmp_path / path).write_bytes(mask)
            else:
                image(mask).save(tmp_path / path)
        found = decode_masks(open_source(tmp_path), pairs)
        read.legend = find_legend(found, names, ignore, like)
        targets = to_targets(found, read.legend)
        return targets.classes, [mask.array() for mask in targets.labels]

    return read


@pytest.mark.parametrize(
    "pixels, suffix",
    [
        (TWO, "png"),
        (TWO * 255, "png"),
        (TWO * 255, "gif"),
        (TWO * 255, "jpg"),
        (TWO * 100, "png"),
        (TWO > 0, "png"),
        (TWO > 0, "tif"),
        (TWO.astype(np.uint16) * 65535, "png"),
        (TWO.astype(np.float32), "tif"),
        (np.dstack([TWO * 255] * 3), "png"),
        (np.dstack([TWO * 255] * 3), "jpg"),
        (np.dstack([TWO * 255] * 3 + [0 * TWO + 255]), "png"),
        (np.dstack([0 * TWO] * 3 + [TWO * 255]), "png"),
        (np.dstack([0 * TWO + 255, TWO * 255]), "png"),
        (BLACK_BLUE_RED[TWO], "png"),
        (with_palette(1 - TWO, [255] * 3 + [0] * 3), "png"),
        (image(TWO * 255).resize((32, 24)).resize((64, 48), Image.Resampling.BILINEAR), "png"),
    ],
)
def test_black_and_white_is_read_however_it_was_saved(read, pixels, suffix):
    classes, (mask,) = read(pixels, suffix=suffix)
    assert classes == ["background", "object"]
    is_resized = isinstance(pixels, Image.Image) and pixels.mode == "L"
    assert np.count_nonzero(mask != TWO) <= 30 * is_resized


@pytest.mark.parametrize(
    "pixels, classes",
    [
        (THREE, ["0", "1", "2"]),
        (THREE.astype(np.uint16), ["0", "1", "2"]),
        (np.dstack([THREE] * 3), ["0", "1", "2"]),
        (with_palette(THREE, BLACK_BLUE_RED[[0, 2, 1]]), ["0", "1", "2"]),
        (np.uint8([0, 128, 255])[THREE], ["background", "128", "255"]),
        (BLACK_BLUE_RED[THREE], ["background", "#0000ff", "#ff0000"]),
        (
            np.where(TWO[..., None], BLACK_BLUE_RED[THREE], PHOTO),
            ["background", "#0000ff", "#ff0000"],
        ),
    ],
)
def test_several_classes_are_read_however_they_were_saved(read, pixels, classes):
    found, (mask,) = read(pixels)
    assert found == classes and (mask == THREE).all()
    found, (mask,) = read(pixels, names=["soil", "crop", "weed"])
    assert found == ["soil", "crop", "weed"] and (mask == THREE).all()


def test_blurred_colours_add_no_classes(read):
    blurred = image(BLACK_BLUE_RED[THREE]).resize((128, 96)).resize((64, 48))
    classes, (mask,) = read(blurred)
    assert len(classes) == 3 and (mask == THREE).all()


def test_thin_lines_are_not_taken_for_a_blur(read):
    lines = np.zeros_like(TWO)
    lines[:, 10:60:10] = 1, 2, 3, 4, 5
    assert (read(lines * 50)[1][0] == lines).all()


@pytest.mark.parametrize("filter", ["BOX", "BILINEAR", "BICUBIC", "LANCZOS"])
@pytest.mark.parametrize("side, suffix", [(37, "png"), (128, "png"), (500, "png"), (500, "gif")])
def test_a_resized_disc_is_black_and_white(read, filter, side, suffix):
    disc = np.hypot(*np.indices((side, side)) - side / 2) < side / 3
    grey = image(disc * np.uint8(255)).resize((64, 48), Image.Resampling[filter])
    classes, (mask,) = read(grey, suffix=suffix)
    assert classes == ["background", "object"] and (mask == (np.array(grey) > 127)).all()


def test_written_masks_join_those_with_another_palette(read):
    mine = with_palette(THREE, BLACK_BLUE_RED)
    _, masks = read(mine, Mask.of(THREE).png(), names=["soil", "crop", "weed"])
    assert (np.array(masks) == THREE).all()


def test_palettes_that_differ_between_files_go_by_their_colours(read):
    other = with_palette(np.uint8([2, 0, 1])[THREE], BLACK_BLUE_RED[[1, 2, 0]])
    _, masks = read(with_palette(THREE, BLACK_BLUE_RED), other)
    assert (np.array(masks) == THREE).all()


def test_colours_can_be_named(read):
    names = {colour(0, 0, 0): "soil", colour(255, 0, 0): "weed", colour(0, 0, 255): "crop"}
    classes, (mask,) = read(BLACK_BLUE_RED[THREE], names=names)
    assert classes == ["soil", "weed", "crop"] and (mask == np.uint8([0, 2, 1])[THREE]).all()


def test_255_among_small_numbers_and_ignored_values_are_not_counted(read):
    void = np.uint8([0, 1, IGNORED])[THREE]
    for pixels, ignore in (void, ()), (THREE, [2]):
        classes, (mask,) = read(pixels, ignore=ignore)
        assert len(classes) == 2 and (mask == void).all()
    assert (np.array(read(TWO, TWO * 255)[1]) == TWO).all()


def test_a_trained_models_legend_holds_for_masks_with_fewer_values(read):
    classes, _ = read(THREE, np.uint8([0, 1, 255])[THREE])
    found, (mask,) = read(TWO * 255, like=read.legend)
    assert found == classes and (mask == TWO * IGNORED).all()


def test_a_value_with_no_class_is_named(read):
    with pytest.raises(DarkpyError, match=r"(?s)  7, as in the mask of 1\.png.*ignore=7"):
        read(THREE, TWO * 7, names=["soil", "crop", "weed"])


def test_numbered_objects_are_refused_unless_they_have_names(read):
    masks = [np.arange(64, dtype=np.uint8).clip(max=n)[None].repeat(48, 0) for n in (3, 9, 6)]
    with pytest.raises(DarkpyError, match=r"number objects.*1\.png has 9 values"):
        read(*masks)
    assert len(read(*masks, names=list("abcdefghij"))[0]) == 10


def test_masks_that_do_not_fit_are_named(read, caplog):
    assert len(read(TWO, TWO, TWO[:40], b"no picture")[1]) == 2
    assert "2_mask.png is 64x40, but its picture is 64x48" in caplog.text
    assert "3_mask.png cannot be read" in caplog.text
    with pytest.raises(DarkpyError, match="most masks cannot be used"):
        read(TWO[:40])


@pytest.mark.parametrize("turn, quarters", [(3, 2), (6, -1), (8, 1)])
def test_a_mask_is_turned_as_its_picture_is(read, turn, quarters):
    upright = np.rot90(THREE, quarters).copy()
    saved = [THREE, Mask.of(upright).png(), *[upright] * (quarters % 2)]
    for pixels in saved:
        assert np.array_equal(read(pixels, turn=turn)[1][0], upright)


def test_outlines_cover_the_pixels_whose_centres_they_hold():
    def square(low, high):
        return np.array([[low, low], [high, low], [high, high], [low, high]], float)

    expected = np.zeros((10, 12), np.uint8)
    expected[:8, :8], expected[2:4, 2:4], expected[7:, 7:] = 1, 0, 1
    expected[5:6, 5:6] = 2
    regions = [(1, [square(2, 4), square(-3, 8), square(7, 40)]), (2, [square(4.6, 6.4)])]
    assert (draw_mask((12, 10), [*regions, (2, [square(50, 60)])]).array() == expected).all()
    assert (draw_mask((12, 10), regions, 6).array() == np.rot90(expected, -1)).all()


def test_a_run_length_code_goes_down_the_columns():
    code = {"size": [2, 3], "counts": [1, 3, 2]}
    assert draw_mask((3, 2), [(1, code)]).array().tolist() == [[0, 1, 0], [1, 1, 0]]
    for fault in {"counts": [1, 3]}, {"counts": "~~~~" * 9}, {"counts": None}, {"size": [3, 2]}:
        with pytest.raises(ValueError, match="run-length"):
            draw_mask((3, 2), [(1, code | fault)])


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"flip": 1, "flip_vertical": 1, "shift": 9},
        {"min_ratio": 0.6, "max_ratio": 1.8, "aspect": 1.3, "flip": 1},
        {"angle": 60, "resize": "letterbox", "max_ratio": 1.5},
        {"mosaic": 1, "mix_chance": 1, "angle": 20, "shift": 5},
    ],
)
def test_a_mask_moves_with_its_pixels(keys, tmp_path):
    """Each class has a channel of its own, so a sample's colours tell its right mask."""
    rng, masks = np.random.default_rng(0), []
    for number in range(4):
        masks.append(rng.integers(0, 3, (3, 4), np.uint8).repeat(30 + 9 * number, 0).repeat(40, 1))
        image(255 * np.eye(3, dtype=np.uint8)[masks[-1]]).save(tmp_path / f"{number}.png")
    files = sorted(map(str, tmp_path.glob("*.png")))
    listing = Listing("masks", files, files, Masks.of(list("rgb"), map(Mask.of, masks)))
    keys = keys | {"width": 64, "height": 56, "channels": 3, "batch": 4}
    net = parse_config("[net]\n[softmax]", "net", keys).net
    pixels = Cache(View.of(net), 1, silent).load(listing, stored_view(net, listing))
    batches = Batches(readable_images("train", pixels, View.of(net)), net, seed=1)
    for iteration in range(1, 6):
        images, rows, labels = batches.get(iteration)
        is_pure = images[rows].max(axis=3) > 230
        assert is_pure.mean() > 0.2 and set(labels.ravel()) <= {0, 1, 2, IGNORED}
        assert (labels == images[rows].argmax(axis=3))[is_pure].mean() > 0.998
        assert (images[rows].max(axis=3)[labels == IGNORED] > 230).sum() < 0.002 * labels.size
