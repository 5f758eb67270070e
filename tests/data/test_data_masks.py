"""Finding masks: as pictures that pair with pictures, or as outlines to be drawn."""

import json
from pathlib import Path

import numpy as np
import pytest
from data_helpers import noise, save
from test_data_plans import BUGS, coco, labelled, pictures, put, reading

from darkpy.errors import DarkpyError

TRUTH = np.pad(np.ones((10, 12), np.uint8), [(5, 5), (4, 24)])  # as the box of test_data_plans
SQUARE = [4, 5, 16, 5, 16, 15, 4, 15]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pairs(picture="images/{}.jpg", mask="masks/{}.png", pixels=TRUTH * 255, count=4):
    pictures(picture, count)
    for i in range(count):
        save(Path("d", mask.format(i)), pixels)


def assert_masks(listing, number=lambda row: 1):
    assert len(listing) == 4
    for row, mask in enumerate(listing.labels):
        assert np.array_equal(mask.array(), TRUTH * number(row))


@pytest.mark.parametrize(
    "picture, mask",
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("image/{}.png", "label/{}.png"),
        ("slides/{}.jpg", "drawn/{}.png"),
        ("{}.jpg", "{}.png"),
        ("a{}.png", "a{}_mask.png"),
        ("image_{}.png", "mask_{}.png"),
        ("scans/{}.png", "truth/{}_L.png"),
        ("p{}/image.png", "p{}/mask.png"),
    ],
)
def test_masks_pair_with_their_pictures(picture, mask):
    pairs(picture, mask)
    plan, listings = reading(task="segment" if picture.startswith("p{}") else "")
    assert (plan.task, plan.classes) == ("segment", ["background", "object"])
    assert_masks(listings["train"])


def test_splits_come_from_folders_or_from_the_lists_for_segmentation():
    for split in ("train", "val"):
        pairs(f"{split}/{split}{{}}.png", f"{split}annot/{split}{{}}.png", TRUTH)
    assert {split: len(one) for split, one in reading()[1].items()} == {"train": 4, "validation": 4}
    put("ImageSets/Segmentation/test.txt", "train0")
    put("ImageSets/Main/test.txt", "train1\ntrain2")
    assert [len(one) for one in reading()[1].values()] == [3, 4, 1]


@pytest.mark.parametrize(
    "name, text, pixels",
    [
        ("classes.txt", "soil\nleaf 2", TRUTH),
        ("class_names.txt", "0 soil\n1 leaf 2", TRUTH),
        ("_classes.csv", "Pixel Value, Class\n0, soil\n1, leaf 2", TRUTH),
        (
            "class_dict.csv",
            "name,r,g,b\nsoil,0,0,0\nleaf 2,0,128,0",
            TRUTH[..., None] * [0, 128, 0],
        ),
        (
            "labelmap.txt",
            "# label:color\nsoil:0,0,0::\nleaf 2:9,0,0::",
            TRUTH[..., None] * [9, 0, 0],
        ),
        (
            "class_dict.csv",
            'Classes\n"b";"g";"r";"name"\n;;;\n"0";"0";"0";"soil"\n"0";"0";"9.0";"leaf 2"',
            TRUTH[..., None] * [9, 0, 0],
        ),
        (
            "class_dict.csv",
            "name,r,g,b,pixels\nsoil,0,0,0,70\nleaf 2,0,128,0,30\nTotal,0,128,0,100",
            TRUTH[..., None] * [0, 128, 0],
        ),
        ("classes.csv", "color,name\n#000000,soil\n#008000,leaf 2", TRUTH[..., None] * [0, 128, 0]),
        ("label_colors.txt", "0 0 0\tsoil\n0 128 0\tleaf 2", TRUTH[..., None] * [0, 128, 0]),
    ],
)
def test_a_file_names_the_classes(name, text, pixels):
    pairs(pixels=pixels.astype(np.uint8))
    put(name, text)
    plan, listings = reading()
    assert plan.classes == ["soil", "leaf 2"]
    assert_masks(listings["train"])


@pytest.mark.parametrize(
    "picture, mask",
    [("{}_sat.jpg", "{}_mask.png"), ("left/ulm_{}_left8bit.png", "fine/ulm_{}_fine_ids.png")],
)
def test_names_that_differ_after_their_numbers(picture, mask):
    pairs(picture, mask)
    assert_masks(reading()[1]["train"])


def test_ignored_values():
    pairs(pixels=np.where(np.arange(40) > 30, 2, TRUTH).astype(np.uint8))
    plan, listings = reading(ignore="2")
    assert len(plan.classes) == 2 and (listings["train"].labels[0].array()[:, 31:] == 255).all()


def test_pictures_without_masks():
    pairs()
    pictures("images/todo{}.jpg", 2)
    with pytest.raises(DarkpyError, match="todo0"):
        reading()
    assert_masks(reading(unlabelled="skip")[1]["train"])
    *_, last = reading(unlabelled="background")[1]["train"].labels
    assert last.size == (40, 20) and not last.array().any()


def test_of_two_masks_for_a_picture_the_label_key_chooses():
    pairs("JPEGImages/{}.jpg", "SegmentationClass/{}.png", TRUTH)
    pairs("JPEGImages/{}.jpg", "SegmentationObject/{}.png", 1 - TRUTH)
    with pytest.raises(DarkpyError, match="label=SegmentationClass"):
        reading()
    assert_masks(reading(label="SegmentationClass")[1]["train"])


def test_a_few_masks_among_many_class_folders_that_are_numbered_anew():
    for name in "abcdefghij":
        pictures(name + "/{}.jpg", 3)
    save(Path("d/e/1.png"), TRUTH * 255)
    assert len(reading(task="classify")[1]["train"]) == 30


def test_class_folders_that_are_numbered_anew_have_no_masks():
    for seed in range(8):
        save(Path(f"d/{('mask', 'face')[seed % 2]}/{seed // 2}.png"), noise(seed))
    assert reading()[0].classes == ["face", "mask"]


def as_yolo():
    labelled(line="{number} 0.1 0.25 0.4 0.25 0.4 0.75 0.1 0.75")


def as_labelme():
    for i, _, bug in pictures("p{}.jpg"):
        shape = {"label": bug, "points": np.reshape(SQUARE, (4, 2)).tolist()}
        put(f"p{i}.json", {"shapes": [shape], "imageWidth": 40, "imageHeight": 20})


def as_coco():
    put("all.json", coco(pictures("p{}.jpg"), segmentation=[SQUARE]))


def as_run_lengths():
    counts = [4 * 20 + 5, *[10, 10] * 11, 10, 5 + 24 * 20]  # down the columns
    put("all.json", coco(pictures("p{}.jpg"), segmentation={"size": [20, 40], "counts": counts}))


def as_cvat():
    shape = '<image name="{}"><polygon label="{}" points="4,5;16,5;16,15;4,15"/></image>'
    shapes = "".join(shape.format(name, bug) for _, name, bug in pictures("p{}.jpg"))
    put("all.xml", f"<annotations>{shapes}</annotations>")


@pytest.mark.parametrize("make", [as_yolo, as_labelme, as_coco, as_run_lengths, as_cvat])
def test_outlines_train_a_detector_unless_the_task_asks_for_masks(make):
    make()
    plan = reading()[0]
    assert plan.task == "detect" and "task=segment" in json.dumps(plan.left_out)
    plan, listings = reading(task="segment")
    assert plan.classes == listings["train"].classes == ["background", *BUGS]
    assert_masks(listings["train"], lambda row: 1 + row % 2)


def test_plain_boxes_give_no_masks_and_yield_to_them_only_for_that_task():
    labelled("images/p{}.jpg", "labels/p{}.txt", names="")
    with pytest.raises(DarkpyError, match="has boxes"):
        reading(task="segment")
    pairs("images/p{}.jpg", "masks/p{}.png")
    assert reading()[0].task == "detect"
    assert_masks(reading(task="segment")[1]["train"])
