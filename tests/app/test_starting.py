"""What a new run, or a cfg with weights, takes from an earlier run and from --set."""

import shutil

import pytest

import darkpy
from darkpy import DarkpyError

UNMOVED = {"max_batches": 1, "learning_rate": 0}


def weights_of(run):
    layers = darkpy.load(run).layers
    return [layer.params["weights"].values for layer in layers if layer.params]


@pytest.mark.parametrize(
    "names, keeps_head",
    [
        ("across block down", True),
        ("across box down", True),
        ("block down up", False),
        ("a b c", False),
    ],
)
def test_the_head_is_kept_only_for_its_own_classes(names, keeps_head, trained, shapes, project):
    for old, new in zip(["across", "block", "down"], names.split()):
        shutil.copytree(shapes / "train" / old, project / "other" / new)
    run = darkpy.train("tiny", "other", weights=trained, overrides=UNMOVED)
    same = [(a == b).all() for a, b in zip(weights_of(run.path), weights_of(trained))]
    assert same == [True, True, keeps_head]


def test_weights_bring_the_size_that_was_set_until_the_cfg_is_changed(project, caplog):
    best = darkpy.train("tiny", overrides=UNMOVED | {"width": 8, "height": 10}).best_weights
    assert darkpy.load("tiny", best).layers[0].input_shape == (1, 10, 8)
    cfg = project / "cfg/tiny.cfg"
    assert darkpy.load(shutil.copy(cfg, "copy.cfg"), best).layers[0].input_shape == (1, 10, 8)
    cfg.write_text(cfg.read_text().replace("width=12", "width=16"))
    assert darkpy.load("tiny", best).layers[0].input_shape == (1, 10, 16)
    assert "these weights were trained with `width=8`\n" in caplog.text


def test_a_path_in_set_starts_from_the_working_directory(trained, shapes, project):
    shutil.copytree(shapes, project / "here")
    paths = {"data": "here", "pretrained": "weights/tiny"}
    record = darkpy.train("tiny", overrides=UNMOVED | paths).record
    assert record.data == str(project / "here")
    assert record.start_weights == str(trained / "best.weights")


def test_freezing_what_cannot_be_meant_is_pointed_out(project, caplog):
    darkpy.train("tiny", overrides=UNMOVED | {"freeze": 1})
    assert "the frozen layers keep their random ones" in caplog.text
    cfg = project / "cfg/tiny.cfg"
    cfg.write_text(cfg.read_text() + "stopbackward=1\n")
    with pytest.raises(DarkpyError, match="no layer can learn"):
        darkpy.train("tiny")


def test_a_layer_may_have_its_own_init_scale(project):
    cfg = project / "cfg/tiny.cfg"
    cfg.write_text(cfg.read_text().replace("[connected]", "[connected]\ninit_scale=0"))
    run = darkpy.train("tiny", overrides=UNMOVED)
    assert [weights.any() for weights in weights_of(run.path)] == [True, True, False]


@pytest.mark.parametrize("key", ["mean", "tile"])
def test_auto_is_not_its_stand_in_on_resuming(project, key):
    run = darkpy.train("tiny", overrides=UNMOVED | {key: 0})
    with pytest.raises(DarkpyError, match=f"`{key}` cannot change"):
        darkpy.resume(run, overrides={key: "auto", "max_batches": 2})
