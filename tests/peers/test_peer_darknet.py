"""Darknet's stock cfgs, and files that pass between darkpy, Darknet and OpenCV."""

import re
import subprocess

import numpy as np
import pytest
from networks import images_for, randomised, relative_error, small_network
from oracle import save_weights
from PIL import Image
from programs import STOCK, darknet_forward, opencv_forward

import darkpy
from darkpy.config import load_config, parse_config
from darkpy.errors import DarkpyError
from darkpy.layers import build_layers
from darkpy.network import Network
from darkpy.network.weights import floats_in, layout_of, partial_weights

pytestmark = pytest.mark.peer
CLASSIFIERS = (
    "alexnet cifar cifar.test darknet darknet19 darknet19_448 darknet53 darknet53_448 densenet201 "
    "extraction extraction.conv extraction22k resnet18 resnet34 resnet50 resnet101 resnet152 "
    "resnext50 resnext101-32x4d resnext152-32x4d strided tiny vgg-16"
)
NOT_FOR_OPENCV = ("res", "strided", "vgg-16")  # unequal shortcuts, and [crop]


def reduced(name, **keys):
    """A stock cfg for smaller images."""
    text = (STOCK / "cfg" / f"{name}.cfg").read_text()
    side = {"alexnet": 99, "cifar": 28}.get(name, 64)
    text = re.sub(r"(crop_height|crop_width) *= *\d+", r"\1=56", text)
    return parse_config(text, name, {"width": side, "height": side, "subdivisions": 1} | keys)


@pytest.mark.parametrize("name", CLASSIFIERS.split())
def test_scores_agree_on_the_stock_cfgs(name, tmp_path):
    cfg, weights = tmp_path / "net.cfg", tmp_path / "net.weights"
    cfg.write_text(reduced(name, batch=1).render().split("[softmax]")[0])
    net = randomised(Network(load_config(cfg)), scale=1)
    save_weights(net, weights)
    x = images_for(net, 1)
    ours = net.forward(x)
    assert relative_error(ours, darknet_forward(cfg, weights, x, net.outputs)) < 1e-3
    if not name.startswith(NOT_FOR_OPENCV):
        assert relative_error(ours, opencv_forward(cfg, weights, x)) < 1e-3
    weights.unlink()  # hundreds of megabytes


@pytest.mark.parametrize("name", CLASSIFIERS.split())
def test_the_stock_cfgs_train(name):
    net = Network(reduced(name, batch=4, burn_in=0, learning_rate=0.001))
    first = next(layer.params["weights"] for layer in net.layers if layer.params)
    before = first.values
    assert np.isfinite(net.train_step(images_for(net, 4), np.arange(4)))
    assert np.isfinite(first.values).all() and first.gradient.any()
    assert (first.values != before).any()


@pytest.mark.parametrize(
    "name, size",
    {"tiny": 4185972, "cifar": 30748220, "resnet18": 46094004, "alexnet": 249513396}.items(),
)
def test_file_sizes_are_darknets(name, size):
    layers = build_layers(load_config(STOCK / "cfg" / f"{name}.cfg"))
    assert 20 + 4 * floats_in(layout_of(layers)) == size


@pytest.mark.parametrize(
    "name, word", {"darknet9000": "`tree`", "yolov2-tiny": "[region]", "rnn": "[rnn]"}.items()
)
def test_what_is_not_supported_is_refused_by_name(name, word):
    with pytest.raises(DarkpyError, match=rf"cfg:\d+: .* does not support {re.escape(word)}"):
        build_layers(load_config(STOCK / "cfg" / f"{name}.cfg"))


def test_partial_writes_darknets_arrays_and_reads_its_file(tmp_path):
    net, cfg = small_network("connected"), tmp_path / "net.cfg"
    whole, ours, theirs = (tmp_path / name for name in ("whole", "ours", "theirs"))
    cfg.write_text(net.config.render())
    save_weights(net, whole)
    subprocess.run(["darknet", "partial", cfg, whole, theirs, "2"], check=True)
    for source in (whole, theirs):
        ours.write_bytes(partial_weights(net.config, source, 2))
        assert ours.read_bytes()[12:] == theirs.read_bytes()[12:]


CLASSIFIER = """[net] width=24 height=24 channels=3 batch=32 max_batches=300 learning_rate=.02
[convolutional] filters=8 size=3 pad=1 batch_normalize=1 activation=leaky [maxpool] size=2 stride=2
[convolutional] filters=16 size=3 pad=1 batch_normalize=1 activation=leaky [maxpool] size=2 stride=2
[convolutional] filters=4 size=1 activation=linear [avgpool] [softmax]"""
PHOTOS = ["dog", "eagle", "giraffe", "horses"]


def write_project(folder, size):
    """The task: from which of Darknet's sample photos was a piece cut?"""
    rng, paths = np.random.default_rng(0), []
    for name in PHOTOS:
        photo = Image.open(STOCK / "data" / f"{name}.jpg").resize((160, 160))
        photo.info.clear()  # Darknet complains of a colour profile in a PNG
        for number in range(250):
            left, top = rng.integers(100, size=2).tolist()
            paths.append(f"{number}_{name}.png")
            photo.crop((left, top, left + 60, top + 60)).resize(size).save(folder / paths[-1])
    (folder / "train.list").write_text("\n".join(paths[::2]) + "\n")
    (folder / "valid.list").write_text("\n".join(paths[1::2]) + "\n")
    (folder / "labels.list").write_text("\n".join(PHOTOS) + "\n")
    keys = "classes=4 train=train.list valid=valid.list labels=labels.list backup=backup top=2"
    (folder / "net.dataset.data").write_text("\n".join(keys.split()))
    (folder / "net.cfg").write_text("\n".join(CLASSIFIER.split()))


@pytest.mark.parametrize("size, gap", [((24, 24), 0), ((80, 60), 0.01)])
def test_darknet_validates_a_model_that_darkpy_trained(size, gap, cli, tmp_path):
    write_project(tmp_path, size)
    cli("classifier", "train", "net.dataset.data", "net.cfg")
    # Some pieces are copies of training pieces. Only for bare weights does darkpy score those.
    (tmp_path / "backup" / "net_final.weights").rename(tmp_path / "bare.weights")
    valid = ["classifier", "valid", "net.dataset.data", "net.cfg", "bare.weights"]
    outputs = (
        cli(*valid).stdout,
        subprocess.check_output(["darknet", *valid], cwd=tmp_path, text=True),
    )
    ours, theirs = (float(re.findall(r"top 1: ([\d.]+)", output)[-1]) for output in outputs)
    assert ours > 0.5  # it has learnt: guessing gives 0.25
    # The two divide by slightly different roots in batchnorm, so a tie can fall either way.
    net = darkpy.load(tmp_path / "net.cfg", tmp_path / "bare.weights")
    results = net.predict([tmp_path / x for x in (tmp_path / "valid.list").read_text().split()])
    ties = np.mean([result.top[0][1] - result.top[1][1] < 1e-3 for result in results])
    assert ours == pytest.approx(theirs, abs=gap + ties + 1e-6) and ties < 0.01
