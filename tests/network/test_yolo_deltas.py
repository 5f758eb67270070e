"""One head's gradients, against Darknet's rules written out again, with numerical derivatives."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

from darkpy.config import parse_config
from darkpy.config.parser import render_section
from darkpy.layers import build_layers

INPUT, GRID, CLASSES = np.array([96, 64]), np.array([6, 4]), 3
ANCHORS = np.array([[4, 5], [10, 14], [23, 17], [30, 40], [70, 50]])
DEFAULTS = {
    "iou_loss": "mse", "ignore_thresh": 0.5, "truth_thresh": 1, "iou_thresh": 1,
    "iou_normalizer": 0.75, "obj_normalizer": 1, "scale_x_y": 1, "label_smooth_eps": 0,
    "max_delta": np.inf, "new_coords": 0, "objectness_smooth": 0,
}  # fmt: skip
MASK, OTHER_MASK = [1, 2, 3], [4]  # no head has anchor 0


def gradient(keys, scores, truths):
    """Of one image's loss, as (rows, columns, anchors, 5 + classes)."""
    shared = {"num": 5, "anchors": ANCHORS.ravel().tolist(), "classes": CLASSES}
    sections = [
        ("net", {"width": INPUT[0], "height": INPUT[1], "channels": 1}),
        ("conv", {"filters": "auto", "stride": 16}),
        ("yolo", shared | keys | {"mask": MASK}),
        ("route", {"layers": 0}),
        ("conv", {"filters": "auto"}),
        ("yolo", shared | {"mask": OTHER_MASK}),
    ]
    head = build_layers(parse_config("".join(render_section(*each) for each in sections)))[1]
    head.arrays |= {"targets": truths.reshape(1, 1, 1, -1), "losses": np.zeros(1)}
    head.forward(scores.reshape(1, 4, 6, -1), training=True)
    return head.backward(1.0)[0].reshape(scores.shape)


def measures(box, truth):
    """IoU; GIoU's penalty; the centres' squared distance; and the hull's squared diagonal."""
    lows, highs = ([b[:2] + sign * b[2:] / 2 for b in (box, truth)] for sign in (-1, 1))
    both = np.maximum(np.minimum(*highs) - np.maximum(*lows), 0).prod()
    union, hull = box[2:].prod() + truth[2:].prod() - both, np.maximum(*highs) - np.minimum(*lows)
    distance = ((box - truth)[:2] ** 2).sum()
    return np.array([both / union, 1 - union / hull.prod(), distance, (hull**2).sum()])


def box_delta(k, t, box, truth, cell, anchor):
    if k["iou_loss"] == "mse":
        ratio = truth[2:] * INPUT / anchor
        sizes = np.sqrt(ratio / 4) if k["new_coords"] else np.log(ratio)
        target, value = [*truth[:2] * GRID - cell, *sizes], [*box[:2] * GRID - cell, *t[2:4]]
        return k["iou_normalizer"] * (2 - truth[2:].prod()) * np.subtract(target, value)
    iou, _, d2, c2 = measures(box, truth)
    steps = [measures(box + e, truth) - measures(box - e, truth) for e in 1e-7 * np.eye(4)]
    d_iou, d_penalty, d_d2, d_c2 = np.transpose(steps) / 2e-7
    g = (d_iou - (k["iou_loss"] == "giou") * d_penalty) * [1, 1, 2, 2]
    if k["iou_loss"] in ("diou", "ciou"):
        g += -d_d2 / c2 + d2 * d_c2 / c2**2 * [-1, -1, 1, 1]
    if k["iou_loss"] == "ciou":
        a = np.arctan(truth[2] / truth[3]) - np.arctan(box[2] / box[3])
        v = 4 * a**2 / np.pi**2
        g[2:] += 8 * a / np.pi**2 * v / (1 - iou + v) * np.array([box[3], -box[2]])
    g[2:] *= 1 if k["new_coords"] else np.exp(t[2:4])
    return np.clip(k["iou_normalizer"] * g, -k["max_delta"], k["max_delta"])


def darknet_deltas(k, scores, truths):
    given = defaultdict(list)  # by row, column and anchor
    for truth in truths:
        sizes = np.c_[np.zeros((5, 2)), ANCHORS / INPUT]
        likeness = [measures(size, np.r_[0, 0, truth[3:]])[0] for size in sizes]
        best = max(MASK + OTHER_MASK, key=likeness.__getitem__)
        column, row = (truth[1:3] * GRID).astype(int)
        for a, anchor in enumerate(MASK):
            if anchor == best or likeness[anchor] > k["iou_thresh"]:
                given[row, column, a].append(truth)

    deltas, z = np.zeros_like(scores), k["scale_x_y"]
    for at in np.ndindex(scores.shape[:3]):
        t, delta, cell, anchor = scores[at], deltas[at], at[1::-1], ANCHORS[MASK[at[2]]]
        p = t if k["new_coords"] else 1 / (1 + np.exp(-t))
        size = 4 * t[2:4] ** 2 if k["new_coords"] else np.exp(t[2:4])
        box = np.r_[(cell + z * p[:2] - (z - 1) / 2) / GRID, size * anchor / INPUT]
        ious = np.array([measures(box, truth[1:])[0] for truth in truths])
        mine = given[at] + [truths[ious.argmax()]] * int(ious.max() > k["truth_thresh"])
        objectness = 0
        if mine:
            fits = [measures(box, truth[1:])[0] for truth in mine]
            objectness = max(fits) if k["objectness_smooth"] else 1
            hot, eps = np.isin(range(CLASSES), [x[0] for x in mine]), k["label_smooth_eps"]
            delta[5:] = hot * (1 - eps) + eps / 2 - p[5:]
            delta[:4] = sum(box_delta(k, t, box, truth[1:], cell, anchor) for truth in mine)
            delta[:4] /= hot.sum() if k["iou_thresh"] < 1 else 1
        elif ious.max() > k["ignore_thresh"] and p[5:].max() > 0.25:
            objectness = ious.max() if k["objectness_smooth"] else p[4]
        delta[4] = k["obj_normalizer"] * (objectness - p[4])
    return deltas


def random_case(rng):
    scores = rng.normal([0] * 5 + [-1.5] * CLASSES, 1, (4, 6, 3, 5 + CLASSES))
    sizes = np.exp(rng.uniform(np.log(0.02), np.log(0.7), (12, 2)))
    truths = np.c_[rng.integers(CLASSES, size=12), rng.uniform(0.02, 0.98, (12, 2)), sizes]
    truths[:2, 1:] = truths[2:4, 1:] * 1.001  # these share slots,
    truths[:4, 0] = 0, 1, 0, 2  # with the same class and with another
    return scores, truths


SETTINGS = [
    {},
    {"iou_normalizer": 0.07, "scale_x_y": 1.2, "iou_thresh": 0.213, "max_delta": 0.3},
    {"ignore_thresh": 0.2, "truth_thresh": 0.45, "label_smooth_eps": 0.1, "obj_normalizer": 0.4},
    {"new_coords": 1, "scale_x_y": 2, "objectness_smooth": 1, "ignore_thresh": 0.3},
    {"cls_normalizer": 0.5},  # which changes nothing
]


@pytest.mark.parametrize(
    "kind, keys", list(itertools.product(["mse", "iou", "giou", "diou", "ciou"], SETTINGS))
)
def test_darknets_deltas(kind, keys):
    keys, (scores, truths) = keys | {"iou_loss": kind}, random_case(np.random.default_rng(3))
    scores = 1 / (1 + np.exp(-scores)) if keys.get("new_coords") else scores
    expected = -darknet_deltas(DEFAULTS | keys, scores, truths)
    padded = np.r_[truths, np.zeros((3, 5))]
    np.testing.assert_allclose(gradient(keys, scores, padded), expected, rtol=1e-6, atol=1e-7)


def test_a_truth_larger_than_the_input_still_makes_boxes_grow():
    scores = np.zeros((4, 6, 3, 8))
    dx = gradient({"iou_thresh": 0}, scores, np.array([[0, 0.5, 0.5, 2, 2]]))
    assert (dx[2, 3, :, 2:4] < 0).all()


def taught(keys, *truth):
    """The slots whose classes get a gradient, as (row, column, anchor)."""
    dx = gradient(keys, np.zeros((4, 6, 3, 8)), np.array([truth]))
    return {(row, column, MASK[a]) for row, column, a in np.argwhere(dx[..., 5]).tolist()}


def test_a_truth_whose_best_anchor_has_no_head_is_still_learnt():
    assert taught({}, 0, 0.3, 0.3, *ANCHORS[0] / INPUT) == {(1, 1, 1)}


def test_darkpys_loss_teaches_like_anchors_in_the_three_nearest_cells():
    own, cells = {"loss": "darkpy"}, [(1, 1), (1, 2), (0, 1)]
    assert taught(own, 0, 0.3, 0.3, *(8, 8) / INPUT) == {(*c, a) for c in cells for a in (1, 2)}
    assert taught(own, 0, 0.3, 0.3, *(1, 1) / INPUT) == {(*cell, 1) for cell in cells}
    assert taught(own, 0, 1.0, 0.0, *(1, 1) / INPUT) == {(0, 5, 1)}  # in a corner


@pytest.mark.parametrize(
    "row", [(3, 0.5, 0.5, 0.2, 0.2), (-1, 0.5, 0.5, 0.2, 0.2), (0, 0, 0, 0, 0)]
)
def test_a_row_that_is_no_box_teaches_nothing(row):
    assert taught({}, *row) == set()
