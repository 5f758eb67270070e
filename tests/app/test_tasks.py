"""Several labels an image, and numbers: from a table to the report and the export."""

import csv
import io
import json
import logging
import pickle
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from test_mpi import settings, with_mpi
from test_mpi import train as train_on_ranks
from test_resume import Cut, cut_at, outcome

import darkpy
from darkpy import DarkpyError
from darkpy.config import load_config, parse_config
from darkpy.exports import export
from darkpy.tasks import for_task
from darkpy.tasks.findings import Evidence, diagnose
from darkpy.tasks.multilabel import LabelEvaluation, Multilabel
from darkpy.tasks.regress import Regress

TASKS = ["multilabel", "regress"]
SCORE = {"multilabel": "map", "regress": "mae"}
CFG = """\
[net]
width=12
height=12
channels=1
mean=auto
std=auto
flip=1
batch=16
epochs=12
learning_rate=0.02
policy=cosine
label_smooth_eps=0.1

[convolutional]
batch_normalize=1
filters=8
size=3
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[connected]
output=classes
activation=linear

[softmax]
"""


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Pictures with up to three bars, for tags, and a dot, whose place and light are numbers."""
    root, rng = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    (root / "net.cfg").write_text(CFG)
    tags, numbers = [("image", "tags", "split")], [("image", "year", "depth", "split")]
    for number in range(500):
        pixels, has = rng.integers(0, 90, (12, 12), np.uint8), rng.random(3) < 0.4
        for row in np.flatnonzero(has):
            pixels[2 * row, 2:10] += 150
        pixels[8:11, (left := rng.integers(10)) : left + 3] += (light := int(rng.integers(60, 160)))
        Image.fromarray(pixels).save(root / f"{number}.png")
        split = "test" if number >= 400 else "train"
        tags.append((f"{number}.png", ";".join(np.array(["a", "<b>", "=c"])[has]), split))
        numbers.append((f"{number}.png", 1e6 + 10.5 * left, -light / 1e4, split))
    for task, rows in zip(TASKS, (tags, numbers)):
        with open(root / f"{task}.csv", "w", newline="") as file:
            csv.writer(file).writerows(rows)
    return root


def train(tables, task, out, keys=(), **arguments):
    keys = {"label": "year,depth" if task == "regress" else None, "validation": 0.25, **dict(keys)}
    data = tables / f"{task}.csv"
    return darkpy.train(tables / "net.cfg", data, out=out, overrides=keys, threads=1, **arguments)


@pytest.fixture(scope="module")
def runs(tables):
    return {task: train(tables, task, tables / "weights" / task, quiet=True) for task in TASKS}


def test_labels_are_learnt_and_predict_agrees_with_test(runs, tables):
    result, net = darkpy.test(runs["multilabel"]), darkpy.load(runs["multilabel"])
    assert result.map > 0.99 and result.to_dict()["classes"][0]["ap"] > 0.99
    answers = net.predict([tables / f"{n}.png" for n in range(400, 500)])
    given = [[name in dict(answer.labels) for name in net.labels] for answer in answers]
    assert np.array_equal(given, result.predicted) and np.mean(given == result.labels) > 0.97
    assert len(net.predict(tables / "0.png", threshold=0)[0].labels) == 3
    assert "a" in dict(net.predict(tables / "0.png", threshold=("a", 0))[0].labels)


def test_thresholds_combine_in_any_order(runs, tables):
    net = darkpy.load(runs["multilabel"])

    def given(threshold):
        return {label for label, _ in net.predict(tables / "0.png", threshold=threshold)[0].labels}

    assert given([0, ("a", 1)]) == given([("a", 1), 0]) == given({"a": 1, None: 0}) == {"<b>", "=c"}
    assert given({"a": 0, "<b>": 1, "=c": 0}) == {"a", "=c"}
    for twice in ([0.2, 0.3], [("a", 0.2), {"a": 0.3}]):
        with pytest.raises(DarkpyError, match="two thresholds"):
            given(twice)


@pytest.mark.parametrize("size", [1e-200, 1e-50, 1e50, 1e200, 1.7e308])
def test_numbers_of_any_size_give_the_same_result_or_a_refusal(size, tables, tmp_path):
    images = np.random.default_rng(0).integers(0, 255, (40, 12, 12), np.uint8)
    numbers = images[:, 0, 0] / 128 - 1

    def trained(factor):
        keys, out = {"epochs": 1, "task": "regress"}, tmp_path / str(factor)
        return darkpy.train(tables / "net.cfg", (images, factor * numbers), out=out, overrides=keys)

    usual = trained(1)
    if not 1e-60 < size < 1e60:
        with pytest.raises(DarkpyError, match="another unit"):
            trained(size)
        with pytest.raises(DarkpyError, match="another unit"):
            darkpy.test(usual, (255 - images, size * numbers), split="test")
        return
    run = trained(size)
    assert run.history[0].validation_mae / size == pytest.approx(usual.history[0].validation_mae)
    assert len(darkpy.load(run).predict(images[0])[0].lines("")[0]) < 20
    with pytest.raises(DarkpyError, match="float32"):
        darkpy.export(run, tmp_path / "m.weights")


def test_suspects_are_not_simply_the_rare_label_or_the_largest_errors(runs):
    labels = np.arange(200)[:, None] < [100, 10]
    p = np.where(labels, [0.99, 0.04], [0.01, 0.03])
    p[3, 0] = 0.01
    assert labelled(p, labels).suspects(9) == {3: {"label": "0, 1", "predicted": "1"}}
    result = darkpy.test(runs["regress"])
    predicted = result.labels + np.random.default_rng(0).uniform(-0.1, 0.1, (100, 2)) * result.std
    predicted[7] += result.std
    assert list(replace(result, predicted=predicted).suspects(9)) == [7]


def test_numbers_come_back_in_their_own_units(runs, tables):
    result, net = darkpy.test(runs["regress"]), darkpy.load(runs["regress"])
    answers = net.predict([tables / f"{n}.png" for n in range(400, 500)])
    assert np.allclose([list(x.values.values()) for x in answers], result.predicted, 1e-9, 1e-4)
    for column, errors, true in zip(
        result.columns, (result.predicted - result.labels).T, result.labels.T
    ):
        assert column.mae == pytest.approx(np.abs(errors).mean())
        assert column.rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
        assert column.r2 == pytest.approx(1 - np.mean(errors**2) / true.var()) and column.r2 > 0.7
        assert -0.1 < column.baseline.r2 < 0
    with pytest.raises(DarkpyError, match="no threshold"):
        net.predict(tables / "0.png", threshold=0.5)


@pytest.mark.parametrize("task", TASKS)
def test_resuming_gives_the_same_bytes(task, runs, tables, tmp_path):
    with pytest.raises(Cut):
        train(tables, task, tmp_path / "cut", on_epoch=cut_at(5), quiet=True)
    resumed = darkpy.resume(tmp_path / "cut", quiet=True)
    assert outcome(resumed) == outcome(runs[task])
    assert resumed.record.calibration == runs[task].record.calibration != {}
    header = (resumed.path / "history.csv").read_text().split("\n")[0].split(",")
    assert header == list(asdict(resumed.history[0])) and f"validation_{SCORE[task]}" in header
    assert pickle.loads(pickle.dumps(resumed.history)) == resumed.history


@pytest.mark.parametrize("task", TASKS)
def test_weights_bring_their_task_to_any_cfg(task, runs, tables, tmp_path):
    expected = darkpy.load(runs[task]).predict(tables / "0.png")
    darkpy.load(runs[task]).save_weights(saved := tmp_path / "m.weights")
    assert darkpy.load(saved).predict(tables / "0.png") == expected
    assert darkpy.load(tables / "net.cfg", saved).predict(tables / "0.png") == expected
    (tmp_path / "start.cfg").write_text(CFG.replace("[net]", "[net]\npretrained=m.weights"))
    assert darkpy.load(tmp_path / "start.cfg").predict(tables / "0.png") == expected
    tested = darkpy.test(tables / "net.cfg", tables / f"{task}.csv", weights=saved)
    assert tested.loss == darkpy.test(runs[task]).loss


def test_numbers_without_their_scale_are_refused(runs, tmp_path):
    for name in ("model.cfg", "labels.txt", "best.weights"):
        shutil.copy(runs["regress"].path / name, tmp_path)
    with pytest.raises(DarkpyError, match="put best.weights.json back"):
        darkpy.load(tmp_path)


def test_the_commands(runs, tables, cli_in):
    cli = cli_in(tables)
    rows = {row["task"]: row for row in cli.json("runs")}
    for task, run in runs.items():
        score = cli.json("test", run.path)[SCORE[task]]
        assert rows[task][f"validation_{SCORE[task]}"] == pytest.approx(score, rel=0.5)
        assert cli.json("bench", run.path, "--seconds", 0)["layers"][-1]["kind"] != "softmax"
        (entry,) = cli.json("predict", "1.png", "--model", run.path)
        text = cli("predict", "1.png", "net.cfg", "--model", run.path, "--csv", status=1).stdout
        good, bad = csv.DictReader(io.StringIO(text))
        assert bad["error"] and not good["error"]
        if task == "regress":
            assert {k: float(good[k]) for k in ("year", "depth")} == pytest.approx(entry["values"])
        else:
            assert float(good["'=c"]) == pytest.approx(
                next(x["probability"] for x in entry["top"] if x["label"] == "=c"), abs=1e-6
            )
            assert good["labels"].lstrip("'") == ";".join(x["label"] for x in entry["labels"])


def test_the_reports(runs):
    labels, numbers = ((runs[task].path / "report.html").read_text("utf-8") for task in TASKS)
    assert "validation mAP" in labels and "&lt;b&gt;" in labels and "helped to choose" in labels
    assert "predicted against true depth" in numbers and "always the mean" in numbers
    assert "accuracy" not in labels + numbers


def test_it_says_what_it_took_and_turns_a_classifiers_augmentation_off(tables, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "darkpy"):
        run = train(tables, "regress", tmp_path / "run", {"epochs": 1, "shift": 1})
    assert "[cost] in the place of [softmax]" in caplog.text and "add --set flip=1" in caplog.text
    assert "varied by shift" in caplog.text
    augmentation = run.config().net.augmentation
    assert (augmentation.flip, augmentation.shift) == (False, 1)


def test_a_cfg_with_crops_resumes_once_they_are_off(tables, tmp_path):
    (cfg := tmp_path / "crops.cfg").write_text(CFG.replace("flip=1", "min_crop=12\nmax_crop=24"))
    keys = {"epochs": 1, "label": "depth", "width": 6, "height": 6}
    run = darkpy.train(cfg, tables / "regress.csv", out=tmp_path / "run", overrides=keys)
    assert len(darkpy.resume(run, overrides={"epochs": 2}).history) == 2


@pytest.mark.parametrize("task, loss", [("multilabel", "logistic"), ("regress", "cost")])
@pytest.mark.parametrize("name", ["small", "resnet18", "resnet50", "mobilenetv2"])
def test_bundled_cfgs_take_the_tasks_loss(name, task, loss):
    config = for_task(load_config(name), task)[0]
    assert config.layers[-1].kind == loss and config.net.optimiser.label_smooth_eps == 0
    assert config.net.augmentation.flip == (task == "multilabel")
    assert for_task(parse_config(config.render()))[0].render() == config.render()


@pytest.mark.parametrize("task", TASKS)
def test_a_head_trains_on_frozen_features_from_another_task(task, runs, tables, tmp_path, caplog):
    other = runs[TASKS[task == "multilabel"]]
    with caplog.at_level(logging.INFO, "darkpy"):
        run = train(tables, task, tmp_path / "run", {"freeze": 1, "flip": 0}, weights=other)
    assert "computed once" in caplog.text and "the head is new" in caplog.text
    assert run.history[-1].validation_loss < run.history[0].validation_loss


@pytest.mark.peer
@pytest.mark.parametrize("task", TASKS)
def test_exports_give_the_answers_of_predict(task, runs, tables, tmp_path):
    import cv2
    import onnxruntime

    net = darkpy.load(runs[task])
    (answer,) = net.predict(tables / "3.png")
    expected = answer.probabilities if task == "multilabel" else list(answer.values.values())
    x = np.asarray(Image.open(tables / "3.png"), np.float32)[None, None] / 255
    session = onnxruntime.InferenceSession(export(net, net.labels, tmp_path / "m.onnx")[0])
    assert session.run(None, {"images": x})[0][0] == pytest.approx(expected, rel=1e-6, abs=1e-5)
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["task"] == task
    if task == "multilabel":
        assert json.loads(metadata["thresholds"]) == runs[task].record.calibration["thresholds"]
    weights, cfg = export(net, net.labels, tmp_path / "m.weights")
    (theirs := cv2.dnn.readNetFromDarknet(str(cfg), str(weights))).setInput(x)
    assert theirs.forward()[0] == pytest.approx(expected, rel=1e-6, abs=1e-5)


@with_mpi
@pytest.mark.parametrize("task", TASKS)
def test_two_ranks_validate_as_one_process_does(task, tables, tmp_path):
    keys = settings(epochs=3, **({"label": "year,depth"} if task == "regress" else {}))
    data = tables / f"{task}.csv"
    train_on_ranks(2, tables / "net.cfg", "--data", data, "--out", tmp_path, *keys)
    best, alone = darkpy.Run(tmp_path).record.best, darkpy.test(tmp_path, split="validation")
    assert best.validation_loss == pytest.approx(alone.loss, rel=1e-4)
    assert best.loss == pytest.approx(alone.loss, rel=1)  # so both ranks scale the targets


@pytest.mark.parametrize("plain", [False, True])
def test_the_loss_is_binary_cross_entropy_even_where_a_probability_rounds_to_1(plain):
    words = "[net] width=1 height=1 channels=3 batch=1 [activation] [logistic]"
    net = darkpy.Model(parse_config("\n".join(words.split())), plain=plain)
    scores = np.array([0, np.log(3), 200], np.float32).reshape(1, 3, 1, 1)
    assert net.forward_train(scores, [[1, 1, 0]]) == pytest.approx(200 - np.log(0.5 * 0.75))
    with pytest.raises(DarkpyError, match="expected labels of shape"):
        net.forward_train(scores, [1])


@pytest.mark.parametrize("task", TASKS)
def test_renamed_outputs_keep_their_data(task, runs, tmp_path):
    run = shutil.copytree(runs[task].path, tmp_path / "run")
    names = [f"new {name}" for name in runs[task].labels]
    (run / "labels.txt").write_text("\n".join(names))
    result = darkpy.test(run)
    assert result.names == names and result.loss == darkpy.test(runs[task]).loss
    assert len(darkpy.resume(run, overrides={"epochs": 13}).history) == 13


def labelled(p, labels):
    p, labels = np.asarray(p, np.float32), np.asarray(labels, bool)
    names = list(map(str, range(p.shape[1])))
    return LabelEvaluation("validation", names, labels, p, [0.5] * len(names))


def test_average_precision_with_ties_and_an_absent_label():
    result = labelled(
        [[0.9, 0], [0.8, 0], [0.8, 0], [0.3, 0], [0.1, 0]], [[1, 0], [1, 0], [0, 0], [0, 0], [1, 0]]
    )
    assert [c.ap for c in result.classes] == [pytest.approx((1 + 2 / 3 + 3 / 5) / 3), None]
    assert result.map == result.classes[0].ap


def test_thresholds_do_not_flatter_the_images_that_they_were_chosen_on():
    rng = np.random.default_rng(0)

    def draw():
        labels = rng.random((60, 300)) < 0.2
        return labelled(1 / (1 + np.exp(2 - 1.5 * labels - rng.normal(size=labels.shape))), labels)

    def f1(result):
        return np.mean([c.f1 for c in result.classes])

    validation, unseen = draw(), draw()
    chosen = validation.calibration()
    truth = f1(replace(unseen, **chosen))
    assert truth > f1(unseen) + 0.1  # they are better than 0.5
    assert f1(replace(validation, **chosen)) > truth + 0.04
    assert f1(replace(validation, **chosen, chose_thresholds=True)) == pytest.approx(
        truth, abs=0.025
    )


@pytest.mark.parametrize("task", [Multilabel, Regress])
def test_the_diagnosis(task, runs):
    run, rng = runs[task.name], np.random.default_rng(0)
    good = darkpy.test(run, split="train")
    blind = replace(good, labels=rng.permutation(good.labels))

    def findings(train, validation):
        evidence = Evidence(run.config().net, run.history[-1:], train, validation)
        return " ".join(diagnose(evidence, task))

    assert findings(good, good) == ""
    assert "overfitting" in findings(good, blind) and "no better than" in findings(blind, blind)


def test_one_column_of_numbers_in_arrays_without_validation(tables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    images = rng.integers(0, 255, (40, 12, 12), np.uint8)
    data, keys = (images, images.mean(axis=(1, 2))), {"epochs": 2, "validation": 0}
    run = darkpy.train(tables / "net.cfg", data, overrides=keys)
    assert run.history[-1].validation_mae is None and Path(run.path, "report.html").exists()
    assert darkpy.load(run).predict(images[0])[0].values["y"] == pytest.approx(127, abs=30)
    again = darkpy.train(
        tables / "net.cfg", (images, np.arange(40) % 2), weights=run, overrides=keys
    )
    assert again.labels == ["0", "1"]
