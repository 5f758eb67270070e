"""Weights run as the description beside them says, and nothing else is guessed."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from test_other_commands import darknet_project  # noqa: F401
from test_resume import FIXTURES

import darkpy
from darkpy import DarkpyError
from darkpy.data.splits.checksums import TrainingChecksums
from darkpy.model.description import read_description

PICTURE = np.random.default_rng(0).integers(0, 256, (30, 50), np.uint8)
SET = {"epochs": 1, "width": 8, "resize": "crop"}


def answers(*arguments):
    return darkpy.load(*arguments).predict(PICTURE)


def test_saved_weights_are_a_whole_model_anywhere(project, monkeypatch):
    run = darkpy.train("tiny", overrides=SET, quiet=True)
    expected, cfg = answers(run), project / "cfg/tiny.cfg"
    (project / "far").mkdir()
    (project / "far/m.cfg").write_text("mine")
    darkpy.load(run).save_weights("far/m.weights")
    shutil.rmtree("weights")
    monkeypatch.chdir("far")
    assert answers("m.weights") == answers(cfg, "m.weights") == expected
    assert Path("m.cfg").read_text() == "mine"


def test_a_description_is_believed_only_for_its_own_weights(project, trained):
    other = darkpy.train("tiny", overrides=SET, quiet=True)
    darkpy.load(trained).save_weights("m.weights")
    shutil.copy(other.best_weights, "m.weights")
    with pytest.raises(DarkpyError, match="only numbers"):
        darkpy.load("m.weights")
    assert answers(other, "m.weights") == answers(other)

    shutil.copy(trained / "last.weights", trained / "best.weights")
    expected = answers(trained)
    shutil.copy(other.best_weights, trained / "best.weights")
    with pytest.raises(DarkpyError, match="not the file that this run wrote"):
        darkpy.load(trained)
    (trained / "best.weights").unlink()
    assert answers(darkpy.resume(trained)) == expected


def test_a_description_holds_no_pictures(trained):
    seen = TrainingChecksums.from_bytes(read_description(trained / "best.weights").seen)
    assert seen.album is None and len(seen.checksums) == 108


def test_a_users_file_is_not_replaced_by_a_description(project, trained):
    Path("m.weights.json").write_text('{"mine": 1}')
    with pytest.raises(DarkpyError, match="did not write it"):
        darkpy.load(trained).save_weights("m.weights")
    assert Path("m.weights.json").read_text() == '{"mine": 1}' and not Path("m.weights").exists()


@pytest.mark.parametrize("text", ['{"darkpy_description": 1, "sha', '{"darkpy_description": 1}'])
def test_a_damaged_description_is_named(project, trained, text):
    darkpy.load(trained).save_weights("m.weights")
    Path("m.weights.json").write_text(text)
    with pytest.raises(DarkpyError, match="m.weights.json is damaged"):
        darkpy.load("m.weights")


@pytest.mark.parametrize("format", [1, 2])
def test_an_old_run_folder_is_its_own_description(format):
    run = FIXTURES / f"run-format-{format}"
    assert darkpy.load(run / "last.weights").labels == ["across", "down"]


def test_a_cfg_does_not_mean_the_run_of_a_namesake(project, trained):
    cfg = project / "cfg/tiny.cfg"
    assert darkpy.test(cfg).images == 30  # an unchanged copy of the file that was trained
    cfg.write_text(cfg.read_text().replace("filters=8", "filters=4"))
    with pytest.raises(DarkpyError, match="no trained weights"):
        darkpy.test(cfg)


def test_other_layers_than_in_training_are_pointed_out(project, trained, caplog):
    cfg = project / "cfg/tiny.cfg"
    cfg.write_text(cfg.read_text().replace("leaky", "relu"))
    assert darkpy.load(cfg, trained).layers[0].activation == "relu"
    assert "trained with `activation=leaky`" in caplog.text


def test_auto_is_never_measured_for_trained_weights(project, trained, shapes):
    shutil.copy(trained / "best.weights", "bare.weights")
    shutil.rmtree("weights")
    cfg = project / "cfg/tiny.cfg"
    cfg.write_text(cfg.read_text().replace(f"data={shapes}", ""))
    with pytest.raises(DarkpyError, match="nothing tells what `auto` came to"):
        darkpy.test(cfg, shapes / "test", weights="bare.weights")


def test_training_images_are_known_without_the_state_file(project, shapes):
    run = darkpy.train("tiny", shapes / "train", overrides={"epochs": 1}, quiet=True).path
    moved = shutil.copytree(shapes / "train", project / "moved")
    darkpy.load(run).save_weights("m.weights")
    (run / "state.zip").unlink()
    for model, own in (run, None), ("m.weights", shapes / "train"):
        assert [darkpy.test(model, data).images for data in (own, moved)] == [12, 12]
        assert darkpy.test(model, shapes / "test").images == 30

    for description in run.glob("*.weights.json"):
        description.unlink()
    with pytest.raises(DarkpyError, match="which images it was trained on"):
        darkpy.test(run, moved)
    assert darkpy.test(run, shapes / "test", split="test").images == 30


@pytest.mark.parametrize(
    "valid, share, scored",
    [
        ("", 0, "train split of 120"),
        ("", 0.2, "validation split of 24"),
        ("valid=train.list", 0, "train split of 120"),
    ],
)
def test_classifier_valid_says_what_it_scores(cli, darknet_project, valid, share, scored):  # noqa: F811
    data = Path("s.data")
    data.write_text(data.read_text().replace("valid=valid.list", valid))
    settings = ["--set", "max_batches=5", "--set", f"validation={share}"]
    cli("classifier", "train", data, "s.v1.cfg", *settings)
    shutil.rmtree("weights")
    done = cli("classifier", "valid", data, "s.v1.cfg", darknet_project / "s_final.weights")
    assert scored in done.stdout
