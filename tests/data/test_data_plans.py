"""A plan accounts for every file and column, or the data is refused with the cause."""

import json
import os
import random
import re
import shutil
import tarfile
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from data_helpers import noise, save
from PIL import Image, ImageOps

from darkpy.data.discover import find_plan, open_source
from darkpy.data.files import open_file
from darkpy.data.formats import read
from darkpy.data.formats.coco import read_coco, read_labelme
from darkpy.data.formats.voc import read_cvat
from darkpy.data.formats.yolo import read_yolo
from darkpy.data.plan import Keys, Plan
from darkpy.errors import DarkpyError
from darkpy.tasks import HOMES
from darkpy.tasks.targets import NoTargets

BUGS = ("ant", "bee")
BOX = (0.25, 0.5, 0.3, 0.5)  # which in a picture of 40 by 20 has the corners 4, 5, 16, 15
YOLO = "0.25 0.5 0.3 0.5"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(path, content, encoding="utf-8"):
    Path("d", path).parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content)
    Path("d", path).write_text(text, encoding)


def pictures(pattern, count=4, **options):
    """Saves them, and gives each one's number, name and class."""
    for i in range(count):
        save(Path("d", pattern.format(i)), noise(i, (20, 40, 3)), **options)
    return [(i, Path(pattern.format(i)).name, BUGS[i % 2]) for i in range(count)]


def masks(pattern, count=4):
    for i in range(count):
        save(
            Path("d", pattern.format(i)),
            np.pad(np.full((8, 8 + i), 255, np.uint8), [(6, 6), (9, 23 - i)]),
        )


def labelled(picture="p{}.jpg", label="p{}.txt", line="{number} " + YOLO, names="ant\nbee"):
    for i, _, bug in pictures(picture):
        put(label.format(i), line.format(number=i % 2, bug=bug))
    if names:
        put("classes.txt", names)


def voc(bug, corners=(4, 5, 16, 15), size=(40, 20)):
    sides = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
    declared = "<size><width>{}</width><height>{}</height></size>".format(*size)
    thing = f"<object><name>{bug}</name><bndbox>{sides}</bndbox></object>"
    return f"<annotation>{declared}{thing}</annotation>"


def coco(found, folder="", info=None, **entry):
    return {
        "info": info,
        "categories": [{"id": i, "name": bug} for i, bug in enumerate(BUGS)],
        "images": [
            {"id": i, "file_name": folder + x, "width": 40, "height": 20} for i, x, _ in found
        ],
        "annotations": [
            {"image_id": i, "category_id": i % 2, "bbox": [4, 5, 12, 10], **entry}
            for i, *_ in found
        ],
    }


def reading(data="d", **keys):
    """The plan as a run stores it, and what a later process reads by it."""
    stored = json.dumps(find_plan(open_source(data), Keys(**keys)).to_dict())
    plan = Plan.from_dict(json.loads(stored))
    return plan, read(open_source(data), plan)


def counts(listings):
    total = Counter()
    for listing in listings.values():
        total.update(dict(zip(listing.classes, listing.targets.counts().tolist())))
    return dict(total)


def assert_two_boxes_each(box=BOX, data="d", **keys):
    plan, listings = reading(data, **keys)
    assert (plan.task, counts(listings)) == ("detect", {"ant": 2, "bee": 2})
    for rows in listings["train"].labels:
        np.testing.assert_allclose(rows[:, 1:5], [box], atol=1e-6)


@pytest.mark.parametrize(
    "headings, row",
    [
        ("filename,width,height,class,xmin,ymin,xmax,ymax", "{name},40,20,{bug},4,5,16,15"),
        (
            "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height",
            "{bug},4,5,12,10,{name},40,20",
        ),
        (
            "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf",
            "p{i},xclick,{bug},1,0.1,0.4,0.25,0.75,{i},0",
        ),
        ("image_id,width,height,bbox,species", 'p{i},40,20,"[4.0, 5.0, 12.0, 10.0]",{bug}'),
        ("image;x_center;y_center;w;h;label", "{name};0,25;0,5;0,3;0,5;{bug}"),
        ("image,label,x,y,w,h", "{name},{bug},0.25,0.5,0.3,0.5"),
    ],
    ids=["roboflow", "make-sense", "open images", "kaggle", "centres", "fractions"],
)
def test_tables_of_boxes(headings, row):
    rows = [row.format(i=i, name=name, bug=bug) for i, name, bug in pictures("images/p{}.jpg")]
    put("boxes.csv", "\n".join([headings, *rows, "Total" * headings.startswith("filename")]))
    assert_two_boxes_each()
    assert_two_boxes_each(data="d/boxes.csv")


def test_a_list_in_a_table_has_corners_if_only_those_fit():
    rows = [f'{name},{bug},"[20, 10, 36, 18]"' for _, name, bug in pictures("p{}.jpg")]
    put("boxes.csv", "\n".join(["image,class,bbox", *rows]))
    assert_two_boxes_each((0.7, 0.7, 0.4, 0.4))


@pytest.mark.parametrize(
    "headings, label, width",
    [
        ("image,class,bbox", "xywh", 0.4),
        ("image,class,bbox", "class,xyxy", 0.3),
        ("image,class,bbox_xyxy", "", 0.3),
        ("image,class,bbox_xywh", "", 0.4),
        ("image_id,class,bbox", "", 0.4),
    ],
)
def test_a_list_that_fits_both_ways_needs_a_key_unless_its_headings_tell(headings, label, width):
    rows = "\n".join(f'{x},{bug},"[4, 5, 16, 15]"' for _, x, bug in pictures("p{}.jpg"))
    put("boxes.csv", f"{headings}\n{rows}")
    if label:
        with pytest.raises(DarkpyError, match=r"(?s)label=xywh.*label=xyxy"):
            reading()
    plan, listings = reading(label=label)
    assert listings["train"].labels[0][0, 3] == pytest.approx(width) and not plan.left_out
    for_a_model = find_plan(open_source("d"), Keys(), replace(plan, label=""))
    assert for_a_model.columns == plan.columns


def test_four_columns_of_numbers_under_unknown_headings_may_be_boxes():
    rows = [f"{name},{bug},4,5,16,15" for _, name, bug in pictures("p{}.jpg")]
    put("boxes.csv", "\n".join(["image,class,west,north,east,south", *rows]))
    with pytest.raises(DarkpyError, match="boxes: head four of them xmin"):
        reading()


def test_data_without_the_labels_that_a_task_needs_is_said_to_have_none():
    pictures("scans/{}.jpg"), pictures("images/a{}.jpg")
    with pytest.raises(DarkpyError, match="has no pictures with labels"):
        reading(task="segment")


def test_one_split_given_by_itself_has_the_classes_of_its_data_set_and_not_the_models():
    labelled("valid/images/p{}.jpg", "valid/labels/p{}.txt", "0 " + YOLO, names="")
    put("data.yaml", "val: valid/images\nnames: [bee, ant]")
    source, model = open_source("d/valid"), Plan(task="detect", classes=list(BUGS))
    assert counts(read(source, find_plan(source, Keys(), model))) == {"bee": 4, "ant": 0}


def test_a_class_folder_without_readable_pictures_is_no_less_a_class():
    pictures("ant/{}.jpg"), pictures("bee/{}.jpg"), put("fly/0.dcm", "")
    assert reading()[0].classes == ["ant", "bee", "fly"]  # Training refuses it as empty.


def test_a_table_of_boxes_with_one_class_a_background_and_an_unknown_number():
    pictures("p{}.jpg")
    put("t.csv", "image,x,y,w,h,angle\np0.jpg,4,5,12,10,0\np1.jpg,4,5,12,10,30\np2.jpg,,,,,")
    with pytest.raises(DarkpyError, match="label=none"):
        reading()
    listing = reading(label="none")[1]["train"]
    assert listing.classes == ["object"] and list(map(len, listing.labels)) == [1, 1, 0]


@pytest.mark.parametrize(
    "kind, points",
    [
        ("rectangle", [[16, 15], [4, 5]]),
        ("polygon", [[4, 15], [10, 5], [16, 12]]),
        (None, [[4, 5], [16, 5], [9, 15]]),
    ],
)
def test_labelme(kind, points):
    for i, name, bug in pictures("IMG_{}.jpg"):
        shape = {"label": bug, "points": points, "shape_type": kind}
        put(
            f"IMG_{i}.json",
            {"shapes": [shape], "imagePath": name, "imageWidth": 40, "imageHeight": 20},
        )
    assert_two_boxes_each()


def test_a_labelme_shape_without_a_class_is_named():
    text = json.dumps({"shapes": [{"label": None, "points": [[1, 2], [9, 2], [5, 8]]}]})
    assert read_labelme(text, "a.json").faults == ["a.json: shapes[0]: it has no class"]


def test_every_format_keeps_its_polygons():
    points = [[1, 2], [9, 2], [5, 8]]
    cvat = '<all><image name="a"><polygon label="x" points="1,2;9,2;5,8"/></image></all>'
    for annotation in (
        read_yolo("0 1 2 9 2 5 8", ""),
        read_labelme(json.dumps({"shapes": [{"label": "x", "points": points}]}), ""),
        read_cvat(cvat, "")[1]["a"],
        read_coco(json.dumps(coco([(0, "a", "")], segmentation=[[1, 2, 9, 2, 5, 8]])), "")[1]["a"],
    ):
        assert [outline.tolist() for outline in annotation.shapes[0].polygons] == [points]


@pytest.mark.parametrize(
    "rest",
    [" 0.91", " 0.91 7", " 0.2 0.4 2", " 0.2 0.4 1 0.3 0.6 2", "\n{number} " + YOLO],
    ids=["score", "score and track", "keypoint", "keypoints", "repeated"],
)
def test_what_follows_a_yolo_box(rest):
    labelled(line="{number} " + YOLO + rest)
    assert_two_boxes_each()


@pytest.mark.parametrize("names", ["0 ant\n1 bee", "0: ant\r\n1: bee\r\n"])
def test_a_numbered_list_of_classes(names):
    labelled(names=names)
    assert_two_boxes_each()


def test_coco_beside_drawings_of_its_boxes_and_with_turned_boxes():
    found = pictures("JPEGImages/p{}.jpg")
    pictures("Visualization/p{}.jpg")
    put("all.json", coco(found, "JPEGImages/", attributes={"rotation": 90}))
    assert_two_boxes_each((0.25, 0.5, 0.25, 0.6))


def test_splits_that_a_description_names_oddly_or_not_at_all():
    for split in ("train", "valid", "test"):
        labelled(f"{split}/images/{{}}.jpg", f"{split}/labels/{{}}.txt")
        put(f"{split}.txt", "\n".join(f"data/{split}/images/{i}.jpg" for i in range(4)))
    put("data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [ant, bee]")
    put("obj.data", "Train = data/train.txt\nValidation = data/valid.txt\nnames = data/classes.txt")
    assert list(reading()[1]) == list(reading("d/data.yaml")[1]) == ["train", "validation", "test"]
    assert list(reading("d/obj.data")[1]) == ["train", "validation"]


@pytest.mark.parametrize(
    "names, sizes",
    [
        (["train_list.txt", "val_list.txt"], {"train": 3, "validation": 1}),
        (["autosplit_train.txt", "autosplit_test.txt"], {"train": 3, "test": 1}),
        (["bad_train_images.txt", "val_errors.txt"], {"train": 4}),
        (["train_1.txt", "val_1.txt", "train_2.txt", "val_2.txt"], {"train": 4}),
    ],
)
def test_lists_with_longer_names_give_splits_only_as_one_set(names, sizes):
    labelled("images/p{}.jpg", "labels/p{}.txt")
    for name in names:
        put(name, "p0.jpg\np1.jpg\np2.jpg" if "train" in name else "p3.jpg")
    assert {split: len(listing) for split, listing in reading()[1].items()} == sizes


def test_lists_may_name_label_files_too_and_need_not_name_all():
    for i, name, bug in pictures("images/p{}.jpg"):
        put(f"xml/p{i}.xml", voc(bug))
        put("train.txt" if i else "val.txt", f"./images/{name} ./xml/p{i}.xml")
    plan, listings = reading()
    assert [x.names for x in listings.values()] == [["images/p3.jpg"], ["images/p0.jpg"]]
    assert plan.left_out[0]["what"] == "2 label files, such as xml/p1.xml"
    old = Plan(task="detect", classes=plan.classes)
    assert list(find_plan(open_source("d"), Keys(), old, is_own=True).splits) == ["train"]


def test_a_question_about_the_chosen_column_is_asked_although_folders_could_be_classes():
    found = pictures("part1/a{}.jpg") + pictures("part2/b{}.jpg")
    put("t.csv", "\n".join(["file,age,dx", *(f"{x},{30 + i},{bug}" for i, x, bug in found)]))
    with pytest.raises(DarkpyError, match="task=regress"):
        reading(label="age")


def test_a_file_that_only_names_numbered_classes_needs_no_key():
    for number in "1234":
        pictures(number + "/p{}.jpg")
    put("names.json", dict(zip("1234", ["ant", "bee", "fly", "moth"])))
    assert reading()[0].classes == list("1234")


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def test_label_studio_declares_the_stored_size_and_labels_upright():
    found = pictures("images/p{}.jpg", exif=exif(6))
    put("result.json", coco(found, info={"contributor": "Label Studio"}))
    assert_two_boxes_each((0.5, 0.25, 0.6, 0.25))


@pytest.mark.parametrize("orientation", [2, 3, 4])
def test_a_tool_that_ignored_exif_did_so_for_every_picture(orientation):
    stored = Image.new("L", (40, 20))
    stored.paste(255, (4, 2, 16, 8))
    for name, turn in {"a": orientation, "b": 6}.items():  # Only b's size shows what was done.
        save(Path(f"d/{name}.png"), stored, exif=exif(turn))
        put(f"{name}.xml", voc("ant", stored.getbbox()))
    plan, listings = reading()
    left, top, right, bottom = ImageOps.exif_transpose(Image.open("d/a.png")).getbbox()
    centre = (left + right) / 80, (top + bottom) / 40
    assert plan.ignores_exif and np.allclose(listings["train"].labels[0][0, 1:3], centre)
    pictures("c.png", 1, exif=exif(6))
    put("c.xml", voc("ant", size=(20, 40)))
    with pytest.raises(DarkpyError, match="EXIF"):
        reading()


def one_list_of_boxes():
    put("_annotations.txt", "\n".join(f"{x} 4,5,16,15,{i % 2}" for i, x, _ in pictures("p{}.jpg")))


def unknown_json_beside_telling_names():
    found = pictures("day_{}.jpg") + pictures("night_{}.jpg")
    put("via.json", {name: {"filename": name, "regions": []} for _, name, _ in found})


def tracks_in_folders_that_pass_for_classes():
    for clip in "ab":
        pictures(clip + "/frame_{}.png")
        put(
            f"{clip}/tracks.xml",
            '<annotations><box frame="0" xtl="4" ytl="5" xbr="16" ybr="15"/></annotations>',
        )


def two_lists_of_classes():
    labelled("images/p{}.jpg", "labels/p{}.txt")
    put("data.yaml", "train: images\nnames: [bee, ant]")


def ages():
    put("t.csv", "file,age\n" + "\n".join(f"{x},{30 + i % 4}" for i, x, _ in pictures("{}.jpg", 8)))


def numbers_beside_the_class():
    put(
        "t.csv",
        "file,class,a,b\n" + "\n".join(f"{x},{bug},{i},9" for i, x, bug in pictures("{}.jpg")),
    )


def two_formats_that_disagree():
    labelled("images/p{}.jpg", "labels/p{}.txt", "0 " + YOLO + "\n1 0.7 0.5 0.2 0.2")
    for i in range(4):
        put(f"old/p{i}.xml", voc("ant"))


def labels_in_a_table(*cells):
    rows = [f"{x},{cell}" for (_, x, _), cell in zip(pictures("{}.jpg", len(cells)), cells)]
    put("t.csv", "\n".join(["file,label", *rows]))


REFUSED = {  # how the data is made, what the refusal says, and a key that answers it
    "a list of boxes": (one_list_of_boxes, r"_annotations\.txt", None),
    "unknown JSON": (unknown_json_beside_telling_names, r"via\.json", {"label": "name"}),
    "tracks": (tracks_in_folders_that_pass_for_classes, r"tracks\.xml", {"task": "classify"}),
    "pixels for fractions": (
        lambda: labelled("x/p{}.jpg", "x/Label/p{}.txt", "{bug} 4 5 16 15", ""),
        "Label",
        None,
    ),
    "quadrilaterals": (
        lambda: labelled("images/p{}.jpg", "labelTxt/p{}.txt", "4 5 16 5 16 15 4 15 {bug} 0"),
        "labelTxt",
        None,
    ),
    "keypoints or polygons": (
        lambda: labelled(line="{number} " + YOLO + " 0.2 0.4 0.3 0.6"),
        "kpt_shape",
        {"label": "yolo"},
    ),
    "hashed names": (lambda: labelled("images/p{}.jpg", "labels/9f3-p{}.txt"), "9f3-p0", None),
    "no pictures": (lambda: put("labels/p.txt", "0 " + YOLO), "no pictures", None),
    "two lists": (two_lists_of_classes, r"label=classes\.txt", {"label": "classes.txt"}),
    "names on one line": (lambda: labelled(names="ant,bee"), r"classes\.txt:1", None),
    "masks' names on one line": (
        lambda: (pictures("images/{}.jpg"), masks("masks/{}.png"), put("classes.txt", "ant; bee")),
        "a line of its own",
        None,
    ),
    "GBK": (lambda: (labelled(), put("classes.txt", "蚂蚁\n蜜蜂", "gbk")), "UTF-8", None),
    "two suffixes": (lambda: (labelled(), pictures("p{}.png", 1)), r"p0\.png", None),
    "two formats": (
        lambda: (labelled(), pictures("q.jpg", 1), put("q.xml", voc("ant"))),
        r"q\.xml",
        {"label": "yolo", "unlabelled": "skip"},
    ),
    "not yet labelled": (
        lambda: (labelled(), pictures("todo{}.jpg", 1)),
        "todo0",
        {"unlabelled": "skip"},
    ),
    "masks by suffix": (
        lambda: [(pictures(x + "/{}.jpg"), masks(x + "/{}.png")) for x in BUGS],
        "masks, such as",
        {"task": "classify"},
    ),
    "one class": (
        lambda: (pictures("good/dim_{}.jpg"), pictures("good/lit_{}.jpg")),
        "one class, good",
        {"label": "name"},
    ),
    "two sets of labels": (
        lambda: (labelled("images/p{}.jpg", "labels/p{}.txt"), put("images/p0.txt", "1 " + YOLO)),
        "disagree",
        {"label": "yolo"},
    ),
    "unpaired masks": (
        lambda: (pictures("images/a{}.png"), masks("masks/b{}.png")),
        "images is no class",
        None,
    ),
    "no training masks": (
        lambda: (pictures("train/a{}.png"), pictures("test/{}.png"), masks("test/{}_mask.png")),
        "train have no labels",
        {"unlabelled": "skip"},
    ),
    "still zipped": (lambda: (pictures("IMG_{}.png"), put("labels.zip", "")), r"labels\.zip", None),
    "boxes without headings": (
        lambda: put(
            "t.csv", "\n".join(f"{x},4,5,16,15,{bug}" for _, x, bug in pictures("p{}.jpg"))
        ),
        "which column",
        {"label": "6"},
    ),
    "formats that disagree": (two_formats_that_disagree, "label=voc", {"label": "yolo"}),
    "R's gaps": (lambda: labels_in_a_table(*BUGS, "NA", "ant"), r"t\.csv:4", {"task": "classify"}),
    "boxes in a cell": (
        lambda: labels_in_a_table(*(f"{i} 5 16 15;{i} 1 9 9" for i in range(8))),
        "cannot tell what the column",
        {"task": "multilabel"},
    ),
    "masks with other names": (
        lambda: (pictures("imagesTr/c_{}_0000.png"), masks("labelsTr/c_{}.png")),
        "look like masks",
        {"label": "folder"},
    ),
    "masks that nothing calls so": (
        lambda: (pictures("rgb/frame{}.png"), masks("semantic/seg{}.png")),
        "look like masks",
        {"label": "folder"},
    ),
    "a manifest": (
        lambda: (pictures("day_{}.jpg"), pictures("dusk_{}.jpg"), put("a.manifest", "day_0.jpg")),
        r"a\.manifest",
        {"label": "name"},
    ),
    "COCO without boxes": (
        lambda: put("a.json", coco(pictures("p{}.jpg")) | {"annotations": []}),
        r"a\.json has no boxes",
        None,
    ),
    "CVAT without boxes": (
        lambda: (
            pictures("p{}.jpg"),
            put("a.xml", '<annotations><image name="p0.jpg"/></annotations>'),
        ),
        r"a\.xml has no boxes",
        None,
    ),
    "ages": (ages, "task=regress", {"task": "regress"}),
    "ignored numbers": (numbers_beside_the_class, "label=class", {"label": "class"}),
}


@pytest.mark.parametrize("make, cause, keys", REFUSED.values(), ids=REFUSED)
def test_what_would_be_misread_is_refused_until_a_key_answers(make, cause, keys):
    make()
    with pytest.raises(DarkpyError, match=cause) as refusal:
        reading()
    assert "help: " in str(refusal.value) or not keys
    if keys:
        assert len(reading(**keys)[1]["train"]) >= 4


@pytest.mark.parametrize(
    "name, text, advice",
    [
        ("t.csv", "url,label\nhttps://example.org/1.jpg,ant", "downloads none"),
        ("t.csv", "file,label\n", "no rows"),
        ("t.jsonl", "", "no rows"),
        ("pets.rar", "Rar!", "unpack it"),
        ("t.xlsx", "PK", "as CSV"),
    ],
)
@pytest.mark.parametrize("task", ["", "detect"])
def test_a_file_that_is_not_read_is_refused_with_what_to_do(name, text, advice, task):
    put(name, text)
    for data in (f"d/{name}", "d"):
        with pytest.raises(DarkpyError, match=advice):
            reading(data, task=task)


def test_a_table_of_addresses_is_read_once_its_pictures_are_saved():
    rows = [f"https://example.org/{name},{bug}" for _, name, bug in pictures("saved/p{}.jpg")]
    put("t.csv", "\n".join(["url,label", *rows]))
    assert counts(reading()[1]) == counts(reading("d/t.csv")[1]) == {"ant": 2, "bee": 2}


def test_a_table_is_read_by_its_stored_layout_for_as_long_as_that_holds(monkeypatch):
    rows = [f"{bug};{name}" for _, name, bug in pictures("p{}.jpg")]
    put("t.csv", "\n".join(["My bugs", "label;file", *rows]))
    plan = reading()[0]

    def read_again(stored):
        source = open_source("d")
        return counts(read(source, find_plan(source, Keys(), Plan.from_dict(stored), is_own=True)))

    with monkeypatch.context() as patch:
        patch.delattr("darkpy.data.discover.tables._find_layout")
        assert read_again(plan.to_dict()) == {"ant": 2, "bee": 2}
    put("t.csv", "\n".join(["label;file", *rows]).replace(";", ","))
    assert read_again(plan.to_dict()) == {"ant": 2, "bee": 2}


def test_a_second_copy_of_the_labels_and_notes_need_no_key():
    found = pictures("images/p{}.jpg")
    for i, _, bug in found:
        put(f"annots/p{i}.xml", voc(bug))
    put(
        "all.csv",
        "file,class,xmin,ymin,xmax,ymax\n"
        + "\n".join(f"{x},{bug},4,5,16,15" for _, x, bug in found),
    )
    put("README.txt", "p0.jpg and p1.jpg were taken in 2019, 2020, 2021 and 2022")
    put("convert.py", "")
    assert_two_boxes_each()
    assert "all.csv" in reading()[0].left_out[0]["what"]


def test_a_table_that_repeats_class_folders_whose_names_recur():
    rows = [f"{name},{bug}" for bug in BUGS for _, name, _ in pictures(bug + "/{}.jpg")]
    put("labels.csv", "\n".join(rows))
    assert reading()[0].format == "folders"


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege on Windows")
def test_a_tar_with_hard_links():
    labelled()
    Path("d/p2.txt").unlink()
    os.link("d/p0.txt", "d/p2.txt")
    assert_two_boxes_each(data=shutil.make_archive("d", "tar", ".", "d"))


def test_a_tar_that_ends_at_a_damaged_header():
    for name in (*BUGS, "fly"):
        pictures(name + "/{}.jpg")
    content = bytearray(Path(path := shutil.make_archive("d", "tar", ".", "d")).read_bytes())
    with tarfile.open(path) as archive:
        content[archive.getmember("d/fly").offset] ^= 1
    Path(path).write_bytes(content)
    with pytest.raises(DarkpyError, match=r"d\.tar: it is damaged"):
        reading(path)


def test_a_zip_whose_folders_are_named_in_shift_jis():
    pictures("p.jpg", 1)
    with zipfile.ZipFile("d.zip", "w") as archive:
        for folder in ("AAAA", "BBBB"):
            archive.write("d/p.jpg", f"{folder}/p.jpg")
    content = Path("d.zip").read_bytes()
    for folder, name in {b"AAAA/": "表面/", b"BBBB/": "表紙/"}.items():
        content = content.replace(folder, name.encode("shift_jis"))
    Path("d.zip").write_bytes(content)
    with pytest.raises(DarkpyError, match="encoding"):
        reading("d.zip")


def test_a_parquet_shard_of_an_unknown_split_is_left_out():
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    picture = {"bytes": save(Path("p.png"), noise(0)).read_bytes()}
    Path("d").mkdir()
    for split in ("train", "ood"):
        table = pyarrow.table({"image": [picture] * 2, "label": BUGS})
        parquet.write_table(table, f"d/{split}-00000-of-00001.parquet")
    plan, listings = reading()
    assert counts(listings) == {"ant": 1, "bee": 1} and "ood" in plan.left_out[0]["what"]


class Copy:
    targets = NoTargets


def test_plain_pictures_serve_only_a_task_without_labels(monkeypatch):
    pictures("IMG_{}.jpg")
    with pytest.raises(DarkpyError, match="no class folders"):
        reading()
    monkeypatch.setitem(HOMES, "copy", f"{__name__}:Copy")
    plan, listings = reading(task="copy")
    assert (plan.classes, len(listings["train"])) == ([], 4)


def test_a_run_follows_its_plan_wherever_its_data_goes_and_whatever_joins_it():
    labelled("images/train/p{}.jpg", "labels/train/p{}.txt")
    plan, before = reading()
    assert os.getcwd() not in json.dumps(plan.to_dict()).replace("\\\\", "\\")
    put("labels/train/classes.txt", "bee\nant")
    source = open_source(shutil.move("d", "moved"))
    after = read(source, find_plan(source, Keys(), plan, is_own=True))["train"]
    assert (after.names, after.classes) == (before["train"].names, list(BUGS))
    assert find_plan(source, Keys(unlabelled="skip"), plan, is_own=True).unlabelled == "skip"


def is_readable(file):
    try:
        open_file(file).close()
    except DarkpyError:
        return False
    return True


def as_folders():
    for split in ("train", "val"):
        for bug in BUGS:
            pictures(f"{split}/{bug}/{split}_{bug[0]}{{}}.png")


def as_a_table():
    for split in ("train", "val"):
        found = pictures(f"{split}/{split}{{}}.png")
        put(f"{split}.csv", "\n".join(["file,label", *(f"{x},{bug}" for _, x, bug in found)]))


def as_yolo():
    for split in ("train", "val"):
        labelled(f"images/{split}/{split}{{}}.png", f"labels/{split}/{split}{{}}.txt")


def as_coco():
    for split in ("train", "val"):
        put(f"annotations/{split}.json", coco(pictures(f"{split}/{split}{{}}.png")))


def as_a_table_of_boxes():
    for split in ("train", "val"):
        rows = [f"{x},{bug},4,5,16,15" for _, x, bug in pictures(f"{split}/{split}{{}}.png")]
        put(f"{split}/boxes.csv", "\n".join(["file,class,xmin,ymin,xmax,ymax", *rows]))


def add_a_label_file(rng):
    picture = rng.choice(sorted(Path("d").rglob("*.png")))
    suffix, text = rng.choice([(".xml", voc("fly")), (".json", '{"at": [4, 5]}'), (".pts", "4 5")])
    picture.with_suffix(suffix).write_text(text)


def add_a_column(rng):
    heading, cell = rng.choice([("mm", lambda: rng.random()), ("site", lambda: rng.choice("xyz"))])
    for table in sorted(Path("d").rglob("*.csv")):
        first, *rows = table.read_text().split("\n")
        table.write_text("\n".join([f"{first},{heading}", *(f"{row},{cell()}" for row in rows)]))


def rename_a_folder(rng):
    folders = [x for x in sorted(Path("d").rglob("*")) if x.is_dir() and x.name not in BUGS]
    folder = rng.choice(folders)
    folder.rename(
        folder.with_name(rng.choice([folder.name[::-1], "new folder", folder.name.upper() + "2"]))
    )


def damage_an_archive(rng):
    path = Path(shutil.make_archive("d", rng.choice(["tar", "gztar", "zip"]), ".", "d"))
    content = path.read_bytes()
    at = rng.randrange(len(content))
    if path.suffix == ".tar":  # It has checksums only for its headers.
        at = rng.choice([found.start() for found in re.finditer(b"d/[a-z]", content)])
    path.write_bytes(
        content[:at] + rng.choice([b"", bytes([content[at] ^ 255]) + content[at + 1 :]])
    )
    return path


@pytest.mark.parametrize(
    "spoil", [add_a_label_file, add_a_column, rename_a_folder, damage_an_archive]
)
@pytest.mark.parametrize("make", [as_folders, as_a_table, as_yolo, as_coco, as_a_table_of_boxes])
def test_spoilt_data_gives_the_same_reading_a_stated_omission_or_a_refusal(make, spoil, caplog):
    def facts(listings):
        """Each picture's split, task and labels."""
        return {
            (Path(name).name, split, one.task, *one.select([row], "").targets.used_classes())
            for split, one in listings.items()
            for row, name in enumerate(one.names)
            if is_readable(one.images[row])  # Decoding reports the others.
        }

    make()
    clean = facts(reading()[1])
    shutil.move("d", "clean")
    for seed in range(8):
        shutil.rmtree("d", ignore_errors=True)
        shutil.copytree("clean", "d")
        data = spoil(random.Random(seed)) or "d"
        caplog.clear()
        try:
            listings = reading(data)[1]
        except DarkpyError:
            continue
        found, files = facts(listings), [x for one in listings.values() for x in one.images]
        is_stated = "left out" in caplog.text or not all(map(is_readable, files))
        if len(listings) == 1:  # What is left of the splits is all of the data.
            found = {x for x in clean if (x[0], "train", *x[2:]) in found}
            assert len({fact[1] for fact in found}) < 2, seed
        assert found == clean or (found < clean and is_stated), seed


def test_what_labelme_is_told_to_ignore_is_no_class():
    squares = {"ant": [[0, 0], [10, 10]], "__ignore__": [[20, 0], [30, 10]]}
    shapes = [{"label": x, "points": squares[x], "shape_type": "rectangle"} for x in squares]
    shapes.append({"label": "ant", "points": [[0, 12], [9, 12], [0, 19]]})
    for i, *_ in pictures("p{}.jpg"):
        put(f"p{i}.json", {"shapes": shapes})
    listing = reading(task="segment")[1]["train"]
    assert listing.classes == ["background", "ant"]
    assert listing.labels[0].array()[5, 5::10].tolist() == [1, 0, 255, 0]
    plan, listings = reading(task="detect")
    assert plan.classes == listings["train"].classes == ["ant"]
    assert listings["train"].labels[0][:, 0].tolist() == [0, 0]
    assert "__ignore__" in str(plan.left_out)


@pytest.mark.parametrize(
    ("names", "is_a_copy"),
    [("ant\nbee", True), ("Ant\nBee", True), ("", True), ("bee\nant", False)],
)
def test_a_second_format_is_a_copy_only_if_it_names_the_boxes_alike(names, is_a_copy):
    labelled(names=names)
    for i in range(4):
        put(f"p{i}.xml", voc(BUGS[i % 2]))
    if is_a_copy:
        assert reading()[0].format == "voc"
    else:
        with pytest.raises(DarkpyError, match="(?s)several ways.*label=voc.*label=yolo"):
            reading()
