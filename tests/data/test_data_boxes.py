"""Reading boxes: every format and layout gives the same labels, and faults are named."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from data_helpers import (
    class_names,
    dataset_of,
    fill,
    listings_of,
    net,
    noise,
    photo,
    read_for_model,
    save,
    split_of,
)
from PIL import Image, ImageOps

from darkpy.cli.data import data as data_command
from darkpy.config import parse_config
from darkpy.data.splits.checksums import TrainingChecksums
from darkpy.errors import DarkpyError, silent

WIDTH, HEIGHT = 80, 40
CLASSES = ["cat", "dog"]
# Each picture's class, left, top, right and bottom. Names repeat between the splits.
TRUTH = {
    "train": {"1": [(0, 8, 4, 40, 20), (1, 40, 10, 80, 40)], "2": [(1, 0, 0, 20, 10)], "3": []},
    "val": {"1": [(0, 20, 10, 60, 30)], "4": [(1, 4, 2, 12, 22)]},
}
DETECT = net(task="detect")
CLASSIFIER = ["classify", "multilabel", "regress"]


def detector(**keys):
    cfg = "[net]\n[convolutional]\nfilters=7\nsize=1\n[yolo]\nclasses=2\nnum=1\nanchors=4,4"
    keys = {"width": 32, "height": 32, "channels": 3, "task": "detect", **keys}
    return parse_config(cfg, overrides=keys).net


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def fractions(boxes, width=WIDTH, height=HEIGHT):
    return [
        (k, (a + c) / 2 / width, (b + d) / 2 / height, (c - a) / width, (d - b) / height)
        for k, a, b, c, d in boxes
    ]


def yolo(boxes):
    return "".join(" ".join(map(str, row)) + "\n" for row in fractions(boxes))


def voc(boxes, size=(WIDTH, HEIGHT), extra=""):
    objects = "".join(
        f"<object><name>{CLASSES[k]}</name>{extra}<bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>\n"
        for k, a, b, c, d in boxes
    )
    declared = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>wrong.jpg</filename>{declared}\n{objects}</annotation>"


def coco(pictures, prefix=""):
    heading = {"id": 0, "name": "pets", "supercategory": "none"}
    pets = [{"id": 10, "name": "dog"}, {"id": 3, "name": "cat"}]
    return {
        "categories": [heading, *({**pet, "supercategory": "pets"} for pet in pets)],
        "images": [
            {"id": int(name), "file_name": f"{prefix}{name}.png", "width": WIDTH, "height": HEIGHT}
            for name in pictures
        ],
        "annotations": [
            {"image_id": int(name), "category_id": (3, 10)[k], "bbox": [a, b, c - a, d - b]}
            for name, boxes in pictures.items()
            for k, a, b, c, d in boxes
        ],
    }


def cvat(split):
    return "".join(
        f'<image name="{name}.png" subset="{split}" width="{WIDTH}" height="{HEIGHT}">'
        + "".join(
            f'<box label="{CLASSES[k]}" xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}"/>'
            for k, a, b, c, d in boxes
        )
        + "</image>"
        for name, boxes in TRUTH[split].items()
    )


def lay_out(root, picture, label=None, files=None):
    """`picture` and `label` are paths with {s} for the split and {n} for the name."""
    for seed, (s, pictures) in enumerate(TRUTH.items()):
        for n, boxes in pictures.items():
            save(root / picture.format(s=s, n=n), photo(10 * seed + int(n), (WIDTH, HEIGHT)))
            if label:
                write(root / label.format(s=s, n=n), (voc if "xml" in label else yolo)(boxes))
        for path, text in (files or {}).items():
            text = text(s) if callable(text) else text
            write(root / path.format(s=s), text if isinstance(text, str) else json.dumps(text))
    return root


def lines(pattern):
    return lambda s: "".join(pattern.format(s=s, n=n) + "\r\n" for n in TRUTH[s])


NAMES = "cat\ndog\n"
LAYOUTS = {
    "ultralytics": (
        "images/{s}/{n}.png",
        "labels/{s}/{n}.txt",
        {
            "pets.yaml": "path: ../datasets/pets\ntrain: images/train\nval: [images/val]\ntest:\n"
            "names:\n  1: dog\n  0: cat\ndownload: |\n  raise SystemExit\n"
        },
    ),
    "roboflow yolo": (
        "{s}/images/{n}.png",
        "{s}/labels/{n}.txt",
        {
            "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
            "nc: 2\nnames: ['cat', 'dog']"
        },
    ),
    "another machine's yaml": (
        "images/{s}/{n}.png",
        "labels/{s}/{n}.txt",
        {"data.yaml": "train: C:\\me\\images\\train\nval: /content/images/val\nnames: [cat, dog]"},
    ),
    "yaml with lists": (
        "images/{s}/{n}.png",
        "labels/{s}/{n}.txt",
        {
            "data.yaml": "path: .\ntrain: train.txt\nval: val.txt\nnames: [cat, dog]",
            "{s}.txt": lines("data/images/{s}/{n}.png"),
        },
    ),
    "roboflow darknet": ("{s}/{n}.png", "{s}/{n}.txt", {"{s}/_darknet.labels": NAMES}),
    "roboflow voc": ("{s}/{n}.png", "{s}/{n}.xml"),
    "roboflow coco": (
        "{s}/{n}.png",
        None,
        {"{s}/_annotations.coco.json": lambda s: coco(TRUTH[s])},
    ),
    "labelimg": ("{s}_images/{n}.png", "{s}_labels/{n}.txt", {"{s}_labels/classes.txt": NAMES}),
    "darknet": (
        "obj/{s}{n}.png",
        "obj/{s}{n}.txt",
        {
            "obj.data": "classes = 2\ntrain = data/train.txt\nvalid = /gone/val.txt\n"
            "names = data/obj.names\nbackup = backup/",
            "obj.names": NAMES,
            "{s}.txt": lines("D:\\darknet\\data\\obj\\{s}{n}.png"),
        },
    ),
    "vocdevkit": (
        "VOC2007/JPEGImages/{s}{n}.png",
        "VOC2007/Annotations/{s}{n}.xml",
        {
            "VOC2007/ImageSets/Main/{s}.txt": lines("{s}{n}"),
            "VOC2007/ImageSets/Main/cat_{s}.txt": "val1 -1",
            "VOC2007/ImageSets/Main/trainval.txt": "train1\ntrain2\ntrain3\nval1\nval4",
            "VOC2007/ImageSets/Segmentation/test.txt": "train1",
        },
    ),
    "any folder of xml": ("{s}/photos/{s}{n}.png", "drawn/{s}{n}.xml"),
    "coco": (
        "{s}2017/{n}.png",
        None,
        {
            "annotations/instances_{s}2017.json": lambda s: coco(TRUTH[s]),
            "annotations/person_keypoints_{s}2017.json": lambda s: coco(TRUTH["val"]),
            "annotations/captions_{s}2017.json": {"images": [], "annotations": [{"caption": ""}]},
        },
    ),
    "coco from another machine": (
        "images/{s}/{n}.png",
        None,
        {"{s}.json": lambda s: coco(TRUTH[s], "C:\\Users\\me\\")},
    ),
    "cvat": (
        "images/{s}/{n}.png",
        None,
        {"annotations.xml": f"<annotations>{cvat('train')}{cvat('val')}</annotations>"},
    ),
}


read = listings_of


def assert_boxes(found, expected):
    np.testing.assert_allclose(found[:, :5], np.reshape(expected, (-1, 5)), atol=1e-6)


def assert_truth(listings):
    assert list(listings) == ["train", "validation"]
    for listing, pictures in zip(listings.values(), TRUTH.values()):
        assert (listing.task, listing.classes, len(listing)) == ("detect", CLASSES, len(pictures))
        for name, labels in zip(listing.names, listing.labels):
            assert labels.dtype == np.float32 and not labels[:, 5].any()
            assert_boxes(labels, fractions(pictures[name[-5]]))


@pytest.mark.parametrize("form", ["folder", "zip", "gztar"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_boxes(tmp_path, layout, form):
    source = lay_out(tmp_path / "outer" / "pets", *LAYOUTS[layout])
    names = read(source)["train"].names
    if form != "folder":
        source = shutil.make_archive(tmp_path / "pets", form, tmp_path / "outer")
        shutil.rmtree(tmp_path / "outer")
    for options in (None, DETECT):
        assert_truth(listings := read(source, options))
        assert listings["train"].names == names


@pytest.mark.parametrize(
    "layout, file", [("ultralytics", "pets.yaml"), ("darknet", "obj.data")], ids=["yaml", "data"]
)
def test_a_description_can_be_given(tmp_path, layout, file):
    source = lay_out(tmp_path / "pets", *LAYOUTS[layout]) / file
    assert_truth(read(source))
    assert class_names(source) == CLASSES


@pytest.mark.parametrize(
    "layout, part",
    [
        ("coco", "annotations/instances_val2017.json"),
        ("roboflow yolo", "val"),
        ("roboflow yolo", "val/images"),
        ("ultralytics", "images/val"),
    ],
)
def test_one_split_can_be_given_to_a_model(tmp_path, layout, part):
    source = lay_out(tmp_path, *LAYOUTS[layout]) / part
    (listing,) = read_for_model(source, CLASSES, "detect").values()
    assert len(listing) == 2 and listing.classes == CLASSES
    assert_boxes(listing.labels[1], fractions(TRUTH["val"]["4"]))


def one_picture(root, suffix, text, encoding="utf-8", names=NAMES):
    """The labels that `text` gives a picture, beside one with good labels."""
    for seed, name in enumerate("ab"):
        save(root / f"{name}.png", photo(seed, (WIDTH, HEIGHT)))
    write(root / f"a{suffix}", text, encoding)
    write(root / f"b{suffix}", (yolo if suffix == ".txt" else voc)(TRUTH["train"]["1"]))
    write(root / "classes.txt", names)
    return read(root)["train"].labels[0]


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("1 .5 .25 .2 .1\r\n", "utf-8-sig"),
        ("1 .5 .25 .2 .1\r\n\r\n", "utf-16"),
        ("1.0\t5e-1  0.25 0.2 0.1 # a dog", "utf-8"),
        ("1,0.5,0.25,0.2,0.1", "utf-8"),
        ("1, 0.5, 0.25, 0.2, 0.1", "utf-8"),
        ("1 0,5 0,25 0,2 0,1", "utf-8"),
        ("dog .5 .25 .2 .1", "utf-8"),
        ("1 .4 .25 .5 .2 .6 .3", "utf-8"),
    ],
)
def test_yolo_lines_as_people_save_them(tmp_path, text, encoding):
    assert_boxes(one_picture(tmp_path, ".txt", text, encoding), [1, 0.5, 0.25, 0.2, 0.1])


@pytest.mark.parametrize(
    "line, fault",
    [
        ("0 .5 .5 0 .1", "no area"),
        ("0 .5 .5 -.1 .1", "no area"),
        ("0 .5 .5 1e-9 .1", "no area"),
        ("0 .5 .5 nan .1", "not finite"),
        ("0 .1 .1 nan .2 .3 .3", "not finite"),
        ("0 40 20 10 10", "must be fractions"),
        ("2 .5 .5 .1 .1", "no class 2"),
        ("0.5 .5 .5 .1 .1", "class's number"),
        ("-1 .5 .5 .1 .1", "class's number"),
        ("bird .5 .5 .1 .1", "no class bird"),
        ("0 .5 .5 .1", "has 4 values"),
        ("0 .5 .5 .1 .1 45", "has 6 values"),
    ],
)
def test_a_bad_box_is_named_and_the_rest_is_kept(tmp_path, caplog, line, fault):
    labels = one_picture(tmp_path, ".txt", f"1 .5 .25 .2 .1\n\n{line}\n")
    assert_boxes(labels, [1, 0.5, 0.25, 0.2, 0.1])
    assert "a.txt:3: " in caplog.text and fault in caplog.text


def test_excesses_are_clipped_and_large_ones_named(tmp_path, caplog):
    labels = one_picture(tmp_path, ".txt", "0 .5 .5 1.02 1\n0 .9 .5 .4 .2")
    assert_boxes(labels, [[0, 0.5, 0.5, 1, 1], [0, 0.85, 0.5, 0.3, 0.2]])
    assert "a.txt:2: 25% of the box" in caplog.text and "a.txt:1" not in caplog.text


def test_mostly_bad_boxes_are_refused(tmp_path):
    with pytest.raises(DarkpyError, match=r"(?s)most labels.*a\.txt:3: "):
        one_picture(tmp_path, ".txt", "0 40 20 10 10\n" * 3)


def test_classes_that_count_from_one_are_refused(tmp_path):
    save(tmp_path / "a.png", noise(0))
    write(tmp_path / "a.txt", "1 .5 .5 .1 .1\n1 .2 .2 .1 .1\n2 .7 .7 .1 .1")
    write(tmp_path / "classes.txt", NAMES)
    with pytest.raises(DarkpyError, match=r"(?s)a\.txt:3: .*count from 1"):
        read(tmp_path)


def test_numbers_keep_their_places_without_names(tmp_path):
    save(tmp_path / "a.png", noise(0))
    write(tmp_path / "a.txt", "2 .5 .5 .1 .1")
    assert read(tmp_path)["train"].classes == ["0", "1", "2"]


def test_each_folder_counts_in_its_own_list_of_names(tmp_path):
    lay_out(tmp_path, *LAYOUTS["roboflow darknet"])
    write(tmp_path / "val/_darknet.labels", "dog\ncat")
    assert [labels[0, 0] for labels in read(tmp_path)["validation"].labels] == [1, 0]
    write(tmp_path / "val/classes.txt", NAMES)
    with pytest.raises(DarkpyError, match="name the classes, and disagree"):
        read(tmp_path)


def test_keypoints_are_no_polygon(tmp_path):
    write(tmp_path / "data.yaml", "names: [no, 007]\nkpt_shape: [1, 2]")
    save(tmp_path / "a.png", noise(0))
    write(tmp_path / "a.txt", "1 .5 .25 .2 .1 .9 .9")
    listing = read(tmp_path)["train"]
    assert listing.classes == ["no", "007"]
    assert_boxes(listing.labels[0], [1, 0.5, 0.25, 0.2, 0.1])


def test_voc_flags_parts_and_faults(tmp_path, caplog):
    part = "<difficult>1</difficult><part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    text = '\n<?xml version="1.0" encoding="utf-8"?>' + voc(
        [(1, 8.0, 4, 40, 20), (0, 5, 5, 5, 9)], extra=part
    )
    labels = one_picture(tmp_path, ".xml", text, "utf-16")
    np.testing.assert_allclose(labels, [[1, 0.3, 0.3, 0.4, 0.4, 1]], atol=1e-6)
    assert "a.xml:4: the box has no area" in caplog.text


def test_names_that_look_the_same_are_one_class(tmp_path):
    for name, label in zip("abc", ["café noir", "cafe\u0301\u00a0noir ", "Café noir"]):
        save(tmp_path / f"{name}.png", photo(0, (WIDTH, HEIGHT)))
        write(tmp_path / f"{name}.xml", voc([(0, 1, 1, 9, 9)]).replace("cat", label))
    with pytest.raises(DarkpyError, match="both `Café noir` and `café noir`"):
        read(tmp_path)
    assert read(tmp_path, net(label="voc"))["train"].classes == ["Café noir", "café noir"]


@pytest.mark.parametrize("entity", ['"cat"', 'SYSTEM "classes.txt"'])
def test_xml_entities_are_never_expanded(tmp_path, caplog, entity):
    text = f"<!DOCTYPE a [<!ENTITY e {entity}>]>" + voc([(0, 1, 1, 9, 9)]).replace("cat", "&e;")
    one_picture(tmp_path, ".xml", text)
    assert read(tmp_path)["train"].names == ["b.png"]
    assert "a.xml:1: XML with entities is not read" in caplog.text


def test_yaml_runs_no_code(tmp_path):
    lay_out(tmp_path, *LAYOUTS["roboflow yolo"])
    with (tmp_path / "data.yaml").open("a") as file:
        file.write(f"\ndownload: !!python/object/apply:os.mkdir ['{tmp_path}/ran']")
    assert_truth(read(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text, fault",
    [
        ("train: train\nnames: [cat, dog", r"data.yaml:2: the YAML is damaged"),
        ("train: train\nnc: 2\nnames: [cat dog]", "`nc` is 2, but there are 1"),
        ("train: train\nnames: {1: cat, 2: dog}", "must count from 0"),
        ("train: {a: b}\nnames: [cat]", "`train` must be text"),
        ("train: gone/training\nnames: [cat]", "no pictures at gone/training"),
        ("val: val", "has no `names`"),
    ],
)
def test_faults_of_a_yaml(tmp_path, text, fault):
    lay_out(tmp_path, *LAYOUTS["roboflow yolo"])
    with pytest.raises(DarkpyError, match=fault):
        read(write(tmp_path / "data.yaml", text))


def test_coco_crowds_outlines_and_faults(tmp_path, caplog):
    content = coco({**TRUTH["train"], "9": [(0, 1, 1, 5, 5)]})
    content["annotations"][0] |= {"iscrowd": 1, "image_id": "1", "category_id": 3.0}
    content["annotations"][2] |= {"bbox": [], "segmentation": [[0, 0, 20, 0, 20, 10]]}
    content["annotations"] += [
        {"id": 77, "image_id": 1, "category_id": 4, "bbox": [1, 1, 2, 2]},
        {"image_id": 8, "category_id": 3, "bbox": [1, 1, 2, 2]},
        {"image_id": 1, "category_id": 3, "bbox": [0.1, 0.1, 0.2, 0.2]},
    ]
    lay_out(tmp_path, "{s}/{n}.png", None, {"train/labels.json": content})
    labels = read(tmp_path)["train"].labels
    assert labels[0][:, 5].tolist() == [2, 0]
    assert_boxes(labels[1], fractions(TRUTH["train"]["2"]))
    for said in (
        "annotations[4], id 77: its `category_id`, 4",
        "`image_id`, 8",
        "first pixel",
        "1 of the 4 images of train/labels.json",
    ):
        assert said in caplog.text


@pytest.mark.parametrize(
    "text, fault",
    [
        ('{"images": [],\n"annotations": [', "x.json:2: the JSON is damaged"),
        ('{"images": [], "annotations": [{"bbox": []}]}', "`categories` is missing"),
        (json.dumps(coco({"77": [(0, 1, 1, 5, 5)]})), "pictures are not near it"),
    ],
)
def test_faults_of_a_json(tmp_path, text, fault):
    save(tmp_path / "a.png", noise(0))
    write(tmp_path / "x.json", text)
    with pytest.raises(DarkpyError, match=fault):
        read(tmp_path)


def test_two_catalogues_of_the_same_pictures_are_refused(tmp_path):
    files = {"train/old.json": coco(TRUTH["train"]), "train/new.json": coco(TRUTH["train"])}
    with pytest.raises(DarkpyError, match="give the right one"):
        read(lay_out(tmp_path, "{s}/{n}.png", None, files))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled", ["as stored", "upright"])
def test_boxes_follow_the_picture_upright(tmp_path, suffix, orientation, labelled):
    stored = Image.new("L", (WIDTH, HEIGHT))
    stored.paste(255, (8, 4, 40, 12))
    stored.getexif()[274] = orientation
    upright = ImageOps.exif_transpose(stored)
    save(tmp_path / f"a{suffix}", stored, exif=stored.getexif())
    seen = stored if labelled == "as stored" else upright
    write(tmp_path / "a.xml", voc([(0, *seen.getbbox())], seen.size))
    split = split_of(tmp_path, detector())
    assert split.sizes.tolist() == [[HEIGHT, WIDTH]]
    assert_boxes(split.labels[0], fractions([(0, *upright.getbbox())], *upright.size))


@pytest.mark.parametrize(
    "size, box",
    [
        ((0, 0), (8, 4, 40, 20)),
        ((160, 80), (16, 8, 80, 40)),
        ((20, 10), (8, 4, 40, 20)),
        ((500, 375), (8, 4, 40, 20)),
        ((400, 400), (40, 40, 200, 200)),
    ],
    ids=["none", "resized", "too small", "wrong", "stretched"],
)
def test_declared_sizes(tmp_path, caplog, size, box):
    assert_boxes(one_picture(tmp_path, ".xml", voc([(0, *box)], size)), [0, 0.3, 0.3, 0.4, 0.4])
    assert ("declare another size" in caplog.text) == (size != (0, 0))


def test_backgrounds_orphans_and_pictures_not_yet_labelled(tmp_path, caplog):
    lay_out(tmp_path, *LAYOUTS["roboflow darknet"])
    (tmp_path / "train/3.txt").unlink()
    write(tmp_path / "train/gone.txt", "0 .5 .5 .1 .1")
    fill(tmp_path, {"test": 2})
    for name in "abc":
        save(tmp_path / f"val/{name}.png", noise(0))
    with pytest.raises(DarkpyError, match=r"(?s)4 of the 8 images.*=skip.*=background"):
        read(tmp_path)
    assert [len(one) for one in read(tmp_path, net(unlabelled="skip")).values()] == [2, 2]
    backgrounds = read(tmp_path, net(unlabelled="background")).values()
    assert [len(one.targets.backgrounds()) for one in backgrounds] == [1, 3]
    for said in ("gone.txt", "2 images, such as test/0.png", "4 images, such as train/3.png"):
        assert said in caplog.text


@pytest.mark.parametrize("given", ["", "data.yaml"])
def test_labels_that_are_not_found_show_the_paths_tried(tmp_path, given):
    lay_out(tmp_path, *LAYOUTS["roboflow yolo"])
    for split in TRUTH:
        shutil.rmtree(tmp_path / split / "labels")
    with pytest.raises(DarkpyError) as error:
        read(tmp_path / given, DETECT)
    for folder in ("images", "labels"):
        assert str(tmp_path / "train" / folder / "1.txt") in str(error.value)


def test_stray_label_files_among_classes_need_the_task_to_be_named(tmp_path, caplog):
    fill(tmp_path, {"cat": 3, "dog": 3})
    write(tmp_path / "cat/0.txt", "0 .5 .5 .1 .1")
    write(tmp_path / "cat/1.xml", voc([(0, 1, 1, 5, 5)]))
    write(tmp_path / "labels/cat/2.txt", "0 .5 .5 .1 .1")
    write(tmp_path / "settings.json", '{"size": [')
    write(tmp_path / "ci.yml", "names: [")
    for number in range(3):
        write(tmp_path / f"dog/{number}.txt", "a photo of a dog, 1 2 3")
    with pytest.raises(DarkpyError, match="--set task=classify"):
        read(tmp_path)
    assert read(tmp_path, net(task="classify"))["train"].classes == CLASSES
    assert "cat/1.xml" in caplog.text and "5 label files" in caplog.text


def test_class_folders_with_boxes_have_two_readings(tmp_path):
    for picture in fill(tmp_path, {"cat": 3, "dog": 3}).rglob("*.png"):
        write(picture.with_suffix(".txt"), "0 .5 .5 .1 .1")
    with pytest.raises(DarkpyError, match=r"(?s)task=detect.*task=classify"):
        read(tmp_path)
    assert read(tmp_path, tasks=CLASSIFIER)["train"].classes == CLASSES
    assert dataset_of(tmp_path, detector()).classes == ["0"]


@pytest.mark.parametrize("key", ["labels", "names"])
def test_a_classifier_reads_a_data_file_as_ever(tmp_path, key):
    pictures = sorted(fill(tmp_path, {"cat": 3, "dog": 3}).rglob("*.png"))
    for picture in pictures:
        write(picture.with_suffix(".txt"), "0 .5 .5 .1 .1")
    write(tmp_path / "pets.list", NAMES)
    write(tmp_path / "train.list", "\n".join(map(str, pictures)))
    source = write(tmp_path / "pets.data", f"train=train.list\n{key}=pets.list")
    assert read(source, tasks=CLASSIFIER)["train"].task == "classify"
    assert dataset_of(source, detector()).task == "detect"


@pytest.mark.parametrize("keys", [{}, {"task": "multilabel"}])
@pytest.mark.parametrize(
    "layout, file",
    [("roboflow yolo", ""), ("ultralytics", "pets.yaml"), ("darknet", "obj.data"), ("coco", "")],
)
def test_a_classifier_is_refused_boxes(tmp_path, layout, file, keys):
    with pytest.raises(DarkpyError, match="has boxes.*which the cfg or the keys rule out"):
        read(lay_out(tmp_path, *LAYOUTS[layout]) / file, net(**keys), CLASSIFIER)


def test_a_detector_is_refused_classes(tmp_path):
    arrays = noise(0, (4, 8, 8, 3)), [0, 1, 0, 1]
    for source in (fill(tmp_path, {"cat": 2, "dog": 2}), arrays):
        with pytest.raises(DarkpyError, match="task=classify, which the cfg"):
            dataset_of(source, detector())


@pytest.fixture
def many(tmp_path):
    """Forty pictures, of which each tenth has a dog and each seventh nothing."""
    root = tmp_path / "many"
    for i in range(40):
        save(root / f"{i}.png", photo(i))
        write(root / f"{i}.txt", "0 .5 .5 .2 .2\n" * (i % 7 > 0) + "1 .3 .3 .1 .1" * (i % 10 == 1))
    write(root / "classes.txt", "cat\ndog\nunicorn")
    return root


def test_held_out_images_have_each_class_and_keep_copies_together(many, caplog):
    for i in range(40):  # Roboflow's crops need not look alike, nor have the same classes
        save(many / f"{i}_png.rf.a.png", photo(100 + i))
        save(many / f"{i}_png.rf.b.png", photo(200 + i))
        write(many / f"{i}_png.rf.a.txt", "0 .5 .5 .2 .2")
        write(many / f"{i}_png.rf.b.txt", "")
        save(many / f"{i}_mirrored.jpg", ImageOps.mirror(photo(i)))
        shutil.copy(many / f"{i}.txt", many / f"{i}_mirrored.txt")
    dataset = dataset_of(many, detector(validation=0.25))
    assert (
        dataset.validation.targets.counts()[:2].all() and dataset.train.targets.counts()[:2].all()
    )
    held = set(dataset.division.held_out)
    for i in range(40):
        assert (f"{i}.png" in held) == (f"{i}_mirrored.jpg" in held)
        assert (f"{i}_png.rf.a.png" in held) == (f"{i}_png.rf.b.png" in held)
    assert "no examples to learn from:\n  unicorn" in caplog.text
    again = dataset_of(many, detector(), division=dataset.division).validation
    assert again.names == dataset.validation.names


def test_folds_and_strata_go_by_the_rarest_class(many):
    dataset = dataset_of(many, detector(folds=4))
    has_dog = np.array([(labels[:, 0] == 1).any() for labels in dataset.train.labels])
    assert sorted(dataset.folds[has_dog]) == [0, 1, 2, 3]
    assert sorted(np.bincount(dataset.train.strata)) == [4, 5, 31]


@pytest.mark.parametrize("turn", Image.Transpose, ids=lambda turn: turn.name)
def test_a_turned_copy_is_left_out_of_validation(many, turn):
    whole = shutil.move(many, many.with_name("pets") / "train").parent
    mask = Image.new("L", (96, 64))
    mask.paste(255, (8, 4, 40, 12))
    write(whole / "train/2.txt", "0 .25 .125 .3333 .125")
    save(whole / "val/copy.png", photo(2).transpose(turn))
    save(whole / "val/new.png", photo(99))
    turned = mask.transpose(turn)
    (box,) = fractions([(0, *turned.getbbox())], *turned.size)
    for name in ("copy", "new"):
        write(whole / f"val/{name}.txt", " ".join(map(str, box)))
    assert dataset_of(whole, detector()).validation.names == ["val/new.png"]


def test_a_fixed_cameras_pictures_validate_and_test(tmp_path):
    for i in range(40):
        scene, split = photo(0), "test" if i % 4 == 0 else "train"
        scene.putpixel((2 * i, i), (255, 0, 0))
        save(tmp_path / split / f"{i}.png", scene)
        write(tmp_path / split / f"{i}.txt", f"0 {i / 45 + 0.05} .3 .05 {0.05 + i / 100}")
    dataset = dataset_of(tmp_path, detector())
    assert len(dataset.validation) == 3
    seen = TrainingChecksums.from_bytes(TrainingChecksums.in_training(dataset).to_bytes())
    assert len(seen.left_out_of(dataset.test, silent)) == 10


def test_an_edited_box_is_read_anew_and_noticed(many):
    before = dataset_of(many, detector(validation=0))
    assert dataset_of(many, detector(validation=0)).changes_since(before.fingerprint()) == []
    write(many / "2.txt", "0 .5 .5 .2 .3\n")
    after = dataset_of(many, detector(validation=0))
    assert_boxes(after.train.labels[after.train.names.index("2.png")], [0, 0.5, 0.5, 0.2, 0.3])
    assert "labels were edited" in after.changes_since(before.fingerprint())[0]


def test_training_images_are_known_again(many):
    dataset = dataset_of(many, detector())
    seen = TrainingChecksums.from_bytes(TrainingChecksums.in_training(dataset).to_bytes())
    everything = split_of(many, detector())
    assert seen.left_out_of(everything, silent).names == dataset.validation.names


def test_classes_are_numbered_as_the_models(many):
    split = split_of(many, detector(), classes=["dog", "bird", "cat"])
    assert_boxes(split.labels[split.names.index("2.png")], [2, 0.5, 0.5, 0.2, 0.2])
    with pytest.raises(DarkpyError, match="classes that the model lacks"):
        split_of(many, detector(), classes=["ant", "bee", "cat"])


def test_the_data_command_counts_boxes(tmp_path):
    source = str(lay_out(tmp_path, *LAYOUTS["coco"]))
    overview = json.loads(CliRunner().invoke(data_command, [source, "--json"]).stdout)
    assert (overview["task"], overview["classes"]) == ("detect", CLASSES)
    train = overview["splits"]["train"]
    assert (train["images"], train["counts"], train["backgrounds"]) == (3, {"cat": 1, "dog": 2}, 1)
    assert "all boxes 3 2" in " ".join(CliRunner().invoke(data_command, [source]).stdout.split())
