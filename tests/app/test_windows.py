"""Large pictures: `tile`, and other input keys for a loaded model."""

import logging
import shutil
import tracemalloc

import numpy as np
import pytest
import segmenters
from detectors import BLOCK, CFG, HEAD, NAMES, scene
from PIL import Image

import darkpy
from darkpy import DarkpyError, boxes
from darkpy.config import load_config, parse_config
from darkpy.data.listing import Listing
from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.images import View, preprocess
from darkpy.data.splits.split import decode_split, in_windows, list_windows
from darkpy.tasks.detect import Detect
from darkpy.tasks.detect.sizing import on_small_boxes
from darkpy.tasks.masks import Mask, Masks
from darkpy.tasks.sizing import Budget, sized, with_tile
from darkpy.tasks.targets import Shapes
from darkpy.tasks.windows import cores_of, place_of, windows_of

SIZE = 240, 160
# The widest window must still show a small rectangle, and twenty pictures must teach exact edges.
KEYS = {"tile": 64, "width": 48, "height": 48, "epochs": 120, "min_visible": 0.25}
KEYS |= {"shift": 6, "flip": 1, "flip_vertical": 1}


def rows_of(rectangles, size):
    rectangles = np.reshape(rectangles, (-1, 5))
    found = boxes.from_corners(rectangles[:, 1:] / (size + size))
    return np.c_[rectangles[:, 0], found, np.zeros(len(found))].astype(np.float32)


def listing_of(pictures, rectangles, size):
    labels = np.fromiter((rows_of(each, size) for each in rectangles), object)
    return Listing("scenes", pictures, list(map(str, range(len(labels)))), Shapes(NAMES, labels))


@pytest.fixture(scope="module")
def large_scenes(tmp_path_factory):
    """Each picture has a large rectangle, and two small ones."""
    root, rng = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    for split, count in ("train", 25), ("test", 4):
        (root / split).mkdir()
        for number in range(count):
            rectangles = []
            for left, top, room in [(0, 0, 160), (160, 0, 80), (160, 80, 80)]:
                sides = rng.integers(12, 24, 2) if room == 80 else rng.integers(40, 110, 2)
                corner = (left, top) + rng.integers(room - sides)
                rectangles.append((rng.integers(2), *corner, *(corner + sides)))
            path = root / split / f"{rng.integers(1 << 60):x}.png"
            Image.fromarray(scene(*rectangles, size=SIZE, seed=number)).save(path)
            np.savetxt(path.with_suffix(".txt"), rows_of(rectangles, SIZE)[:, :5], "%g")
    (root / "data.yaml").write_text(f"train: train\ntest: test\nnames: {NAMES}\n")
    (root.parent / "windows.cfg").write_text(CFG.replace(HEAD, 2 * BLOCK.format(16, 1) + HEAD))
    return root


def train(data, out, **options):
    cfg = data.parent / "windows.cfg"
    return darkpy.train(cfg, data, out=out, overrides=KEYS, threads=1, quiet=True, **options)


@pytest.fixture(scope="module")
def run(large_scenes, tmp_path_factory):
    return train(large_scenes, tmp_path_factory.mktemp("windows") / "run")


def test_the_cores_cover_each_pixel_once_and_lie_in_their_windows():
    for width, height, tile in np.random.default_rng(0).integers((1, 1, 32), 400, (100, 3)):
        windows, cores = windows_of((width, height), tile, False), cores_of((width, height), tile)
        assert (windows[:, :2] <= cores[:, :2]).all() and (cores[:, 2:] <= windows[:, 2:]).all()
        times = np.zeros((height, width), int)
        for left, top, right, bottom in cores:
            times[top:bottom, left:right] += 1
        assert (times == 1).all()


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_an_object_of_any_size_in_any_place_is_found_once(resize):
    """The net here is faultless, and is surest of the parts that a window has cut off."""
    config = parse_config(CFG, overrides={"tile": 200, "resize": resize}).with_classes(2)
    task, rng = Detect(config, 2), np.random.default_rng(0)
    for _ in range(300):
        size = tuple(rng.integers(100, 2000, 2).tolist())
        sides = np.minimum(np.exp(rng.uniform(2, 7.5)) * rng.uniform(0.5, 1, 2), size)
        corner = rng.uniform(0, size - sides)
        whole, outputs = rows_of([1, *corner, *(corner + sides)], size)[0, 1:5], []
        for window in windows_of(size, 200, True):
            box = boxes.to_original(whole, place_of(window, size))
            cut = boxes.from_corners(boxes.to_corners(box).clip(0, 1))
            score = (1 - 0.2 * boxes.area(cut) / boxes.area(box)) * (boxes.area(cut) > 0)
            place = boxes.place_in_input((window[2:] - window[:2]).tolist(), config.net.input)
            outputs.append((window, np.r_[boxes.to_input(cut, place), score, 0, 1]))
        (result,) = task.decoder(1, 0.5)(task.joined(outputs, size)[None], np.array([size]))
        (found,) = result.detections
        assert found.box == pytest.approx([*corner, *(corner + sides)], abs=0.01)


def test_windows_favour_the_objects_and_still_show_background():
    net = parse_config(CFG, overrides=KEYS).net
    pictures = listing_of(["a"] * 20, [[(0, 500, 300, 506, 306)]] * 20, (1000, 600))
    windows = list_windows(pictures, np.tile((1000, 600), (20, 1)), net)
    assert len(windows) < 100 and len(windows.targets.backgrounds()) == len(windows) / 5


def test_a_window_is_decoded_as_a_crop_of_the_upright_picture_and_its_boxes_follow(tmp_path):
    net, rectangle = parse_config(CFG, overrides=KEYS).net, (1, 100, 40, 130, 70)
    pixels, tags = scene(rectangle, size=SIZE), Image.Exif()
    tags[274] = 6
    Image.fromarray(np.rot90(pixels)).save(path := tmp_path / "turned.png", exif=tags)
    split = decode_split("train", listing_of([str(path)], [[rectangle]], SIZE), View.of(net))
    windows = in_windows(split, net, Cache(split.view, 2, lambda *_: None))
    for index, (part, rows) in enumerate(zip(windows.pixels.listing.images, windows.labels)):
        crop = pixels[part.top : part.bottom, part.left : part.right]
        assert (windows.images([index])[0] == preprocess(crop, split.view)).all()
        if len(rows):
            ys, xs = np.nonzero(crop[..., 1] > 100)
            corners = boxes.to_corners(rows[0, 1:5]) * np.tile(crop.shape[1::-1], 2)
            assert corners == pytest.approx([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], 1e-4)
    assert windows.targets.counts()[1] > 1


@pytest.mark.parametrize(
    "size, object_width, keys, tile",
    [
        ((4000, 3000), 15, {}, 448),
        ((4000, 3000), 48, {}, 896),
        ((4000, 3000), 15, {"width": 640, "height": 640}, 640),
        ((4000, 3000), 15, {"tile": 0}, 0),
        ((4000, 3000), 100, {}, 0),  # These objects are large enough as they are.
        ((640, 512), 8, {}, 0),  # Windows would show no more.
        ((640, 512), 8, {"width": 256, "height": 256}, 0),
    ],
)
def test_auto_takes_windows_where_whole_pictures_lose_the_objects(size, object_width, keys, tile):
    detail = object_width / np.sqrt(np.prod(size))
    assert with_tile(load_config("detect", keys), np.array([size]), detail).net.input.tile == tile


def test_windows_take_as_long_as_pictures_with_the_same_content():
    def pixels_shown(tile, count, side):
        config = load_config("detect", {"tile": tile})
        net = sized(config, count, np.array([[side, side]]), 24 / side, Budget()).net
        return net.schedule.epochs * count * net.input.width * net.input.height

    windows = 16 * len(windows_of((2240, 2240), 448, False))
    assert 0.8 < pixels_shown(448, windows, 2240) / pixels_shown(0, 16 * 25, 448) < 1.3


def test_the_advice_on_small_boxes_names_the_key_and_heeds_it():
    labels, sizes = [rows_of((0, 0, 0, 20, 20), (4000, 3000))], np.array([[4000, 3000]])
    (advice,) = on_small_boxes(labels, sizes, load_config("detect").net.input)
    assert "or windows, with tile=896." in advice
    assert not list(on_small_boxes(labels, sizes, load_config("detect", {"tile": 896}).net.input))


def test_a_run_on_windows_is_scored_and_answers_on_whole_pictures(run):
    assert (run.record.train_images, run.record.validation_images) == (20, 5)
    result = darkpy.test(run, threads=1, quiet=True)
    assert result.images == 4 and result.map50 > 0.85
    on_a_seam, larger_than_a_window = (0, 180, 44, 200, 66), (1, 30, 40, 120, 120)
    picture = scene(on_a_seam, larger_than_a_window, size=SIZE)
    (answer,) = darkpy.load(run, threads=1).predict(picture)
    for name, rectangle in zip(NAMES, (on_a_seam, larger_than_a_window)):
        found = np.array([x.box for x in answer.detections if x.label == name])
        overlaps = boxes.iou(boxes.from_corners(found), boxes.from_corners(np.array(rectangle[1:])))
        assert overlaps[0] > 0.5 and (overlaps[1:] < 0.5).all()


def test_resuming_gives_the_same_bytes(run, large_scenes, tmp_path):
    def stop(epoch):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        train(large_scenes, tmp_path / "run", on_epoch=stop)
    with pytest.raises(DarkpyError, match="`tile` cannot change"):
        darkpy.resume(tmp_path / "run", overrides={"tile": 96})
    resumed = darkpy.resume(tmp_path / "run", quiet=True)
    assert resumed.best_weights.read_bytes() == run.best_weights.read_bytes()


def test_the_tile_goes_with_the_weights_and_the_exports(run, large_scenes, tmp_path, caplog):
    onnx = pytest.importorskip("onnx")
    caplog.set_level(logging.INFO)
    for file in run.path.glob("best.weights*"):
        shutil.copy(file, tmp_path)
    net = darkpy.load(large_scenes.parent / "windows.cfg", tmp_path / "best.weights")
    assert net.config.net.input.tile == 64
    (file,) = darkpy.export(net, tmp_path / "model.onnx")
    assert {x.key: x.value for x in onnx.load(file).metadata_props}["tile"] == "64"
    darkpy.export(net, tmp_path / "theirs.weights")
    assert "tile=64" in (tmp_path / "theirs.cfg").read_text() and "ignore `tile`" in caplog.text


def test_memory_does_not_grow_with_the_number_of_pictures(run, tmp_path):
    Image.fromarray(scene(size=(600, 600))).save(path := tmp_path / "large.jpg")
    net, peaks = darkpy.load(run, threads=2, overrides={"tile": 300}), []
    for count in (2, 4, 24):
        tracemalloc.start()
        assert sum(1 for _ in net.stream([path] * count)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 3 * 600 * 600 * 3


def test_any_detector_can_be_given_a_tile_or_another_size(detector, cli):
    rectangle = (0, 400, 300, 432, 328)
    Image.fromarray(scene(rectangle, size=(640, 480))).save("large.png")
    for keys in (["--set=tile=80"], ["--set=width=224", "--set=height=224"]):
        (answer,) = cli.json("predict", "large.png", *keys)
        pair = np.array([answer["detections"][0]["box"], rectangle[1:]], float)
        assert boxes.iou(*boxes.from_corners(pair)) > 0.5
    assert not cli.json("predict", "large.png")[0]["detections"]


@pytest.mark.parametrize(
    "overrides, message",
    [
        ({"tile": 64}, "windows are for boxes and masks"),
        ({"tile": 3}, "at least 32"),
        ({"width": 64}, r"\[connected\], has weights for an input of 28x28 only"),
        ({"width": "auto"}, "needs training data"),
        ({"channels": 3}, "`channels` cannot be set on a loaded model"),
        ("tile=64", "a dict"),
    ],
)
def test_what_a_model_cannot_take_is_refused(overrides, message):
    with pytest.raises(DarkpyError, match=message):
        darkpy.load("lenet", overrides=overrides)


def test_masks_are_learnt_and_joined_in_windows(masked, tmp_path):
    (cfg := tmp_path / "unet.cfg").write_text(segmenters.CFG)
    keys = {"tile": 48, "width": 32, "epochs": 3}
    run = darkpy.train(cfg, masked, out=tmp_path / "run", overrides=keys, threads=1, quiet=True)
    result = darkpy.test(run, threads=1, quiet=True)
    assert result.images == 6 and result.miou > 0.85
    picture = scene((0, 20, 30, 150, 120), (1, 190, 40, 205, 55), size=SIZE)
    (answer,) = darkpy.load(run, threads=1).predict(picture)
    truth = (picture[..., :2] > 100) @ np.array([1, 2])
    assert (answer.mask == truth).mean() > 0.98 and answer.areas["green"] > 150


def test_windows_on_masks_favour_what_is_not_the_ground():
    pixels, net = (
        np.ones((600, 1000), np.uint8),
        parse_config(segmenters.CFG, overrides={"tile": 64}).net,
    )
    pixels[300:302, 500:502] = 0
    pictures = Listing("cracks", ["a"] * 4, list("abcd"), Masks.of(NAMES, [Mask.of(pixels)] * 4))
    windows = list_windows(pictures, np.tile((1000, 600), (4, 1)), net)
    assert len(windows.targets.backgrounds()) == len(windows) / 5
    for part, mask in zip(windows.images, windows.labels):
        assert (mask.array() == pixels[part.top : part.bottom, part.left : part.right]).all()
