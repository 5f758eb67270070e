"""Thresholds, the figures at them, and the rare classes that they are often wanted for."""

from dataclasses import replace

import numpy as np
import pytest
from detectors import CFG

from darkpy.config import parse_config
from darkpy.tasks.classify import ClassEvaluation, Classify
from darkpy.tasks.detect import Detect

CLASSIFIER = "[net]\nwidth=8\nheight=8\nchannels=1\n[softmax]"
GRID = np.array([[x / 16, y / 16, 0.04, 0.04] for x in range(1, 16) for y in range(1, 16)])


def detections(scores, is_true):
    """The outputs, labels and sizes of pictures with a slot at each of the first places of GRID."""
    images, count = scores.shape
    slots = np.ones((images, count, 6), np.float32)
    slots[..., :4], slots[..., 4] = GRID[:count], scores
    truths = (np.insert(GRID[:count][mine], [0, 4], 0, axis=1) for mine in is_true)
    return slots.reshape(images, -1), np.fromiter(truths, object), np.full((images, 2), 640)


def detector():
    return Detect(parse_config(CFG), 1)


def test_with_150_objects_the_figures_and_the_threshold_are_those_of_predicts_boxes():
    scores = np.r_[np.linspace(0.9, 0.42, 150), np.full(15, 0.33)][None]
    outputs, labels, sizes = detections(scores, [np.arange(165) < 150])
    result = detector().evaluate("test", outputs, labels, sizes)
    (answer,) = detector().decoder(1, None)(outputs, sizes)
    assert len(answer.detections) == 165
    assert (result.to_dict()["precision"], result.to_dict()["recall"]) == (150 / 165, 1)
    assert result.mistakes(1) == {0: {"hits": 150, "false": 15, "missed": 0}}
    assert result.calibration()["threshold"] == 0.4
    assert result.map50 == pytest.approx(67 / 101)  # COCO's AP counts the likeliest 100.


def test_a_detectors_threshold_is_not_scored_on_the_pictures_that_chose_it():
    rng, figures = np.random.default_rng(0), []

    def draw():
        is_true = rng.random((10, 4)) < 0.5
        scores = 1 / (1 + np.exp(1 - 2 * is_true - rng.normal(size=is_true.shape)))
        return detector().evaluate("validation", *detections(scores, is_true))

    for _ in range(100):
        validation, unseen = draw(), draw()
        chosen = validation.calibration()
        flattered = replace(validation, **chosen)
        results = flattered, replace(flattered, chose_thresholds=True), replace(unseen, **chosen)
        figures.append([result.classes[0].f1 for result in results])
    flattered, reported, truth = np.mean(figures, axis=0)
    assert flattered > truth + 0.03 and reported == pytest.approx(truth, abs=0.02)


@pytest.mark.parametrize(
    "threshold, label",
    [
        ({"1": 0.3, "2": 0.1}, "1"),
        ([("2", 0.1), ("1", 0.4)], "2"),
        ({"0": 0.6, "1": 0.4}, "2"),
        ({0: 0.9, 1: 0.9, 2: 0.9}, "0"),
    ],
)
def test_a_classifier_takes_a_threshold_for_each_class(threshold, label):
    decode = Classify(parse_config(CLASSIFIER), 3).decoder(1, threshold)
    assert decode(np.array([[0.5, 0.35, 0.15]]), None)[0].label == label


@pytest.mark.parametrize(
    "sizes, keys, balance",
    [((120, 12), {}, True), ((120, 100), {}, False), ((120, 12), {"balance": 0}, False)],
)
def test_a_rare_class_is_balanced_unless_the_cfg_says_otherwise(sizes, keys, balance):
    config = parse_config(CLASSIFIER, overrides=keys)
    config, notes = Classify.fit(config, 2, np.repeat([0, 1], sizes), None)
    assert config.net.dataset.balance == bool(notes) == balance


def test_suspects_are_not_simply_the_rare_class():
    def suspects(of_rare):
        labels, p = np.repeat([0, 1], [120, 12]), np.r_[np.full(120, 0.97), of_rare]
        predicted = np.where(p > 0.5, labels, 1 - labels)
        answers = predicted, np.maximum(p, 1 - p), p, p < 0.5
        return list(ClassEvaluation("test", ["good", "faulty"], labels, *answers).suspects(9))

    assert suspects([0.03] * 9 + [0.9] * 3) == []
    assert suspects([0.01, 0.3] + [0.9] * 10) == [120]
