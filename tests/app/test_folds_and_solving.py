"""Cross-validation, the solved head of `photos`, its cached features, suspects and remarks."""

import logging
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darkpy
from darkpy import DarkpyError
from darkpy.config import bundled_cfgs, load_config
from darkpy.data.splits.holdout import choose_folds
from darkpy.layers import build_layers
from darkpy.model.model import Model
from darkpy.model.run import FOLDS
from darkpy.training import sgd, solving
from darkpy.training.folds import Folds

BODY = """
[net] width=12 height=12 channels=1 freeze=1 solve=1 flip=1 batch=8 epochs=2 learning_rate=0.01
[convolutional] filters=48 size=5 activation=relu
[avgpool]
[connected] output=classes activation=linear
[softmax]
"""


@pytest.fixture
def photos(project, shapes):
    """A small cfg/photos.cfg with a random body, and pictures without splits in photos/."""
    Path("cfg/photos.cfg").write_text("\n".join(BODY.split()))
    return shutil.copytree(shapes / "train", project / "photos")


def folds_of(run):
    return Folds.from_bytes(run.read_member(FOLDS))


def test_photos_has_the_body_of_convnext_tiny_and_its_way_of_fine_tuning():
    tiny, photos = (bundled_cfgs()[name] for name in ("convnext-tiny", "photos"))
    tiny, photos, thawed = (
        load_config(tiny),
        load_config(photos),
        load_config(photos, {"freeze": 0}),
    )
    body = [layer.values() for layer in tiny.layers[:-2]]
    assert [layer.values() for layer in photos.layers[: len(body)]] == body
    assert build_layers(photos, 3)[-2].input_shape.size == 768 + 384
    assert (photos.net.start.pretrained, photos.net.dataset.folds) == (
        tiny.net.start.pretrained,
        50,
    )
    assert (thawed.net.optimiser, thawed.net.dataset) == (tiny.net.optimiser, tiny.net.dataset)


def test_one_command_scores_every_picture_and_trains_on_all(cli, photos):
    result = cli.json("train", "--data", "photos")
    assert (result["train_images"], result["validation_images"]) == (120, 120)
    assert result["validation_accuracy"] > 0.95
    tested = cli.json("test")
    assert (tested["split"], tested["accuracy"]) == (
        "cross-validation",
        result["validation_accuracy"],
    )
    assert cli.json("runs")[0]["validation_accuracy"] == result["validation_accuracy"]
    page = Path("weights/photos/report.html").read_text()
    assert "cross-validation accuracy" in page and "95% interval" in page


def test_random_labels_score_as_guessing_although_the_head_could_learn_them(photos):
    rng = np.random.default_rng(0)
    data = rng.integers(0, 256, (40, 12, 12), np.uint8), np.arange(40) % 2
    run = darkpy.train(data=data)
    assert run.validation_accuracy < 0.7
    assert any("--set freeze=0 --set validation=0" in finding for finding in run.findings)


@pytest.mark.parametrize("features", [3, 40])
def test_ridge_solves_the_normal_equations_and_its_shortcut_is_a_fit_without_the_fold(features):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(20, features)), rng.normal(size=(20, 2))
    counts, held = rng.integers(1, 4, 20), np.arange(20) < 7
    ridge = solving.Ridge(x, t, counts)
    weights, biases = ridge.head(0.01)
    errors = counts[:, None] * (x @ weights + biases - t)
    assert errors.sum(axis=0) == pytest.approx(0, abs=1e-9)
    assert x.T @ errors == pytest.approx(-0.01 * ridge.variance * weights)

    without = solving.Ridge(x[~held], t[~held], counts[~held])
    weights, biases = without.head(0.01 * ridge.variance / without.variance)
    assert ridge.unseen_fit(0.01, held) == pytest.approx(x[held] @ weights + biases)


def test_solving_stays_within_the_memory_that_it_asks_for_and_shows_progress():
    images, features, classes = 3000, 20, 300
    rng, news = np.random.default_rng(0), []
    x = rng.normal(size=(images, features)).astype(np.float32)
    t = np.eye(classes, dtype=np.float32)[np.arange(images) % classes]
    loss = build_layers(load_config("small"), classes)[-1]
    parts, counts = np.array_split(rng.permutation(images), 50), np.ones(images)
    tracemalloc.start()
    ridge = solving.Ridge(x, t, counts)
    solving.best_setting(loss, ridge, parts, counts, lambda *x: news.append(x))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < solving.solving_bytes(images, features, classes) < 9 * 8 * t.size
    assert news == [("solving", done, 9) for done in range(10)]


def test_solving_without_room_is_refused_before_any_work(photos, monkeypatch):
    monkeypatch.setattr(solving, "usable_bytes", lambda: 300_000)
    with monkeypatch.context() as patch, pytest.raises(DarkpyError) as refusal:
        patch.setattr("darkpy.training.pipeline.open_dataset", lambda *_, **__: pytest.fail())
        darkpy.train(data=photos)
    assert "solving for 120 pictures needs" in str(refusal.value)
    assert "--set solve=0" in str(refusal.value) and "subdivisions" not in str(refusal.value)
    assert not Path("weights").exists()
    assert darkpy.train(data=photos, overrides={"solve": 0}).record.finished


def test_folds_are_even_and_keep_groups_whole():
    strata, groups = np.arange(60) // 20, np.arange(60) // 2
    folds = choose_folds(list(map(str, range(60))), strata, groups, 5)
    assert (folds[::2] == folds[1::2]).all()
    assert (np.bincount(3 * folds + strata) == 4).all()


def test_copies_share_a_fold_and_a_lone_picture_is_only_trained_on(photos, shapes):
    for number in range(40):
        shutil.copy(photos / f"down/{number}.png", photos / f"down/{number}.x.png")
    (photos / "lone").mkdir()
    shutil.copy(shapes / "test/block/0.png", photos / "lone/only.png")
    folds = folds_of(darkpy.train(data=photos))
    down = folds.numbers[folds.labels == 2]
    assert (down[::2] == down[1::2]).all() and len(set(down)) > 30
    assert (folds.scored == (folds.labels != 3)).all()


def test_a_rare_class_is_found_by_default_and_is_not_suspected_for_being_rare(photos):
    """The body only passes the pixels on. A fault is faint, so some cannot be told from noise."""
    cfg = "[net] width=16 height=16 channels=1 freeze=1 solve=1 [activation]"
    cfg += " [connected] output=classes activation=linear [softmax]"
    Path("cfg/photos.cfg").write_text("\n".join(cfg.split()))
    rng = np.random.default_rng(0)

    def parts(count, fault):
        pixels = rng.normal(120, 20, (count, 16, 16))
        pixels[:, 6:10, 6:10] += fault
        return list(pixels.astype(np.uint8))

    run = darkpy.train(
        data=(np.array(parts(120, 0) + parts(12, 20)), 120 * ["good"] + 12 * ["faulty"])
    )
    net = darkpy.load(run)
    found, alarms = ([x.label for x in net.predict(parts(100, k))].count("faulty") for k in (20, 0))
    assert found > 70 and alarms < 20
    assert len(run.suspects) <= 1


def test_wrong_labels_lead_the_suspects_and_mending_them_computes_nothing(photos, monkeypatch):
    moved = [(photos / f"down/{n}.png").rename(photos / f"across/x{n}.png") for n in range(3)]
    suspects = darkpy.train(data=photos).suspects[:3]
    assert sorted(x["path"] for x in suspects) == list(map(str, moved))
    assert {(x["label"], x["predicted"]) for x in suspects} == {("across", "down")}
    for file in moved:
        file.rename(photos / "down" / file.name)
    with monkeypatch.context() as patch:
        patch.setattr(Model, "forward_images", lambda *_: pytest.fail("not from the cache"))
        cached = darkpy.train(data=photos)
    monkeypatch.setenv("DARKPY_CACHE_DIR", "empty")
    assert darkpy.train(data=photos).best_weights.read_bytes() == cached.best_weights.read_bytes()


@pytest.mark.parametrize("change", ["seed", "mean", "picture", "damage"])
def test_cached_features_are_never_stale(change, photos, monkeypatch):
    monkeypatch.setenv("DARKPY_CACHE_DIR", "cache")
    darkpy.train(data=photos)
    options = {"seed": {"seed": 1}, "mean": {"overrides": {"mean": 0.5}}}.get(change, {})
    if change == "picture":
        Image.new("L", (12, 12), 70).save(photos / "down/0.png")
    for file in Path("cache/images").glob("*.npz") if change == "damage" else ():
        file.write_bytes(file.read_bytes()[:-200])
    again = darkpy.train(data=photos, **options)
    monkeypatch.setenv("DARKPY_CACHE_DIR", "empty")
    fresh = darkpy.train(data=photos, **options)
    assert again.best_weights.read_bytes() == fresh.best_weights.read_bytes()


def test_a_picture_of_something_else_gets_a_remark(photos, shapes):
    net = darkpy.load(darkpy.train(data=photos))
    known = net.predict(shapes / "test")
    assert sum(bool(x.remark) for x in known) <= 2
    assert [x.label for x in known] == [Path(x.path).parent.name for x in known]
    chequers = (np.indices((12, 12)).sum(axis=0) % 2 * 140).astype(np.uint8)
    assert "something else" in net.predict(chequers)[0].remark


@pytest.mark.parametrize("label, score", [("tags", "map"), ("width", "r2")])
def test_labels_and_numbers_are_solved_too(label, score, photos):
    kinds = {"across": "thin;flat,9.5", "block": "thick;flat,5.5", "down": "thin,2.5"}
    rows = [f"{file},{kinds[file.parent.name]}" for file in photos.glob("*/*")]
    Path("table.csv").write_text("\n".join(["image,tags,width", *sorted(rows)]))
    run = darkpy.train(data="table.csv", overrides={"label": label, "group": "none"})
    assert run.record.score(f"validation_{score}") > 0.85
    assert getattr(darkpy.test(run, split="train"), score) > 0.85
    assert bool(run.record.calibration.get("thresholds")) == (label == "tags")


def test_other_ways_to_validate_or_to_train_can_be_asked_for(photos, caplog):
    for overrides, held, scored in [({"folds": 0}, 12, None), ({"validation": 0.25}, 30, 90)]:
        record = darkpy.train(data=photos, overrides=overrides).record
        assert (record.validation_images, record.cross_validation.get("images")) == (held, scored)
    thawed = darkpy.train(data=photos, overrides={"freeze": 0})
    assert (len(thawed.history), thawed.record.cross_validation) == (2, {})
    with caplog.at_level(logging.WARNING, "darkpy"):
        darkpy.train(data=photos, overrides={"epochs": 5})
    assert "`epochs` has no effect on a solved head" in caplog.text
    with pytest.raises(DarkpyError, match="`solve` needs a body"):
        darkpy.train(data=photos, overrides={"2.activation": "relu"})


def interrupt_at(call, module, name, monkeypatch):
    real, calls = getattr(module, name), iter(range(1, 10**6))

    def stand_in(*arguments):
        if next(calls) == call:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(module, name, stand_in)


def test_an_interrupted_solve_resumes_to_the_same_bytes(photos, monkeypatch):
    whole = darkpy.train(data=photos)
    interrupt_at(1, solving, "best_setting", monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        darkpy.train(data=photos)
    assert darkpy.resume().best_weights.read_bytes() == whole.best_weights.read_bytes()


@pytest.mark.parametrize("step", [60, 150])  # in the second fold, and in the run's own steps
def test_any_cfg_is_cross_validated_and_resumes_exactly(step, project, monkeypatch):
    overrides = {"epochs": 3, "folds": 3}
    whole = darkpy.train("tiny", overrides=overrides)
    plain = darkpy.train("tiny", overrides={"epochs": 3, "validation": 0})
    assert whole.record.cross_validation["images"] == 120 and whole.validation_accuracy > 0.6
    interrupt_at(step, sgd, "take_step", monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        darkpy.train("tiny", overrides=overrides)
    resumed = darkpy.resume()
    assert len({run.best_weights.read_bytes() for run in (whole, plain, resumed)}) == 1
    assert np.array_equal(folds_of(resumed).outputs, folds_of(whole).outputs)
    assert darkpy.resume(overrides={"epochs": 4}).validation_accuracy is None


def test_a_few_photos_from_scratch_are_sent_to_the_pretrained_net(project):
    images = np.random.default_rng(0).integers(0, 256, (40, 48, 48, 3), np.uint8)
    run = darkpy.train("tiny", (images, np.arange(40) % 2), overrides={"epochs": 1})
    assert "darkpy train --data" in run.findings[0]


def test_offline_it_says_what_to_download_and_what_needs_nothing(cli, shapes, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(cli.folder / "empty"))
    message = cli("train", "--data", shapes, status=1).stderr
    assert "model.safetensors" in message and "darkpy train small --data" in message


def test_weights_that_saw_every_picture_are_promised_no_figure(cli, photos):
    first = darkpy.train(data=photos, threads=1, quiet=True)
    result = cli("train", "--data", "photos", "--weights", first.path)
    printed = result.stdout + result.stderr
    assert "cross-validate in" not in printed and "validation=0.1" not in printed
    assert "120 images cannot be cross-validated" in printed
