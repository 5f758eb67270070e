"""`darkpy detector`: Darknet's flags, and the outputs that scripts parse."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from darknet_project import NAMES, write_darknet_project
from PIL import Image

from darkpy import Run
from darkpy.boxes import from_corners, iou
from darkpy.cli import main

MODEL = "obj.data", "yolo.cfg", "backup/yolo_final.weights"
DETECTION = r"(.*): (\d+)%\t\(left_x: (.{4})   top_y: (.{4})   width: (.{4})   height: (.{4})\)"


def detector(*arguments, status=0, stdin=""):
    result = CliRunner().invoke(main, ["detector", *arguments], stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def truths(image):
    """Rows of `class, x, y, w, h`, from left to right."""
    return np.loadtxt(Path(image).with_suffix(".txt"))


@pytest.fixture(scope="module")
def training(tmp_path_factory, cli_in):
    folder = tmp_path_factory.mktemp("darknet")
    write_darknet_project(folder)
    flags = ["-map", "-dont_show", "-gpus", "0,1", "-mjpeg_port", "8090", "--threads", "1"]
    return folder, cli_in(folder)("detector", "train", *MODEL[:2], *flags).stdout


@pytest.fixture(autouse=True)
def in_the_project(training, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(training[0], tmp_path / "project"))


def test_train_logs_each_iteration_and_leaves_its_weights(training):
    number = r"(\d+\.\d{6})"
    line = (
        rf"^ (\d+): {number}, {number} avg loss, {number} rate, {number} seconds, "
        rf"(\d+) images, {number} hours left$"
    )
    log = np.array(re.findall(line, training[1], re.MULTILINE), float)
    assert log[:, 0].tolist() == list(range(1, 901)) and np.array_equal(log[:, 5], 8 * log[:, 0])
    assert log[1:, 2] == pytest.approx(0.9 * log[:-1, 2] + 0.1 * log[1:, 1], abs=2e-6)
    assert log[[100, 899], 3].tolist() == [0.01, 0.001]
    maps = re.findall(rf"mean_average_precision \(mAP@0.50\) = {number}", training[1])
    assert len(maps) == 150 and float(maps[-1]) > 0.9
    for ours, darknets in [("last", "last"), ("best", "best"), ("last", "final")]:
        weights = Path(f"weights/yolo/{ours}.weights").read_bytes()
        assert Path(f"backup/yolo_{darknets}.weights").read_bytes() == weights


def test_train_goes_on_from_the_weights_and_keeps_round_iterations(caplog):
    assert not detector("train", *MODEL).stdout and "nothing is trained" in caplog.text
    first = Path(MODEL[2]).read_bytes()
    Path("995.weights").write_bytes(first[:12] + np.int64(995 * 8).tobytes() + first[20:])
    more = "obj.data", "yolo.cfg", "995.weights", "--threads", "1", "--set"
    assert detector("train", *more, "max_batches=1002").stdout.startswith(" 996: ")
    assert np.fromfile("backup/yolo_1000.weights", np.int64, 1, offset=12) == 8000
    assert Path("backup/yolo_final-2.weights").read_bytes() == first
    assert detector("train", *more, "max_batches=2", "-clear").stdout.startswith(" 1: ")
    assert Run("weights/yolo").config().net.input.resize == "stretch"


def test_test_prints_boxes_from_left_to_right_and_draws_them():
    lines = detector("test", *MODEL, "obj/im_50.png", "-ext_output").stdout
    _, timing, *found = lines.splitlines()
    assert re.fullmatch(r"obj/im_50.png: Predicted in \d+\.\d{6} milli-seconds\.", timing)
    for line, truth in zip(found, truths("obj/im_50.png"), strict=True):
        name, _, *numbers = re.fullmatch(DETECTION, line).groups()
        left, top, width, height = np.array(numbers, float) / [96, 80, 96, 80]
        box = np.array([left + width / 2, top + height / 2, width, height])
        assert name == NAMES[int(truth[0])] and iou(box, truth[1:]) > 0.5
    short = detector("test", *MODEL, "obj/im_50.png").stdout.splitlines()[2:]
    assert short == [line.partition("\t")[0] for line in found]
    assert len(detector("test", *MODEL, "obj/im_50.png", "-thresh", "0").stdout.splitlines()) > 9
    with Image.open("predictions.jpg") as picture:
        assert picture.size == (96, 80)


def test_test_reads_paths_and_writes_json():
    paths = "obj/im_48.png\r\nmissing.png\n\nobj\nobj/im_49.png\n"
    result = detector("test", *MODEL, "-out", "r.json", stdin=paths, status=1)
    assert result.stdout.count("Enter Image Path: ") == 5 and "missing.png" in result.stderr
    frames = json.loads(Path("r.json").read_text())
    assert [(x["frame_id"], x["filename"]) for x in frames] == [
        (1, "obj/im_48.png"),
        (2, "obj/im_49.png"),
    ]
    objects = sorted(frames[1]["objects"], key=lambda x: x["relative_coordinates"]["center_x"])
    for each, truth in zip(objects, truths("obj/im_49.png"), strict=True):
        box = [each["relative_coordinates"][k] for k in ("center_x", "center_y", "width", "height")]
        assert (each["class_id"], each["name"]) == (truth[0], NAMES[int(truth[0])])
        assert iou(np.array(box), truth[1:]) > 0.5 and each["confidence"] >= 0.25


def test_only_its_own_unchanged_files_are_replaced(caplog):
    Path("predictions.jpg").write_text("mine")
    for _ in range(2):
        detector("test", *MODEL, "obj/im_50.png", "-out", "r.json")
    assert caplog.text.count("predictions-2.jpg is written") == 2
    assert Path("predictions.jpg").read_text() == "mine"
    Path("r.json").write_text("edited")
    for name in ("r.json", "valid.txt", "obj", "valid.txt/r.json", "nowhere/r.json"):
        result = detector("test", *MODEL, "obj/im_50.png", "-out", name, status=1)
        assert name in result.stderr and not result.stdout
    assert Path("r.json").read_text() == "edited"
    detector("test", *MODEL, "obj/im_50.png", "-out", "r.json", "--force")
    assert json.loads(Path("r.json").read_text()) and Path("predictions.jpg").stat().st_size > 4


def test_save_labels_never_replaces_or_shadows_any():
    for folder in ("set/images", "set/labels", "voc/JPEGImages"):
        Path(folder).mkdir(parents=True)
    images = ["obj/im_50.png", "obj/new.png", "set/images/a.png", "voc/JPEGImages/a.png"]
    for image in images[1:]:
        shutil.copy(images[0], image)
    Path("set/labels/a.txt").touch()
    before = truths(images[0])
    detector("test", *MODEL, "-save_labels", stdin="\n".join(images))
    assert np.array_equal(truths(images[0]), before) and not Path("set/images/a.txt").exists()
    for path in ("obj/new.txt", "voc/labels/a.txt"):
        saved = np.array(sorted(np.loadtxt(path).tolist(), key=lambda row: row[1]))
        assert np.array_equal(saved[:, 0], before[:, 0])
        assert iou(saved[:, 1:], before[:, 1:]).min() > 0.5


def test_map_averages_over_the_classes_that_occur():
    output = detector("map", *MODEL, "-thresh", ".4", "-iou_thresh", ".7").stdout
    line = r"class_id = (\d), name = (.*), ap = ([\d.]+)%   \t \(TP = (\d+), FP = (\d+)\) \n"
    numbers, names, aps, hits, _ = zip(*re.findall(line, output))
    assert numbers == ("0", "1", "2") and list(names) == NAMES and aps[2] == "0.00"
    mean = re.search(r"\n mean average precision \(mAP@0.70\) = (\d.\d{6}), or [\d.]+ % \n", output)
    assert float(mean[1]) == pytest.approx(sum(map(float, aps)) / 200, abs=1e-4)
    assert f"which gives {float(mean[1]) * 2 / 3:.2%}" in output
    found = sum(map(int, hits))
    assert re.search(rf"conf_thresh = 0.40, TP = {found}, FP = \d+, FN = {24 - found},", output)
    loose = detector("map", *MODEL, "-points", "11").stdout
    assert "used 11 Recall-points" in loose and float(re.search(r"0\) = (\S+),", loose)[1]) > 0.9


def test_valid_writes_vocs_files_without_needing_labels():
    truth = next(row[1:] for row in truths("obj/im_48.png") if row[0] == 0)
    for label in Path("obj").glob("*.txt"):
        label.unlink()
    for _ in range(2):
        detector("valid", *MODEL)
    assert sorted(path.name for path in Path("results").glob("comp4*")) == [
        f"comp4_det_test_{name}.txt" for name in ("green _A__B", "red", "unseen")
    ]
    stem, _, *corners = Path("results/comp4_det_test_red.txt").read_text().split("\n")[0].split()
    box = from_corners((np.array(corners, float) - 1) / [96, 80, 96, 80])
    assert stem == "im_48" and iou(box, truth) > 0.5
    Path("results/comp4_det_test_red.txt").write_text("edited")
    assert "--force" in detector("valid", *MODEL, status=1).stderr


def test_valid_writes_cocos_file():
    Path("obj.data").write_text(Path("obj.data").read_text() + "eval=coco\nresults=scores/new\n")
    detector("valid", *MODEL)
    rows = json.loads(Path("scores/new/coco_results.json").read_text())
    assert {row["image_id"] for row in rows} == set(range(48, 60))
    left, top, width, height = np.divide(rows[0]["bbox"], [96, 80, 96, 80])
    (truth,) = [row for row in truths("obj/im_48.png") if row[0] + 1 == rows[0]["category_id"]]
    assert iou(np.array([left + width / 2, top + height / 2, width, height]), truth[1:]) > 0.5


def test_calc_anchors():
    sizes = np.concatenate([truths(f"obj/im_{n}.png")[:, 3:] for n in range(48)]) * [416, 320]
    size = "-width", "416", "-height", "320"
    output = detector("calc_anchors", "obj.data", "-num_of_clusters", "1", *size).stdout
    expected = "{:3.0f},{:3.0f}".format(*sizes.mean(axis=0))
    assert output.endswith(f"\nanchors = {expected}\n") and "class = 48, 48, 0\n" in output
    detector("calc_anchors", "obj.data", *size)
    anchors = np.loadtxt("anchors.txt", delimiter=",").reshape(5, 2)
    assert (np.diff(anchors.prod(axis=1)) > 0).all()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("calc_anchors obj.data", 2, "-width"),
        ("calc_anchors obj.data -width 9 -height 9 -num_of_clusters 99", 1, "too few"),
        ("map obj.data", 2, "needs a CFG"),
        ("map obj.data yolo.cfg -iou_thresh nan", 2, "from 0 to 1"),
        ("map obj.data yolo.cfg -points 1", 2, "-points"),
        ("map obj.data yolo.cfg a.weights dog.jpg", 2, "only `test`"),
        ("test obj.data mnist", 1, "`darkpy classifier`"),
        ("test obj.data yolo.cfg --set 4.classes=2 --set 3.filters=14", 1, "there are 3"),
    ],
)
def test_mistakes_are_named(arguments, status, words):
    assert words in detector(*arguments.split(), status=status).stderr
