"""Both mAPs, and each class's AP, against pycocotools."""

import numpy as np
import pytest
from pycocotools import mask as masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from darkpy import boxes
from darkpy.config import parse_config
from darkpy.data.formats.masks import draw_mask
from darkpy.data.pictures.images import View
from darkpy.tasks.detect import Detect

pytestmark = pytest.mark.peer

CLASSES, IMAGES, SLOTS = 4, 40, 600
CFG = """[net]\nwidth=32\nheight=32\nchannels=3\nresize={}
[convolutional]\nfilters=auto\nsize=1\nactivation=linear\n[yolo]\nclasses=auto\nanchors=8,8\n"""


def made_up_image(rng, size, resize):
    """Truths of all classes but the last, some of them crowds, and slots near them or anywhere."""
    count = rng.integers(12)
    corners = np.sort(rng.random((count, 2, 2)), axis=1).reshape(count, 4)
    flags = boxes.CROWD * (rng.random(count) < 0.15)
    truths = np.column_stack(
        [rng.integers(CLASSES - 1, size=count), boxes.from_corners(corners), flags]
    )
    slots = rng.random((SLOTS, 5 + CLASSES)) * [1, 1, 0.3, 0.3, 0.5, *[1] * CLASSES]
    for slot, truth in zip(slots, np.repeat(truths, 3, axis=0)):
        slot[:4] = truth[1:5] + rng.normal(0, 0.08, 4) * np.tile(truth[3:5], 2)
        slot[4], slot[5 + int(truth[0])] = rng.uniform(0.3, 1), 1
    slots[:, :4] = boxes.to_input(slots[:, :4], boxes.place_in_input(size, View(32, 32, 3, resize)))
    return truths.astype(np.float32), slots.astype(np.float32).ravel()


def annotation(image, label, corners, **more):
    left, top, right, bottom = map(float, corners)
    box = [left, top, right - left, bottom - top]
    return {"image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], **more}


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_the_maps_are_those_of_pycocotools_for_the_boxes_of_predict(resize):
    rng, task = np.random.default_rng(0), Detect(parse_config(CFG.format(resize)), CLASSES)
    sizes, labels = rng.integers(200, 600, (IMAGES, 2)), np.empty(IMAGES, object)
    outputs = np.empty((IMAGES, SLOTS * (5 + CLASSES)), np.float32)
    for image, size in enumerate(sizes):
        labels[image], outputs[image] = made_up_image(rng, size, resize)
    ours = task.evaluate("test", outputs, labels, sizes)

    truths = [
        annotation(image, int(row[0]), corners * np.tile(sizes[image], 2), iscrowd=int(row[5] > 0))
        for image, rows in enumerate(labels)
        for row, corners in zip(rows, boxes.to_corners(rows[:, 1:5]))
    ]
    found = [
        annotation(image, int(label), box, score=score)
        for image, answer in enumerate(task.decoder(1, 0.001)(outputs, sizes))
        for label, score, box in answer.detections
    ]
    assert sum(x["iscrowd"] for x in truths) > 10 and len(found) > 100 * CLASSES * IMAGES
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(IMAGES)],
        "categories": [{"id": label} for label in range(CLASSES)],
        "annotations": [x | {"id": number} for number, x in enumerate(truths, 1)],
    }
    coco.createIndex()
    theirs = COCOeval(coco, coco.loadRes(found), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()

    assert 0.1 < ours.map < ours.map50 < 0.95
    assert [ours.map, ours.map50] == pytest.approx(theirs.stats[:2], abs=1e-6)
    by_class = theirs.eval["precision"][0, :, :-1, 0, -1].mean(axis=0)
    assert [c.ap50 for c in ours.classes[:-1]] == pytest.approx(by_class, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_run_length_codes_and_outlines_are_drawn_as_by_pycocotools(seed):
    rng = np.random.default_rng(seed)
    pixels = (rng.random((9, 7)) < 0.3).repeat(rng.integers(1, 60, 9), 0).repeat(20, 1)
    code = masks.encode(np.asfortranarray(pixels, np.uint8))
    code["counts"] = code["counts"].decode()
    assert (draw_mask(pixels.shape[::-1], [(1, code)]).array() == pixels).all()

    outline = rng.uniform(-20, 220, (7, 2))
    theirs = masks.decode(masks.frPyObjects([outline.ravel().tolist()], 150, 200))[..., 0]
    assert np.mean(draw_mask((200, 150), [(1, [outline])]).array() != theirs) < 0.005
