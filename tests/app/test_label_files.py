"""`predict --labels`, and `data --labels` and `--draw`: what darkpy writes, and reads back."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from detectors import scene
from PIL import Image

from darkpy.boxes import iou
from darkpy.data.discover import find_plan, open_source
from darkpy.data.formats import read
from darkpy.data.label_files import LabelFiles
from darkpy.data.plan import Keys
from darkpy.tasks.masks import Mask, Masks

RED, GREEN = (0, 8, 10, 40, 40), (1, 56, 20, 88, 56)
VOC = (
    "<annotation><size><width>96</width><height>64</height></size><object><name>{}</name><bndbox>"
    "<xmin>8</xmin><ymin>10</ymin><xmax>40</xmax><ymax>40</ymax></bndbox></object></annotation>"
)


def listing_of(data, split="train"):
    source = open_source(str(data))
    return read(source, find_plan(source, Keys()))[split]


def pictures(*names):
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene(*[RED, GREEN] * ("empty" not in name), seed=seed)).save(name)


def files_in(folder):
    return sorted(x.relative_to(folder).as_posix() for x in Path(folder).rglob("[!.]*.*"))


def test_predicted_labels_are_read_back_as_the_boxes_that_were_found(cli, detector):
    pictures("new/a.png", "new/empty.png", "new/day2/a.png")
    answers = {x["path"]: x for x in cli.json("predict", "new", "--labels", "new")}
    listing = listing_of("new")
    assert listing.classes == ["red", "green"] and len(listing) == 3
    for name, rows in zip(listing.names, listing.labels):
        answer = answers[str(Path("new", name))]
        assert answer["label_file"] == str(Path("new", name).with_suffix(".txt"))
        assert len(rows) == len(answer["detections"]) == 2 * ("empty" not in name)
        for (label, x, y, w, h, _), found in zip(rows, answer["detections"]):
            corners = np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2]) * (96, 64, 96, 64)
            assert listing.classes[int(label)] == found["label"]
            assert corners == pytest.approx(found["box"], abs=0.01)
    assert Path("new/day2/classes.txt").read_text() == "red\ngreen\n"
    assert {len(line.split(" ")) for line in Path("new/a.txt").read_text().splitlines()} == {5}


def test_only_labels_that_nobody_has_touched_are_replaced(cli, detector):
    pictures(*(f"set/images/{name}.png" for name in ("mine", "mended", "beside", "untouched")))
    Path("set/labels").mkdir()
    for path in ("set/labels/mine.txt", "set/images/beside.txt"):
        Path(path).write_text("1 0.5 0.5 0.2 0.2\n")
    cli("predict", "set/images", "--labels", "set/labels")
    Path("set/labels/mended.txt").write_text("1 0.5 0.5 0.2 0.2\n")
    done = cli("predict", "set/images", "--labels", "set/labels", "--threshold", "1")
    assert "kept your own labels of 3 pictures" in done.stderr
    written = ["classes.txt", "labels-for-cvat.zip", "mended.txt", "mine.txt", "untouched.txt"]
    assert files_in("set/labels") == written
    assert Path("set/labels/untouched.txt").read_text() == ""
    for name in ("mine", "mended"):
        assert Path(f"set/labels/{name}.txt").read_text() == "1 0.5 0.5 0.2 0.2\n"


def test_cvat_gets_every_label_in_a_zip_that_reading_passes_over(cli, detector, caplog):
    pictures("new/a.png", "new/my own.jpg")
    Path("new/my own.txt").write_text("1 0.5 0.5 0.2 0.2\n", "utf-16")
    cli("predict", "new", "--labels", "new")
    with zipfile.ZipFile(packed := Path("new/labels-for-cvat.zip")) as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    assert files == {
        "obj.data": "train = train.txt\nnames = obj.names\n",
        "obj.names": "red\ngreen",
        "train.txt": "obj_train_data/a.png\nobj_train_data/my own.jpg",
        "obj_train_data/a.txt": Path("new/a.txt").read_text(),
        "obj_train_data/my own.txt": "1 0.5 0.5 0.2 0.2\n",
    }
    assert len(listing_of("new")) == 2 and "left out" not in caplog.text
    packed.write_bytes(b"mine")
    assert "is not darkpy's" in cli("predict", "new", "--labels", "new").stderr
    assert packed.read_bytes() == b"mine"


def test_the_classes_are_numbered_as_the_list_that_is_there(cli, detector):
    pictures("new/a.png")
    Path("new/classes.txt").write_text("dog\r\ngreen\r\nred")
    cli("predict", "new", "--labels", "new")
    assert [row[0] for row in sorted(np.loadtxt("new/a.txt").tolist(), key=lambda x: x[1])] == [
        2,
        1,
    ]
    assert Path("new/classes.txt").read_bytes() == b"dog\r\ngreen\r\nred"


@pytest.mark.parametrize(
    "extra, content, message",
    [
        ("new/classes.txt", "red\n", "lacks some of the classes"),
        ("new/a.xml", VOC.format("red"), "has voc labels, which new ones"),
        ("new/a.jpg", None, "a.txt cannot serve for"),
        ("new/classes.jpg", None, "classes.txt cannot serve for"),
    ],
)
def test_nothing_is_written_where_labels_would_clash(cli, detector, extra, content, message):
    pictures("new/a.png", "new/b.png")
    Path(extra).write_text(content) if content else pictures(extra)
    before = files_in("new")
    assert message in cli("predict", "new", "--labels", "new", status=1).stderr
    assert files_in("new") == before


def test_classes_have_no_label_files_but_can_be_drawn(cli, trained, shapes):
    for arguments in (("predict", shapes / "test"), ("data", shapes)):
        assert "boxes or masks" in cli(*arguments, "--labels", "out", status=1).stderr
    assert not Path("out").exists()
    cli("data", shapes / "test", "--draw", "out")
    assert len(files_in("out")) == 30 and next(Path("out").glob("*/down/0.jpg"))


def test_data_in_an_archive_is_converted_and_drawn_split_by_split(cli, project):
    for split, name in (("train", "red"), ("train", "green"), ("test", "red")):
        pictures(f"voc/{split}/{name}.png")
        Path(f"voc/{split}/{name}.xml").write_text(VOC.format(name))
    cli("data", shutil.make_archive("voc", "zip", "voc"), "--labels", "yolo", "--draw", "drawn")
    assert files_in("drawn") == ["test/red.jpg", "train/green.jpg", "train/red.jpg"]
    assert np.asarray(Image.open("drawn/test/red.jpg"))[30, 7:9].sum(axis=1).max() > 450  # its edge
    shutil.copytree("voc", "yolo", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.xml"))
    for split in ("train", "test"):
        before, after = (listing_of(x, split) for x in ("voc", "yolo"))
        assert (before.names, before.classes) == (after.names, after.classes)
        for old, new in zip(before.labels, after.labels):
            assert old[0, 0] == new[0, 0] and iou(old[0, 1:5], new[0, 1:5]) > 0.9999


@pytest.mark.parametrize("suffix, ending", [(".jpg", ".png"), (".png", "_mask.png")])
def test_masks_beside_their_pictures_are_read_back_and_not_taken_for_pictures(
    project, suffix, ending
):
    pictures(*(names := [f"new/{number}{suffix}" for number in range(4)]))
    mask, classes = np.zeros((64, 96), np.uint8), ["background", "cell", "wound"]
    mask[10:40, 8:40] = 2
    for _ in range(2):
        inputs = [f"new/{x}" for x in files_in("new") if x != "classes.txt"]
        files = LabelFiles.of_answers(Path("new"), Masks, classes, inputs, ["new"])
        assert list(files.places) == names
        assert [files.write(x, Mask.of(mask)) for x in names][0] == Path(f"new/0{ending}")
    listing = listing_of("new")
    assert listing.classes == classes and len(listing) == 4
    assert np.array_equal(listing.labels[0].array(), mask)
