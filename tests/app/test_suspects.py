"""Spoilt boxes and masks lead the suspects, with their reasons, wherever they are shown."""

import json
import shutil
from pathlib import Path

import detectors
import numpy as np
import pytest
import segmenters
from PIL import Image

import darkpy
from darkpy.config import parse_config
from darkpy.tasks.detect import Detect

REASONS = ["missing", "misplaced", "misnamed"]
HOW = {"threads": 1, "quiet": True}


def spoil_boxes(data):
    files = [x for x in sorted(data.glob("train/labels/*")) if len(x.read_text().split()) == 10]
    for file, reason in zip(files, REASONS * 2):
        rows = np.loadtxt(file)
        if reason == "misplaced":
            rows[0, 2] += np.sign(0.5 - rows[0, 2]) * 0.55 * rows[0, 4]
        rows[0, 0] = 1 - rows[0, 0] if reason == "misnamed" else rows[0, 0]
        np.savetxt(file, rows[reason == "missing" :], "%g")
        yield file.stem, reason


def spoil_masks(data):
    for file, reason in zip(sorted(data.glob("train/masks/*")), REASONS):
        mask = np.array(Image.open(file))
        green = mask == 2
        mask[green] = reason == "misnamed"
        if reason == "misplaced":
            mask[np.roll(green, 40, axis=1) & (mask == 0)] = 2
        Image.fromarray(mask).save(file)
        yield file.stem, reason


def reasons(suspects):
    return {Path(x["path"]).stem: x["reason"].partition(":")[0] for x in suspects}


def test_spoilt_boxes_are_shown_first_and_resuming_finds_the_same(cli, project, scenes):
    spoilt = dict(spoil_boxes(shutil.copytree(scenes, Path("data"))))
    Path("finder.cfg").write_text(detectors.CFG)

    def stop(epoch):
        if epoch.epoch == 10:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        darkpy.train("finder.cfg", "data", out="halted", on_epoch=stop, **HOW)
    suspects = darkpy.train("finder.cfg", "data", out="whole", **HOW).suspects
    assert reasons(suspects) == spoilt
    assert darkpy.resume("halted", **HOW).suspects == suspects
    assert cli.json("train", "--resume", "whole")["suspects"] == suspects
    assert suspects[0]["reason"] in cli("train", "--resume", "whole").stdout
    page = Path("whole/report.html").read_text("utf-8")
    assert all(page.count(x["reason"]) == 2 for x in suspects)  # in the list, and by its picture
    assert str(project) not in page + json.dumps(darkpy.Run("whole").read_results())


def test_a_confusion_that_the_net_often_makes_ranks_below_a_rare_one():
    """The net is sure that each green is red, and only half sure of the other two faults."""
    task = Detect(parse_config(detectors.CFG).with_classes(2), 2)
    here, aside = (0.3, 0.5, 0.4, 0.4), (0.55, 0.5, 0.4, 0.4)
    labels = [[1, *here, 0]] * 10 + [[0, *here, 0]] * 10
    slots = [[*here, 0.9, 1, 0]] * 18 + [[*here, 0.5, 0, 1], [*aside, 0.5, 1, 0]]
    labels = np.fromiter(np.array(labels, np.float32)[:, None], object)
    result = task.evaluate("train", np.array(slots, np.float32), labels, np.full((20, 2), 100))
    strengths = [max(result.disputes(image), default=(0,))[0] for image in range(20)]
    assert min(strengths[18:]) > 2 * max(strengths[:10]) > 0 and not any(strengths[10:18])
    assert [result.disputes(image)[0].reason for image in (18, 19)] == [
        "misnamed: the 1 at (30, 50) is labelled 0",
        "misplaced: the 0 at (55, 50) is off its box",
    ]


def test_right_boxes_are_no_suspects(detector):
    assert detector.suspects == []


def test_spoilt_masks_are_shown_first(project):
    spoilt = dict(spoil_masks(segmenters.write_masked(Path("data"))))
    Path("masks.cfg").write_text(segmenters.CFG)
    suspects = darkpy.train("masks.cfg", "data", **HOW).suspects
    assert reasons(suspects) == spoilt
