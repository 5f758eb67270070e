from pathlib import Path

import pytest

from darkpy.config import bundled_cfgs, find_cfg, load_config, parse_config
from darkpy.errors import DarkpyError
from darkpy.layers import build_layers
from darkpy.training.checks import darknet_notes

CLEAN = """\
[net]
width=8
height=8
channels=3
batch=4
max_batches=10000
learning_rate=0.01

[convolutional]
filters=32
batch_normalize=1
activation=relu

[maxpool]
stride=2

[dropout]
probability=0.5

[connected]
output=3

[softmax]
"""


def built(text, **overrides):
    config = parse_config(text, "my.cfg", overrides)
    build_layers(config)
    return config


def with_keys(*lines):
    return CLEAN.replace("[net]\n", "\n".join(["[net]", *lines, ""]))


@pytest.mark.parametrize(
    "clean, typed",
    [
        ("\n", "\r\n"),
        ("\n", " \t\n\n"),
        ("[net]", "\ufeff# a comment\n[network]"),
        ("[softmax]\n", "[soft]"),
        ("[convolutional]", "[Convolutional]"),
        ("filters=32", "  Filters = 32"),
        ("filters=32", "filters=32\t#24"),
        ("activation=relu", "activation=ReLU # why"),
        ("[maxpool]", "[maxpool] ; why"),
        ("batch_normalize=1", "batch_normalize=true"),
        ("max_batches=10000", "max_batches=1e4"),
        ("filters=32", "filters=32\nxnor=0"),
    ],
)
def test_a_cfg_as_people_save_it_equals_the_clean_one(tmp_path, clean, typed):
    path = tmp_path / "my.cfg"
    path.write_bytes(CLEAN.replace(clean, typed).encode())
    config = load_config(path)
    build_layers(config)
    assert config.net == built(CLEAN).net
    assert config.render().replace("xnor=0\n", "") == CLEAN


def test_utf16_asks_for_utf8(tmp_path):
    (tmp_path / "my.cfg").write_text(CLEAN, encoding="utf-16")
    with pytest.raises(DarkpyError, match="save it as UTF-8"):
        load_config(tmp_path / "my.cfg")


def test_a_misspelt_key_is_shown_and_corrected():
    with pytest.raises(DarkpyError) as error:
        built(CLEAN.replace("filters", "filtres"))
    assert str(error.value) == (
        "my.cfg:10: error: [convolutional] has no option `filtres`\n"
        "  10 | filtres=32\n"
        "     | ^^^^^^^\n"
        "help: did you mean `filters`?"
    )


@pytest.mark.parametrize(
    "clean, typed, line, words",
    [
        ("learning_rate=0.01", "learning_rate=0,01", 7, "with a point"),
        ("learning_rate=0.01", "learning_rate=nan", 7, "must be a number"),
        ("learning_rate=0.01", "learning_rate=1e999", 7, "must be a number"),
        ("learning_rate=0.01", "learning_rat=0.01", 7, "`learning_rate`?"),
        ("learning_rate=0.01", "learning_rate 0.01", 7, "key=value"),
        ("learning_rate=0.01", "learning_rate=", 7, "no value"),
        ("learning_rate=0.01", "epochs=3", 7, "remove one"),
        ("learning_rate=0.01", "momentum=1", 7, "below 1"),
        ("learning_rate=0.01", "mean=0,5", 7, "2 values"),
        ("learning_rate=0.01", "std=0", 7, "above 0"),
        ("learning_rate=0.01", "group=(", 7, "regular expression"),
        ("learning_rate=0.01", "subdivisions=5", 7, "cannot be cut"),
        ("learning_rate=0.01", "policy=cosin", 7, "`cosine`?"),
        ("learning_rate=0.01", "policy=steps\nsteps=1,2\nscales=.1", 9, "needs a scale"),
        ("learning_rate=0.01", "min_crop=9\nmax_crop=8", 8, "backwards"),
        ("learning_rate=0.01", "random=1", 7, "does not support `random`"),
        ("width=8", "widht=8", 2, "`width`?"),
        ("width=8", "", 1, "needs `width`"),
        ("[net]\n", "", 1, "must start with [net]"),
        ("[maxpool]", "[net]", 14, "already"),
        ("filters=32", "filters=3x", 10, "must be a number"),
        ("filters=32", "filters=2.5", 10, "whole number"),
        ("filters=32", "filters=1e30", 10, "must be below"),
        ("filters=32", "xnor=1", 10, "does not support `xnor`"),
        ("filters=32", "dilation=2", 10, "does not support `dilation`"),
        ("batch_normalize=1", "batch_normalize=maybe", 11, "0 or 1"),
        ("stride=2", "stride=0", 15, "at least 1"),
        ("probability=0.5", "probability=1.5", 18, "probability"),
        ("[convolutional]", "[convolution]", 9, "`convolutional`?"),
        ("activation=relu", "activation=rleu", 12, "`relu`?"),
        ("[softmax]", "[region]", 23, "does not support [region]"),
        ("[softmax]", "[softmax]\ntree=9k.tree", 24, "does not support `tree`"),
    ],
)
def test_a_mistake_is_an_error_at_its_line(clean, typed, line, words):
    with pytest.raises(DarkpyError) as error:
        built(CLEAN.replace(clean, typed))
    assert str(error.value).startswith(f"my.cfg:{line}: error: ")
    assert words in str(error.value)


@pytest.mark.parametrize("text", ["", "# nothing\n", CLEAN.split("\n\n")[0]])
def test_a_cfg_without_layers_is_an_error(text):
    with pytest.raises(DarkpyError, match="layers"):
        parse_config(text)


def test_paths_keep_their_case_spaces_and_signs():
    config = built(with_keys("data = My Photos/a#1;b=猫 # a comment"))
    assert config.net.dataset.data == "My Photos/a#1;b=猫"
    assert parse_config(config.render()).net == config.net


def test_the_first_of_two_keys_wins_with_a_warning(caplog):
    assert built(with_keys("decay=0.5", "decay=0.25")).net.optimiser.decay == 0.5
    assert "my.cfg:2" in caplog.text and "line 3" in caplog.text


def test_warnings_come_once_and_not_again_from_the_rendered_cfg(caplog):
    text = with_keys("letter_box=1", "steps=5", "subdivisions=3", "flip=2", "B1=0.5")
    config = built(text).with_net(mean=0.5)
    assert (config.net.optimiser.batch, config.net.augmentation.flip, len(caplog.records)) == (
        3,
        True,
        5,
    )
    assert built(config.render()).net == config.net
    assert len(caplog.records) == 5


def test_overrides_replace_keys_and_their_rivals():
    config = built(CLEAN, Epochs="3", adam="true", b1="0.5")
    assert (config.net.schedule.epochs, config.net.schedule.max_batches) == (3, 0)
    assert "B1=0.5" in config.render()
    assert config.with_net(max_batches=7).net.schedule.epochs == 0
    with pytest.raises(DarkpyError, match=r"(?s)--set bach=2: .*`batch`\?"):
        built(CLEAN, bach="2")


def test_resolved_values_survive_rendering_exactly():
    config = parse_config(with_keys("mean=auto").replace("output=3", "output=classes"))
    assert config.net.auto == ("mean",) and config.has_open_classes
    config = config.with_net(mean=(1 / 3, 1e-9, 0.0), std=0.1 + 0.2)
    again = parse_config(config.render(classes=7))
    assert again.net == config.net and again.net.input.std == (0.1 + 0.2,) * 3
    assert again.layers[-2].values() == {"output": "7"}


def test_ratios_override_the_crop_range():
    net = built(with_keys("min_crop=9", "min_ratio=1.5", "max_ratio=2")).net
    assert (net.augmentation.min_crop, net.augmentation.max_crop) == (12, 16)


def test_a_name_means_the_local_cfg_and_else_the_bundled_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_cfg("mnist") == find_cfg("cfg/mnist.cfg") == bundled_cfgs()["mnist"]
    with pytest.raises(DarkpyError, match="no cfg file"):
        find_cfg("elsewhere/mnist.cfg")
    with pytest.raises(DarkpyError, match="`mnist`?"):
        find_cfg("mnst")
    Path("cfg").mkdir()
    Path("cfg/mnist.cfg").touch()
    assert find_cfg("mnist") == Path("cfg/mnist.cfg")


def test_notes_give_the_lines_that_restore_darknets_behaviour():
    notes = " ".join(darknet_notes(built(CLEAN + "[cost]")))
    for line in ("flip=1", "max_crop=16", "learning_rate=0.02", "decay=5e-05"):
        assert f"`{line}`" in notes
    assert darknet_notes(built(with_keys("flip=0", "max_crop=8"))) == []
    assert "`learning_rate=0.06`" in darknet_notes(built(CLEAN + "temperature=3\n[cost]"))[-1]


def test_bicubic_is_not_silently_ignored(caplog):
    assert (
        built(with_keys("antialias=0", "interpolation=bicubic")).net.input.interpolation
        == "bilinear"
    )
    assert "`interpolation` has no effect with antialias=0" in caplog.text
