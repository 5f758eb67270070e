import csv
import io
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import darkpy
from darkpy import DarkpyError
from darkpy.model.inspection import heat_map
from darkpy.tasks.classify import ClassEvaluation
from darkpy.terminal.predictions import as_csv


def test_test_predict_and_python_agree(cli, trained, shapes):
    entries = cli.json("predict", shapes / "test", "--top", 5)
    assert len(entries) == 30 and all(len(entry["top"]) == 3 for entry in entries)
    right = [f"{os.sep}{entry['label']}{os.sep}" in entry["path"] for entry in entries]
    result = darkpy.test()
    assert result.accuracy == np.mean(right) > 0.9
    np.testing.assert_allclose(result.confidence, [e["probability"] for e in entries], atol=1e-5)

    path, net = entries[7]["path"], darkpy.load(trained)
    image = Image.open(path)
    alone = [net.predict(one)[0] for one in (path, image, np.asarray(image))]
    for prediction in [*alone, *net.predict([path, image, np.asarray(image.convert("RGB"))])]:
        assert prediction.label == entries[7]["label"] == prediction.top[0].label
        assert prediction.probability == pytest.approx(entries[7]["probability"], abs=1e-5)
    x = np.asarray(image, np.float32)[None, None] / 255
    assert net.forward(x).max() == pytest.approx(entries[7]["probability"], abs=1e-5)


def test_the_printed_test_result(cli, trained):
    done = cli("test", "tiny")
    assert "using the run weights" in done.stderr and "edited" not in done.stderr
    assert "precision" in done.stdout and "Confusion matrix" in done.stdout
    assert "on the test split of 30 images (95% interval" in done.stdout


def test_unreadable_images_are_reported_and_the_rest_is_done(cli, trained, shapes):
    (cli.folder / "empty.png").touch()
    done = cli("predict", "empty.png", shapes / "test/down/0.png", "gone.png", "--json", status=1)
    empty, good, gone = json.loads(done.stdout)
    assert empty.keys() == gone.keys() == {"path", "error"} and good["label"] == "down"
    assert "empty.png" in done.stderr and "gone.png" in done.stderr
    with pytest.raises(DarkpyError, match="empty.png"):
        darkpy.load(trained).predict(["empty.png"])
    assert cli.json("predict", "cfg", status=1) == []


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such file names")
def test_names_stay_text(cli, project, shapes):
    names = {"across": "=SUM(1,2)", "block": "[bold]<script>猫", "down": "red\x1b[31m"}
    for old, new in names.items():
        shutil.copytree(shapes / "train" / old, project / "odd" / new)
    run = darkpy.train("tiny", "odd", quiet=True)
    page = (run.path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "[bold]&lt;script&gt;猫" in page
    for output in (cli("test").stdout, cli("predict", "odd").stdout):
        assert "[bold]<script>猫" in output and "\x1b" not in output
    rows = list(csv.DictReader(io.StringIO(cli("predict", "odd", "--csv", "--top", 2).stdout)))
    assert {row["label"] for row in rows} == {"'=SUM(1,2)", names["block"], names["down"]}
    assert all(row["label_2"] != row["label"] and not row["error"] for row in rows)


@pytest.mark.parametrize("cell", ["=1", "+a", "-2+3", "@x", " =1", "\tx"])
def test_no_csv_cell_is_a_formula(cell):
    (row,) = csv.reader(io.StringIO(as_csv([[cell, "-1", "a=b"]]), newline=""))
    assert row == [f"'{cell}", "-1", "a=b"]


def test_a_negative_is_noticed_and_invert_reads_it(cli, trained, shapes):
    ImageOps.invert(Image.open(shapes / "test/down/0.png")).save("negative.png")
    assert "--invert" in cli("predict", "negative.png").stderr
    (entry,) = cli.json("predict", "negative.png", "--invert")
    (original,) = darkpy.load(trained).predict(shapes / "test/down/0.png")
    assert entry["probability"] == pytest.approx(original.probability) and "remark" not in entry


def test_threshold(cli, trained, shapes):
    net, down = darkpy.load(trained), shapes / "test/down/0.png"
    (plain,) = net.predict(down)
    runner_up = plain.top[1]
    assert net.predict(down, threshold=tuple(runner_up))[0].label == runner_up.label
    assert net.predict(down, threshold=(runner_up.label, runner_up.probability * 1.01))[0] == plain
    assert cli.json("predict", down, "--threshold", "down=1")[0]["label"] == runner_up.label
    for wrong, message in [(0.5, "must name one"), (("dwn", 0.5), "did you mean `down`")]:
        with pytest.raises(DarkpyError, match=message):
            net.predict(down, threshold=wrong)


def test_explanations_point_at_the_shape_and_replace_nothing(cli, trained, shapes):
    for top in (1, 9):
        pixels = np.full((12, 12, 1), 45, np.uint8)
        pixels[top : top + 2, 1:10] = 205
        heat = heat_map(darkpy.load(trained), pixels, output=0)
        assert heat.shape == (6, 6) and abs(heat.sum(axis=1).argmax() - top / 2) <= 1
    entries = cli.json("predict", *shapes.glob("test/*/0.png"), "--explain", "why")
    assert len({entry["explanation"] for entry in entries}) == 3
    assert all(Image.open(entry["explanation"]).size == (444, 444) for entry in entries)


def test_which_model_is_meant(project, trained, caplog):
    second = darkpy.train("tiny", overrides={"epochs": 1, "learning_rate": 0})
    assert darkpy.test("tiny").loss == darkpy.test().loss == darkpy.test("tiny-2").loss
    best = darkpy.test(trained).loss
    assert best < darkpy.test(second).loss
    assert darkpy.test("tiny", weights=trained).loss == best
    assert (
        darkpy.test(trained / "model.cfg").loss
        == darkpy.test(trained / "best.weights").loss
        == best
    )
    net = darkpy.load(trained)
    net.save_weights("saved.weights")
    assert darkpy.test("tiny", weights="saved.weights").loss == best
    shutil.copy("saved.weights", "bare.weights")

    assert "edited" not in caplog.text
    (project / "cfg/tiny.cfg").write_text((project / "cfg/tiny.cfg").read_text() + "# more\n")
    darkpy.test("tiny")
    assert "edited since" in caplog.text
    with pytest.raises(DarkpyError, match="no trained weights"):
        darkpy.test("lenet")
    with pytest.raises(DarkpyError, match="name its cfg"):
        darkpy.test("bare.weights")


def test_a_cfg_alone_loads_as_a_new_network(project, trained):
    net = darkpy.load("tiny")
    assert net.seen == 0 and net.labels == ["across", "block", "down"]
    net.train_step(np.zeros((8, 1, 12, 12), np.float32), np.zeros(8, int))
    net.save_weights("mine.weights")
    assert darkpy.load("tiny", "mine.weights").seen == 8


def test_a_run_predicts_without_its_state_file(trained, shapes):
    before = darkpy.load(trained).predict(shapes / "test/down/0.png")
    (trained / "state.zip").unlink()
    assert darkpy.load(trained).predict(shapes / "test/down/0.png") == before


def test_classes_can_be_renamed_in_labels_txt(trained):
    (trained / "labels.txt").write_bytes("\ufeffquer \r\n\r\nBlock\r\nlängs".encode())
    assert darkpy.load(trained).labels == ["quer", "Block", "längs"]
    assert darkpy.test(trained).accuracy > 0.9
    assert darkpy.resume(trained, overrides={"epochs": 9}).labels == ["quer", "Block", "längs"]


def test_training_images_are_never_tested_unasked(project, shapes):
    run = darkpy.train("tiny", shapes / "train", overrides={"epochs": 1})
    moved = shutil.copytree(shapes / "train", project / "moved")
    for data in (None, shapes / "train", moved):
        result = darkpy.test(run, data)
        assert (result.split, result.images) == ("validation", 12)
    assert darkpy.test(run, split="train").images == 108
    assert darkpy.test(run, shapes / "test").images == 30


@pytest.mark.parametrize("keys", [{}, {"max_crop": 16, "resize": "crop"}])
def test_training_images_are_left_out_of_other_data(project, shapes, keys):
    run = darkpy.train("tiny", shapes, overrides={"epochs": 1, "validation": 0, **keys})
    with pytest.raises(darkpy.DarkpyError, match="trained on every image"):
        darkpy.test(run, shapes / "train")
    assert darkpy.test(run, shapes / "train", split="train").images == 120

    mixed = shutil.copytree(shapes / "test", project / "mixed")
    for number in range(5):
        shutil.copy(shapes / f"train/down/{number}.png", mixed / f"down/renamed-{number}.png")
    assert darkpy.test(run, mixed).images == 30


def test_copies_in_a_runs_own_test_split_are_left_out(project, shapes):
    data = shutil.copytree(shapes, project / "data")
    shutil.copy(data / "train/down/0.png", data / "test/down/copy.png")
    run = darkpy.train("tiny", data, overrides={"epochs": 1, "validation": 0})
    assert darkpy.test(run).images == 30
    shutil.move(data / "train/down/1.png", data / "test/down/moved-later.png")
    assert darkpy.test(run).images == 30


def test_a_cfg_with_a_runs_weights_prepares_pictures_as_the_run_did(project, shapes, caplog):
    cfg = project / "cfg/tiny.cfg"
    cfg.write_text(cfg.read_text().replace("mean=auto", ""))
    run = darkpy.train(cfg, overrides={"epochs": 1, "resize": "crop", "antialias": 0, "mean": 0.4})
    picture = np.random.default_rng(0).integers(0, 256, (30, 50), np.uint8)
    shutil.copy(run.path / "best.weights.json", project / "copy.weights.json")
    for weights in (run, shutil.copy(run.path / "best.weights", project / "copy.weights")):
        assert darkpy.load(cfg, weights).predict(picture) == darkpy.load(run).predict(picture)

    cfg.write_text(cfg.read_text().replace("[net]", "[net]\nresize=letterbox"))
    assert darkpy.load(cfg, run).config.net.input.resize == "letterbox"
    assert "were trained with `resize=crop`" in caplog.text


def test_measures_on_a_case_worked_by_hand():
    labels, predicted = np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])
    likelihood = np.array([1, 0.5, 0.25, 0.5])
    result = ClassEvaluation(
        "test", ["a", "b", "c"], labels, predicted, likelihood, likelihood, predicted - labels
    )
    assert result.accuracy == 0.75 and result.loss == pytest.approx(np.log(2))
    assert result.confusion.tolist() == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]
    a, b, _ = result.classes
    assert (a.precision, a.recall, a.f1, b.precision, b.recall) == (1, 2 / 3, 0.8, 0.5, 1)
    assert result.mean_recall == pytest.approx(5 / 6)  # of the classes that have images
    assert result.interval == pytest.approx((0.3006, 0.9544), abs=1e-4)
