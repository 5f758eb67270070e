"""Box arithmetic, suppression, matching and AP, on cases that can be worked by hand."""

from dataclasses import replace

import numpy as np
import pytest
from detectors import CFG

from darkpy import boxes
from darkpy.config import parse_config
from darkpy.tasks.detect import Detect
from darkpy.tasks.detect.detections import (
    CANDIDATES,
    DARKNET,
    Rule,
    candidates,
    likeliest,
    suppress,
)
from darkpy.training.session import is_clearly_better

A, B, C = (0.2, 0.2, 0.2, 0.2), (0.7, 0.7, 0.2, 0.2), (0.2, 0.7, 0.2, 0.2)


def task(rule=None, **overrides):
    detect = Detect(parse_config(CFG, overrides=overrides), 2)
    detect.rule = rule or detect.rule
    return detect


def slots(*found):
    """From `class, box, score`."""
    rows = [[*box, 1, *(score * (np.arange(2) == label))] for label, box, score in found]
    return np.array(rows, np.float32).reshape(1, -1)


def judge(found, truths, rule=None):
    """One image, whose truths are `class, box, flag`."""
    labels = np.empty(1, object)
    labels[0] = np.array([[k, *box, flag] for k, box, flag in truths], np.float32).reshape(-1, 6)
    return task(rule).evaluate("test", slots(*found), labels, np.array([[96, 64]]))


def test_iou_by_hand():
    a, b = boxes.from_corners(np.array([[0.0, 0, 4, 2], [2, 1, 6, 3]]))
    assert boxes.iou(a, b) == pytest.approx(2 / 14) and boxes.iou(a, a) == 1
    assert boxes.iou(a * 0, a * 0) == 0
    assert boxes.shape_iou(np.array([4, 2]), np.array([2, 4])) == pytest.approx(4 / 12)


def test_k_means_finds_the_clusters_and_survives_too_few_sizes():
    centres = np.array([[10, 10], [60, 15], [20, 80]])
    sizes = np.repeat(centres, 50, axis=0) + np.random.default_rng(0).normal(0, 0.5, (150, 2))
    assert np.abs(boxes.k_means_anchors(sizes, 3) - centres).max() < 0.3
    assert boxes.k_means_anchors(np.array([[3, 4]]), 2).tolist() == [[3, 4], [3, 4]]


@pytest.mark.parametrize("beta", [0, 0.6, 1.5])
def test_suppression_is_that_of_the_formula(beta):
    found = candidates(np.random.default_rng(0).uniform(0.1, 0.9, (150, 8)).astype("f"), 0.1)
    kept = []
    for row in found:
        rivals = np.array([k[1:5] for k in kept if k[0] == row[0]]).reshape(-1, 4)
        a, b = boxes.to_corners(row[1:5]), boxes.to_corners(rivals)
        hull = np.maximum(a[2:], b[:, 2:]) - np.minimum(a[:2], b[:, :2])
        apart = ((row[1:3] - rivals[:, :2]) ** 2).sum(axis=1) / (hull**2).sum(axis=1)
        if (boxes.iou(row[1:5], rivals) - (apart**beta if beta else 0) <= 0.45).all():
            kept.append(row)
    assert 20 < len(kept) < len(found)
    assert np.array_equal(suppress(found, 0.45, beta, 1000), kept)


@pytest.mark.parametrize(
    ("keys", "count"),
    [({}, 1), ({"5.nms_kind": "greedynms"}, 2), ({"5.nms_kind": "diounms", "5.beta_nms": 2}, 1)],
)
def test_the_last_heads_kind_of_suppression_counts(keys, count):
    pair = slots((0, A, 0.9), (0, (0.265, 0.2, 0.2, 0.2), 0.8))  # IoU 0.51; (d²/c²)^0.6 is 0.14
    (answer,) = task(**keys).decoder(1, None)(pair, np.array([[100, 100]]))
    assert len(answer.detections) == count


def test_a_flood_of_boxes_is_cut_to_the_likeliest():
    flood = np.random.default_rng(0).uniform(0.001, 1, (20_000, 9)).astype("f")
    flood[:, 2:4] = 0.001
    found, scores = candidates(flood, 0), np.sort(flood[:, 4:5] * flood[:, 5:], None)[::-1]
    assert np.array_equal(found[:, 5], scores[:CANDIDATES])
    assert np.array_equal(likeliest(flood), found[:1])
    assert np.bincount(suppress(found, 0.45, 0, 100)[:, 0].astype(int)).tolist() == [100] * 4


def test_a_letterboxed_box_goes_back_to_the_original_and_ends_at_its_edges():
    decode = task(resize="letterbox").decoder(1, None)
    (answer,) = decode(slots((1, (0.25, 0.375, 0.75, 0.125), 0.5)), np.array([[200, 100]]))
    assert answer.detections == [("1", 0.5, (0, 12.5, 125, 37.5))]


@pytest.mark.parametrize(
    ("points", "ap"), [(0, (1 + 2 / 3) / 3), (11, (4 + 3 * 2 / 3) / 11), (101, (34 + 22) / 101)]
)
def test_ap_by_hand(points, ap):
    """Right, wrong, right, and a third truth missed. The other class has no truths."""
    found = [(0, A, 0.9), (0, (0.7, 0.2, 0.1, 0.1), 0.8), (0, B, 0.7), (1, C, 0.95)]
    result = judge(found, [(0, A, 0), (0, B, 0), (0, C, 0)], replace(DARKNET, points=points))
    assert result.map50 == pytest.approx(ap) and result.classes[1].ap50 is None
    hits, false, missed = result.counts(0.75)
    assert [hits.tolist(), false.tolist(), missed.tolist()] == [[1, 0], [1, 1], [2, 0]]
    assert result.iou_of_hits(0.75) == pytest.approx([1])
    assert result.mistakes(5) == {0: {"hits": 2, "false": 2, "missed": 1}}


@pytest.mark.parametrize(("rule", "hits"), [(Rule(), 2), (DARKNET, 1)])
def test_only_cocos_rule_falls_back_to_a_free_truth(rule, hits):
    truths = [(0, A, 0), (0, (0.25, 0.2, 0.2, 0.2), 0)]
    result = judge([(0, A, 0.9), (0, (0.21, 0.2, 0.2, 0.2), 0.8)], truths, replace(rule, overlap=1))
    assert result.counts(0.5).hits[0] == hits


def test_flagged_boxes_count_neither_way():
    crowd = (0.7, 0.5, 0.5, 1.0)
    found = [(0, B, 0.9), (0, (0.7, 0.2, 0.1, 0.1), 0.8), (0, C, 0.7), (0, A, 0.6)]
    result = judge(found, [(0, crowd, boxes.CROWD), (0, C, boxes.DIFFICULT), (0, A, 0)])
    assert (result.map50, result.classes[0].boxes, result.mistakes(5)) == (1, 1, {})


def test_no_truths_and_no_detections_are_no_error():
    result = judge([(0, A, 0)], [])
    assert (result.map, result.calibration()["threshold"]) == (0, None)
    assert result.for_report()[1][0].lines == {}


def test_the_threshold_parts_right_from_wrong_and_a_collapse_is_noticed():
    good = judge([(0, A, 0.72), (0, B, 0.58)], [(0, A, 0)])
    bad = judge([(0, B, 0.9)], [(0, A, 0)])
    good, bad = (x.joined([x] * 20) for x in (good, bad))
    assert good.calibration()["threshold"] == 0.65
    assert is_clearly_better(good.image_scores(), bad.image_scores())
    assert not is_clearly_better(good.image_scores(), good.image_scores())
