"""A cfg that would train to a useless net is refused, with the line to change."""

import shutil
from pathlib import Path

import pytest

import darkpy
from darkpy import DarkpyError
from darkpy.config import load_config
from darkpy.layers import build_layers
from darkpy.training.checks import check_batchnorm

SHORT = {"max_batches": 2}
CONNECTED = "[connected]\noutput=classes\nactivation=linear\n"


def edit_cfg(old, new):
    cfg = Path("cfg/tiny.cfg")
    assert old in cfg.read_text()
    cfg.write_text(cfg.read_text().replace(old, new))


@pytest.mark.parametrize(
    "keys, line", [({"batch": 1}, "batch=32"), ({"subdivisions": 8}, "subdivisions=1")]
)
def test_batchnorm_on_one_image(trained, keys, line):
    for weights in (None, trained):
        with pytest.raises(DarkpyError, match=f"(?s)one image at a time.*write `{line}`"):
            darkpy.train("tiny", weights=weights, overrides=SHORT | keys)
    for harmless in ("freeze", "keep_statistics"):
        run = darkpy.train("tiny", weights=trained, overrides=SHORT | keys | {harmless: 1})
        assert run.record.finished


def test_batchnorm_on_one_image_by_resuming(trained):
    with pytest.raises(DarkpyError, match="one image at a time"):
        darkpy.resume(trained, overrides={"subdivisions": 8, "epochs": 5})


def test_batchnorm_on_one_ranks_share_of_one_image(project):
    config = load_config("tiny")
    layers = build_layers(config, 3)
    check_batchnorm(config, layers, ranks=4)
    with pytest.raises(DarkpyError, match="fewer ranks"):
        check_batchnorm(config, layers, ranks=5)  # three have two images each, and two have one


@pytest.mark.parametrize(
    "head", ["[connected]\noutput=classes\n", "[convolutional]\nfilters=classes\n[avgpool]\n"]
)
def test_a_new_head_must_name_its_activation(project, head):
    edit_cfg(CONNECTED, head)
    with pytest.raises(DarkpyError, match="activation=linear.*activation=logistic"):
        darkpy.train("tiny")
    assert not Path("weights").exists()


def test_a_trained_head_keeps_darknets_default(project):
    edit_cfg("activation=linear", "activation=logistic")
    whole = shutil.copy(darkpy.train("tiny", overrides=SHORT).best_weights, "darknets.weights")
    edit_cfg("activation=logistic", "")
    run = darkpy.train("tiny", weights=whole, overrides=SHORT)
    assert darkpy.load(run).layers[-2].activation == "logistic"

    Path("body.weights").write_bytes(Path(whole).read_bytes()[: -4 * (3 + 3 * 16)])
    with pytest.raises(DarkpyError, match="no `activation` line"):
        darkpy.train("tiny", weights="body.weights", overrides=SHORT)


def test_a_run_that_began_with_either_fault_resumes(project, monkeypatch):
    edit_cfg("activation=linear", "")
    with monkeypatch.context() as patch:
        for check in ("check_batchnorm", "check_new_head"):
            patch.setattr(f"darkpy.training.checks.{check}", lambda *_: None)
        run = darkpy.train("tiny", overrides=SHORT | {"batch": 1})
    assert darkpy.resume(run, overrides={"max_batches": 4}).record.iteration == 4
