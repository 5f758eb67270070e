"""Probabilities are probabilities, come from trained weights, and cost no more than they must."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import darkpy
from darkpy.tasks.classify import ClassEvaluation
from darkpy.terminal.predictions import PictureFolder

PICTURE = np.zeros((2, 2), np.uint8)
NET = "[net] width=2 height=2 channels=1 batch=2 {} [connected] output=5 activation=leaky "
HEAD = "[connected] output=3 activation=linear "


def load(folder, text=NET + HEAD + "[softmax]", keys=""):
    (folder / "m.cfg").write_text("\n".join(text.format(keys).split()))
    return darkpy.load(folder / "m.cfg", threads=1)


def assign(layers):
    for layer in layers:
        for param in layer.params.values():
            param.values = np.zeros(param.shape)


def assert_refuses(net):
    with pytest.raises(darkpy.DarkpyError, match="untrained"):
        net.predict(PICTURE)
    with pytest.raises(darkpy.DarkpyError, match="untrained"):
        list(net.stream([PICTURE]))


def test_a_new_net_runs_forward_but_predicts_only_once_trained(tmp_path):
    net, x = load(tmp_path), np.ones((2, 1, 2, 2), np.float32)
    assert_refuses(net)
    assert net.forward(x).shape == (2, 3)
    net.forward_train(x, [0, 1])
    net.save_weights(tmp_path / "m.weights")
    assert_refuses(net)  # although its values have been drawn by now
    net.train_step(x, [0, 1])
    assert len(net.predict(PICTURE)) == 1
    assert len(darkpy.load(tmp_path / "m.cfg", tmp_path / "m.weights").predict(PICTURE)) == 1


def test_weights_assigned_by_hand_count_once_every_layer_has_them(tmp_path):
    net = load(tmp_path)
    assign(net.layers[:1])
    assert_refuses(net)
    assign(net.layers[1:])
    assert net.predict(PICTURE)[0].probability == pytest.approx(1 / 3)


def test_a_pretrained_body_under_a_new_head_is_untrained(tmp_path):
    load(tmp_path, NET).save_weights(tmp_path / "body.weights")
    assert_refuses(load(tmp_path, keys="pretrained=body.weights"))


@pytest.mark.parametrize(
    "scores, expected",
    [
        ([-0.046, 1.08, -0.01], [0, 1, 0]),
        ([0.2, 0.7, 0.1], [0.2, 0.7, 0.1]),
        ([1.5, 3, -1], [1 / 3, 2 / 3, 0]),
        ([-3e30, -1, -3], [0, 0.75, 0.25]),
    ],
)
def test_the_scores_of_a_cost_net_become_probabilities_in_order(tmp_path, scores, expected):
    net = load(tmp_path, NET + HEAD + "[cost]")
    assign(net.layers)
    net.layers[1].params["biases"].values = np.array(scores)
    (result,) = net.predict(PICTURE)
    assert [int(guess.label) for guess in result.top] == np.argsort(scores)[::-1].tolist()
    probabilities = [guess.probability for guess in sorted(result.top)]
    assert probabilities == pytest.approx(expected, abs=1e-4) and min(probabilities) > 0
    assert net.forward(np.zeros((1, 1, 2, 2), np.float32))[0] == pytest.approx(scores)


def test_the_test_figures_of_a_cost_net_come_from_probabilities(project, shapes):
    cfg = project / "cfg/tiny.cfg"
    cfg.write_text(cfg.read_text().replace("[softmax]", "[cost]"))
    result = darkpy.test(darkpy.train(cfg, threads=1, quiet=True), threads=1, quiet=True)
    assert result.likelihood.min() > 0 and result.confidence.max() <= 1
    pictures = sorted(shapes.glob("test/*/*.png"))
    answers = [dict(answer.top) for answer in darkpy.load("weights/tiny").predict(pictures)]
    assert [sum(answer.values()) for answer in answers] == pytest.approx([1] * len(pictures))
    likelihoods = [answer[path.parent.name] for answer, path in zip(answers, pictures)]
    assert result.loss == pytest.approx(-np.log(likelihoods).mean(), rel=1e-4)


@pytest.mark.parametrize("classes", [1000, 1001])
def test_beyond_1000_classes_json_lists_the_confusions_that_occur(classes):
    labels, predicted, ones = np.array([0, 5, 5, 7]), np.array([0, 6, 6, 5]), np.ones(4)
    names = [f"c{k}" for k in range(classes)]
    figures = ClassEvaluation("test", names, labels, predicted, ones, ones, ones).to_dict()
    if classes == 1000:
        assert figures["confusion"][5][6] == 2
    else:
        assert len(json.dumps(figures)) < 100 * classes
        assert figures["confusions"] == [
            {"label": "c5", "predicted": "c6", "images": 2},
            {"label": "c7", "predicted": "c5", "images": 1},
        ]


def test_explanations_of_one_name_try_each_path_once_and_replace_nothing(tmp_path, monkeypatch):
    (tmp_path / "0.png").write_text("mine")
    tried, lexists = [], os.path.lexists
    monkeypatch.setattr(os.path, "lexists", lambda path: tried.append(path) or lexists(path))
    folder = PictureFolder(tmp_path)
    saved = {folder.save(b"a picture", "0", ".png") for _ in range(10)}
    # Each path is tried once, and each of the ten that are free is checked again as it is written.
    assert (len(saved), len(tried), (tmp_path / "0.png").read_text()) == (10, 11 + 10, "mine")


def test_explaining_into_the_pictures_own_folder_leaves_out_only_explanations(cli, trained, shapes):
    (cli.folder / "photos").mkdir()
    shutil.copy(shapes / "test/down/0.png", cli.folder / "photos")
    Image.open(shapes / "test/down/1.png").save(cli.folder / "photos/1.jpg")
    for _ in range(2):
        entries = cli.json("predict", "photos", "--explain", "photos", "--threads", 1)
        assert [os.path.basename(entry["path"]) for entry in entries] == ["0.png", "1.jpg"]
