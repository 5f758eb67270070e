"""Runs and weights of every task, as 0.3.0 stored them, with the answers that 0.3.0 gave.

The fixture was written by that release. Never write it again. Its data has what later releases ask
about: ages that could be classes, and a quarter of the detector's pictures without a label file.
"""

import json
import os
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from test_resume import FIXTURES

import darkpy
from darkpy.tasks.thresholds import NOT_FLATTERED

ARCHIVE = FIXTURES / "format-3-tasks.zip"
EXPECTED = json.loads(zipfile.Path(ARCHIVE, "expected.json").read_text())
DOUBTFUL = FIXTURES / "format-3-doubtful-data.zip"  # data that a new run is asked about
HOW = {"threads": 1, "quiet": True}


@pytest.fixture(params=EXPECTED)
def case(request, tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.chdir(tmp_path)
    expected = EXPECTED[request.param]
    return request.param, Path("data", expected["data"]), expected


def assert_scores_as_then(model, data, expected):
    result = darkpy.test(model, data, plain=True, **HOW)
    assert (result.split, result.images) == (expected["split"], expected["images"])
    if expected["loss"] is None:
        assert re.findall(r"[\d.]+%", result.headline) == re.findall(
            r"[\d.]+%", expected["headline"]
        )
    else:
        assert result.loss == pytest.approx(expected["loss"], rel=1e-4)


def test_the_run_and_its_saved_weights_answer_as_they_did(case):
    name, data, expected = case
    darkpy.load(f"saved/{name}.weights").save_weights("again.weights")
    for model in (f"runs/{name}", f"saved/{name}.weights", "again.weights"):
        net = darkpy.load(model, plain=True)
        side = net.config.net.input.width
        x = np.linspace(0, 1, side**2, dtype=np.float32).reshape(1, 1, side, side)
        assert (net.task.name, net.labels) == (expected["task"], expected["labels"])
        assert net.forward(x).ravel()[:8] == pytest.approx(expected["outputs"], rel=1e-4, abs=1e-6)
        assert len(net.predict(np.zeros((9, 9), np.uint8))) == 1
        if expected["split"] == "validation":
            assert_scores_as_then(model, data, expected)
        else:
            with pytest.raises(darkpy.DarkpyError, match="trained on every image"):
                darkpy.test(model, data, **HOW)
    assert "/project" not in Path("again.weights.json").read_text()


def test_an_unfinished_run_goes_on_to_its_end(case):
    name, data, expected = case
    before, whole = darkpy.Run(f"runs/{name}-unfinished").history, darkpy.Run(f"runs/{name}")
    run = darkpy.resume(f"runs/{name}-unfinished", data, **HOW)
    assert run.record.finished and run.history[: len(before)] == before
    assert [x.iteration for x in run.history] == [x.iteration for x in whole.history]
    assert run.record.division == whole.record.division
    result = darkpy.test(run, plain=True, **HOW)
    assert (result.split, result.images) == (expected["split"], expected["images"])


def test_a_finished_run_gets_its_report_again(case, cli):
    name, data, expected = case
    weights = Path(f"runs/{name}/best.weights").read_bytes()
    run = darkpy.resume(f"runs/{name}", data, **HOW)
    assert (run.path / "report.html").exists() and run.best_weights.read_bytes() == weights
    assert run.images_per_second > 0
    assert {row["task"] for row in cli.json("runs", "runs")} >= {expected["task"]}


@pytest.mark.parametrize("case", ["copies"], indirect=True)
def test_mirrored_copies_of_its_training_images_are_still_known(case):
    fresh = shutil.copytree("data/own/valid", Path("fresh"))
    (fresh / "down/copy.png").unlink()
    for path in sorted(Path("data/own/train/down").iterdir())[:3]:
        ImageOps.mirror(Image.open(path)).save(fresh / "down" / path.name)
    assert darkpy.test("runs/copies", fresh, plain=True, **HOW).images == 6


def test_a_threshold_is_not_scored_on_the_pictures_that_chose_it(case):
    name, data, expected = case
    if expected["split"] == "validation":
        for model in (f"runs/{name}", f"saved/{name}.weights"):
            result = darkpy.test(model, data, plain=True, **HOW)
            has_threshold = expected["task"] in ("detect", "multilabel")
            assert (NOT_FLATTERED in result.tables()[0].title) == has_threshold


@pytest.mark.parametrize(
    "name", ["unfinished", "repeated", "shared", "mixed", "turned", "columns", "tags", "paths"]
)
def test_a_run_on_data_that_is_now_in_doubt_resumes_and_is_tested(name, tmp_path, monkeypatch):
    shutil.unpack_archive(DOUBTFUL, tmp_path)
    monkeypatch.chdir(tmp_path)
    expected = json.loads(Path("expected.json").read_text())[name]
    run = darkpy.resume(f"runs/{name}", expected["data"], overrides={"epochs": 2}, **HOW)
    result = darkpy.test(run, plain=True, **HOW)
    assert (len(run.history), result.split, result.images) == (2, "validation", expected["images"])


def test_a_key_for_reading_may_be_given_on_resuming_if_the_data_stays(tmp_path, monkeypatch):
    shutil.unpack_archive(DOUBTFUL, tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(darkpy.DarkpyError, match="the data has changed"):
        darkpy.resume("runs/mixed", "mixed", overrides={"unlabelled": "skip"}, **HOW)
    keys = {"label": "yolo", "epochs": 2}
    assert len(darkpy.resume("runs/mixed", "mixed", overrides=keys, **HOW).history) == 2


def test_a_run_whose_data_is_gone_says_how_to_find_it(tmp_path):
    shutil.unpack_archive(DOUBTFUL, tmp_path)
    with pytest.raises(darkpy.DarkpyError, match="if it has moved, give its new place with --data"):
        darkpy.test(tmp_path / "runs/paths", plain=True, **HOW)


def test_a_run_with_backgrounds_still_skips_what_was_not_labelled(tmp_path, monkeypatch):
    """0.3.0 left out the pictures without a label file where they were most."""
    shutil.unpack_archive(DOUBTFUL, tmp_path)
    monkeypatch.chdir(tmp_path)
    for number in (7, 8):
        Path(f"mixed/{number}.xml").replace(f"{number}.xml")
        Path(f"mixed/{number}.txt").touch()
    for number in range(20):
        Image.new("L", (16, 16), number).save(f"mixed/new-{number}.png")
    run = darkpy.resume("runs/mixed", "mixed", overrides={"epochs": 2}, **HOW)
    assert len(run.history) == 2


@pytest.mark.parametrize("bare, images", [(2, 5), (4, 3)])
@pytest.mark.parametrize("name", ["mixed", "repeated"])
def test_unlabelled_pictures_are_tested_unless_they_are_most(name, bare, images, tmp_path):
    """So 0.3.0 had it, whether or not the run had learnt from any backgrounds."""
    shutil.unpack_archive(DOUBTFUL, tmp_path)
    (new := tmp_path / "new").mkdir()
    for number in range(3 + bare):
        pixels = np.random.default_rng(number).integers(0, 256, (16, 16), np.uint8)
        Image.fromarray(pixels).save(new / f"{number}.png")
    for number in range(3):
        (new / f"{number}.txt").write_text("0 0.5 0.5 0.4 0.4")
    assert darkpy.test(tmp_path / "runs" / name, new, plain=True, **HOW).images == images


@pytest.mark.parametrize("case", ["copies"], indirect=True)
def test_data_that_is_read_otherwise_now_gets_the_command_for_a_new_run(case, cli):
    name, data, _ = case
    shutil.copy(next(data.glob("train/down/*.png")), data / "train/down/once-skipped.png")
    refusal = cli("train", "--resume", f"runs/{name}-unfinished", "--data", data, status=1).stderr
    (step,) = re.findall("read this data otherwise; .* `darkpy (.*)`", refusal)
    if os.name != "nt":  # whose quotes are others
        cli(*shlex.split(step), "--set", "epochs=1", "--plain")


@pytest.mark.parametrize("is_edited", [False, True])
def test_an_old_detector_notices_edited_boxes(is_edited, tmp_path, monkeypatch, caplog):
    def edit(width):
        for path in Path("shared").rglob("[0-9]*.txt"):
            rows = np.loadtxt(path, ndmin=2)
            rows[:, 3] = width
            np.savetxt(path, rows, "%g")

    shutil.unpack_archive(DOUBTFUL, tmp_path)
    monkeypatch.chdir(tmp_path)
    if is_edited:
        edit(0.11)
    darkpy.resume("runs/shared", "shared", overrides={"epochs": 2}, **HOW)
    assert ("boxes are not those that the run began with" in caplog.text) == is_edited
    edit(0.12)
    with pytest.raises(darkpy.DarkpyError, match="the labels were edited"):
        darkpy.resume("runs/shared", "shared", overrides={"epochs": 3}, **HOW)
