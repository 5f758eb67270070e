"""Detectors from labelled pictures to drawn boxes."""

import csv
import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from detectors import CFG, NAMES, scene, write_scenes
from PIL import Image
from test_mpi import train, with_mpi

import darkpy
from darkpy import DarkpyError, boxes
from darkpy.config import parse_config
from darkpy.data.pictures.images import View, preprocess
from darkpy.tasks.detect import Detect
from darkpy.tasks.detect.detections import DARKNET, Rule
from darkpy.tasks.drawing import draw_marks
from darkpy.tasks.evaluation import Mark

RED, GREEN = (0, 8, 10, 40, 40), (1, 56, 24, 88, 56)
ONE_EPOCH = {"overrides": {"epochs": 1}, "threads": 1}


def overlap(box, rectangle):
    return boxes.iou(*boxes.from_corners(np.array([box, rectangle[1:]], float)))


@pytest.fixture
def photo(project):
    Image.fromarray(scene(RED, GREEN)).save("photo.png")
    return "photo.png"


@pytest.fixture
def darknets(detector):
    """The detector as Darknet's users pass one on: a cfg, bare weights and names."""
    Path("shared").mkdir()
    Path("shared/theirs.cfg").write_text(detector.config().with_net(data=None, task=None).render())
    shutil.copy(detector.best_weights, "shared/theirs.weights")
    Path("shared/theirs.names").write_bytes(b"\xef\xbb\xbfred\r\ngreen\r\n\r\n")
    return "shared/theirs.cfg", "shared/theirs.weights"


def test_a_run_learns_and_keeps_its_anchors_and_threshold(detector, cli):
    head = detector.config().layers[-1].values()
    small, large = np.array(head["anchors"].split(","), int).reshape(2, 2)
    assert head["classes"] == "2" and 60 < small.prod() < large.prod() < 300
    result = cli.json("test", detector.path)
    assert result["split"] == "test" and 0.9 < result["map50"] <= 1
    assert 0.3 < result["map"] < result["map50"]
    assert [c["name"] for c in result["classes"] if c["ap50"] > 0.8] == NAMES
    assert result["threshold"] == detector.record.calibration["threshold"]
    assert cli.json("runs")[0]["test_map50"] == result["map50"]
    validated = darkpy.test(detector, split="validation", threads=1, quiet=True)
    assert validated.map50 == detector.record.best.validation_map50
    printed = cli("test").stdout
    assert all(x in printed for x in ("resize=stretch", "NMS (default) at 0.45", "101 recall"))


def test_the_report_and_the_notebook_show_boxes(detector):
    page, results = (detector.path / "report.html").read_text(), detector.read_results()
    threshold = detector.record.calibration["threshold"]
    assert "Precision against recall" in page and f"The threshold to use: {threshold}" in page
    assert len(results["samples"]) == 12 and any("1 red" in x for _, x in results["samples"])
    assert "AP50" in detector._repr_html_()
    assert "AP50" in darkpy.test(detector, quiet=True)._repr_html_()


def test_without_a_cfg_the_data_chooses_one(detector, scenes, caplog):
    caplog.set_level(logging.INFO)
    shutil.copy("cfg/finder.cfg", "cfg/detect.cfg")
    assert darkpy.train(data=scenes, **ONE_EPOCH).path == Path("weights/detect")
    assert "photos.cfg" not in caplog.text


def test_resuming_gives_the_same_bytes(detector, scenes):
    def stop(epoch):
        if epoch.epoch == 11:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        darkpy.train("finder", scenes, out="broken", threads=1, on_epoch=stop)
    resumed = darkpy.resume("broken")
    assert resumed.best_weights.read_bytes() == detector.best_weights.read_bytes()
    assert resumed.record.calibration == detector.record.calibration


@with_mpi
def test_ranks_share_training_and_validation(detector, scenes):
    train(2, "finder", "--data", scenes, "--out", "ranks", "--threads", 1)
    alone = darkpy.test("ranks", split="validation", threads=1, quiet=True)
    assert 0.8 < alone.map50 == pytest.approx(darkpy.Run("ranks").record.best.validation_map50)


def test_fine_tuning_sizes_the_heads_and_keeps_the_body(darknets, project, caplog):
    caplog.set_level(logging.INFO)
    others = write_scenes(project / "others", ["a", "b", "<c>"], [("train", 30)])
    still = {"epochs": 1, "learning_rate": 0}
    run = darkpy.train(darknets[0], others, weights=darknets[1], overrides=still, threads=1)
    assert "the cfg has classes=2, but the data has 3" in caplog.text
    old, new = darkpy.load(*darknets), darkpy.load(run)
    assert (new.layers[4].shape.channels, new.seen) == (2 * (5 + 3), 8 * run.record.iteration)
    assert np.array_equal(*(net.layers[3].params["weights"].values for net in (old, new)))
    assert "<c>" not in (run.path / "report.html").read_text()
    assert "No score passes the threshold of 0.25" in " ".join(run.findings)


def test_heads_that_are_loaded_keep_their_anchors(detector, project, photo):
    more = write_scenes(project / "more", counts=[("test", 7), ("train", 30)])
    again = darkpy.train("finder", more, weights=detector, **ONE_EPOCH)
    assert again.config().layers[-1].values() == detector.config().layers[-1].values()
    named = darkpy.load("finder", detector.best_weights)
    assert named.predict(photo) == darkpy.load(detector).predict(photo)


def test_a_frozen_body_runs_once_and_letterboxed_boxes_stay_right(detector, project, caplog):
    caplog.set_level(logging.INFO)
    mixed = write_scenes(project / "mixed", counts=[("test", 3), ("train", 60)])
    for path in sorted(mixed.glob("train/images/*"))[::2]:
        Image.open(path).resize((64, 80)).save(path)
    keys = {"resize": "letterbox", "flip": 0, "shift": 0, "1.stopbackward": 1, "epochs": 40}
    run = darkpy.train("finder", mixed, weights=detector, overrides=keys, threads=1)
    assert "their features are computed once" in caplog.text
    whole = darkpy.test(run, split="validation", threads=1, quiet=True)
    assert 0.7 < whole.map50 == pytest.approx(run.record.best.validation_map50)


def test_what_cannot_work_is_refused(detector, darknets, scenes, shapes, photo, cli):
    for cfg, data, keys, message in [
        ("finder", scenes, {"folds": 3}, "cannot be cross-validated"),
        ("finder", scenes, {"freeze": 1, "solve": 1}, "`solve` needs"),
        ("finder", scenes, {"5.classes": 2, "4.filters": 255}, "= 14 channels, not 255"),
        ("finder", shapes, {}, "has the classes .* for task=classify, which the cfg"),
        ("tiny", scenes, {}, "has boxes.* for task=detect, which the cfg"),
        ("tiny", scenes, {"task": "detect"}, r"has no \[yolo\] layer"),
    ]:
        with pytest.raises(DarkpyError, match=message):
            darkpy.train(cfg, data, overrides=keys, quiet=True)
    with pytest.raises(DarkpyError, match="nothing tells what `auto` came to"):
        darkpy.load("finder", darknets[1])
    assert "try --draw" in cli("predict", photo, "--explain", "x", status=1).stderr


def test_boxes_too_small_for_the_input_are_named(detector):
    result = darkpy.test(detector, quiet=True)

    def findings(side):
        net = parse_config(CFG, overrides={"width": side, "height": side}).net
        return " ".join(result.remarks(net))

    assert "100% of them are under 8 pixels" in findings(16) and "too small" not in findings(64)


def test_an_image_with_more_boxes_than_ap_counts_is_named(detector):
    result = darkpy.test(detector, quiet=True)
    result.labels[0] = np.tile(np.float32([0, 0.5, 0.5, 0.4, 0.4, 0]), (101, 1))
    assert "101 boxes of one class" in " ".join(result.remarks(detector.config().net))


def test_boxes_are_in_pixels_of_the_upright_original(detector):
    upright = Image.fromarray(scene(RED, GREEN)).resize((960, 640))
    exif = Image.Exif()
    exif[0x0112] = 6  # turn it clockwise to see it
    upright.rotate(90, expand=True).save("phone.jpg", exif=exif)
    (answer,) = darkpy.load(detector).predict("phone.jpg")
    green, red = sorted(answer.detections)
    assert (answer.width, answer.height, red.label, green.label) == (960, 640, "red", "green")
    assert overlap(np.divide(red.box, 10), RED) > 0.6 < overlap(np.divide(green.box, 10), GREEN)


def test_the_three_forms_of_output_agree(detector, photo, cli):
    Image.fromarray(scene()).save("empty.png")
    found, empty = cli.json("predict", photo, "empty.png")
    assert sorted(x["label"] for x in found["detections"]) == sorted(NAMES)
    assert empty["detections"] == [] and empty["best"]["probability"] < 0.05
    *rows, last = csv.DictReader(cli("predict", photo, "empty.png", "--csv").stdout.splitlines())
    for row, entry in zip(rows, found["detections"], strict=True):
        box = [float(row[edge]) for edge in ("left", "top", "right", "bottom")]
        assert row["label"] == entry["label"] and box == pytest.approx(entry["box"], abs=0.05)
    assert (last["path"], last["label"]) == ("empty.png", "")
    lines = cli("predict", photo, "empty.png", "--threshold", "red=1").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["green", "nothing"] and "best" in lines[1]


def test_thresholds_combine_in_any_order(detector, photo, cli):
    for first, second in [("1", "green=0.1"), ("green=0.1", "1"), ("red=1", "green=0.1")]:
        (answer,) = cli.json("predict", photo, "--threshold", first, "--threshold", second)
        assert {found["label"] for found in answer["detections"]} == {"green"}


def test_drawing_replaces_nothing_and_is_not_drawn_again(detector, photo, cli):
    for folder in ("in/a", "in/b", "in/drawn"):
        Path(folder).mkdir(parents=True)
        Image.open(photo).resize((480, 320)).save(f"{folder}/photo.jpg")
    mine = Path("in/drawn/photo.jpg").read_bytes()
    entries = cli.json("predict", "in", "--draw", "in/drawn")
    assert [Path(x["drawing"]).name for x in entries] == [f"photo-{n}.jpg" for n in (2, 3, 4)]
    assert Path("in/drawn/photo.jpg").read_bytes() == mine
    assert len(cli.json("predict", "in", "--draw", "in/drawn")) == 3
    before, after = (np.asarray(Image.open(entries[0][key]), int) for key in ("path", "drawing"))
    changed = np.abs(before - after).max(axis=2) > 60
    for left, top, right, bottom in (map(int, x["box"]) for x in entries[0]["detections"]):
        assert changed[top:bottom, left - 1 : left + 2].any(axis=1).mean() > 0.9
        assert not changed[top + 20 : bottom - 5, left + 5 : right - 5].any()


def test_a_darknet_detector_takes_the_names_beside_it(darknets, photo, project, cli):
    model = ["--model", darknets[0], "--weights", darknets[1]]

    def labels(*more):
        return {x["label"] for x in cli.json("predict", photo, *model, *more)[0]["detections"]}

    assert labels() == set(NAMES)
    only_red = write_scenes(project / "red", ["red"], [("test", 10)])
    result = darkpy.test(darknets[0], only_red, weights=darknets[1], quiet=True)
    assert result.map50 > 0.8 and result.classes[1].boxes == 0
    Path("shared/german.names").write_text("rot\ngrün\n", encoding="utf-8")
    assert darkpy.load(*darknets).labels == ["0", "1"]  # two files fit, so neither is taken
    assert labels("--names", "shared/german.names") == {"rot", "grün"}
    assert (
        "must have 2 names"
        in cli("predict", photo, *model, "--names", darknets[0], status=1).stderr
    )


def test_saved_weights_keep_the_threshold(detector):
    darkpy.load(detector).save_weights("copy.weights")
    described = json.loads(Path("copy.weights.json").read_text())
    assert described["calibration"] == detector.record.calibration
    assert darkpy.load("copy.weights").task.threshold == detector.record.calibration["threshold"]


@pytest.mark.parametrize("names", [("Bär", "Bør"), ("кот", "пёс"), ("猫", "犬")])
def test_names_in_any_script_can_be_told_apart_in_drawings(names):
    blank = Image.new("RGB", (600, 40))
    one, other = (
        draw_marks(blank.convert("RGB"), [Mark(name, [0, 0.5, 1, 1], 0)]).tobytes()
        for name in names
    )
    assert one != other


@pytest.mark.parametrize(
    ("antialias", "last", "height"), [(1, "yolo", 214), (0, "softmax", 214), (0, "yolo", 213)]
)
def test_only_darknets_detectors_round_a_letterbox_down(antialias, last, height):
    keys = f"width=320\nheight=320\nchannels=1\nresize=letterbox\nantialias={antialias}"
    view, top = View.of(parse_config(f"[net]\n{keys}\n[{last}]", "net.cfg").net), 53
    pixels = preprocess(np.zeros((427, 640), np.uint8), view)
    assert np.flatnonzero(pixels[:, 0, 0] == 0).tolist() == list(range(top, top + height))
    assert boxes.place_in_input((640, 427), view) * 320 == pytest.approx([0, top, 320, height])


def test_keys_that_only_training_reads_stop_only_training(darknets, scenes, photo):
    cfg, weights = map(Path, darknets)
    (expected,) = darkpy.load(cfg, weights).predict(photo)
    cfg.write_text(cfg.read_text().replace("[net]", "[net]\nema_alpha=0.9998") + "focal_loss=1\n")
    net = darkpy.load(cfg, weights)
    assert net.predict(photo)[0].detections == expected.detections != []
    with pytest.raises(DarkpyError, match="does not support `focal_loss`"):
        darkpy.train(cfg, scenes, **ONE_EPOCH)
    with pytest.raises(DarkpyError, match="does not support `focal_loss`"):
        net.train_step(np.zeros((8, 3, 32, 32), np.float32), np.zeros((8, 1, 5)))


def test_an_input_that_the_cells_do_not_divide_is_refused(cli):
    printed = cli("summary", "detect", "--set", "width=500", "--set", "height=500", status=1).stderr
    assert "write width=512 and height=512" in printed


def test_a_short_run_gets_only_advice_that_applies(detector, project, caplog):
    caplog.set_level(logging.INFO)
    data = write_scenes(project / "own", counts=[("train", 16), ("val", 4)])
    keys = {"epochs": 1, "burn_in": 4, "power": 2, "0.stopbackward": 1}
    run = darkpy.train("finder", data, overrides=keys, threads=1)
    assert "ends at iteration 2, within `burn_in`, so the rate reaches only 25%" in caplog.text
    assert "frozen layers run again" not in caplog.text
    assert run.findings[-1].endswith("More images make it firmer.")
    assert "validation=0.25" in detector.findings[-1]


def test_a_list_that_serves_two_splits_is_faulted_once(cli, scenes, project):
    Path("all.txt").write_text("\n".join(map(str, [*scenes.glob("test/images/*"), "gone.png"])))
    Path("obj.names").write_text("\n".join(NAMES))
    Path("obj.data").write_text("classes=2\nnames=obj.names\ntrain=all.txt\nvalid=all.txt\n")
    assert cli("data", "obj.data").stdout.count("gone.png") == 1


@pytest.mark.parametrize(("rule", "middle"), [(Rule(), 33), (DARKNET, 31.5)])
def test_darknets_rule_takes_a_letterboxs_bars_as_equal(rule, middle):
    """96x63 becomes 32x21, with 5 rows above it and 6 below."""
    task = Detect(parse_config(CFG, overrides={"letter_box": 1}), 2)
    task.rule = rule
    slots = np.float32([[0.5, 0.5, 0.1, 0.1, 1, 1, 0]])
    (answer,) = task.decoder(1, None)(slots, np.array([[96, 63]]))
    assert np.mean(answer.detections[0].box[1::2]) == pytest.approx(middle)
