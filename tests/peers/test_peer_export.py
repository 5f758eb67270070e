"""What `export` writes gives darkpy's answers elsewhere, and it refuses what would not."""

import json
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from networks import ONNX_ONLY, SMALL_NETS, images_for, randomised, relative_error, small_network
from PIL import Image, ImageOps
from programs import STOCK, darknet_forward, opencv_forward

import darkpy
from darkpy.config import bundled_cfgs, load_config
from darkpy.data.pictures.images import View, preprocess
from darkpy.errors import DarkpyError
from darkpy.exports import export
from darkpy.layers.table import LAYER_TYPES
from darkpy.network import Network
from darkpy.network.weights import load_weights

pytestmark = pytest.mark.peer
ROOT = Path(__file__).parents[2]
NAMES = ["cat", 'a "dog"', "猫", "back\\slash", "e e"]


def check_onnx(net, path):
    export(net, None, path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    for count in (1, 3):
        x = images_for(net, count)
        ours, (theirs,) = net.forward(x), session.run(None, {"images": x})
        assert ours.shape == theirs.shape
        assert relative_error(ours, theirs) < 1e-4


def test_the_small_nets_hold_every_kind_of_layer():
    kinds = {layer.kind for name in SMALL_NETS for layer in small_network(name).layers}
    assert kinds == set(LAYER_TYPES) - {"yolo"}  # which test_peer_detectors.py has


@pytest.mark.parametrize("name", SMALL_NETS)
def test_onnx_runtime_matches_every_layer(name, tmp_path):
    check_onnx(small_network(name), tmp_path / "model.onnx")


@pytest.mark.parametrize("name", bundled_cfgs())
def test_onnx_runtime_matches_every_bundled_cfg(name, tmp_path):
    config = load_config(bundled_cfgs()[name], {"mean": 0.4, "std": 0.3, "precision": 32})
    check_onnx(randomised(Network(config, classes=10), scale=1), tmp_path / "model.onnx")


def test_onnx_metadata_holds_the_classes_and_the_resize_rule(tmp_path):
    export(small_network("route"), NAMES, tmp_path / "model.onnx")
    model = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta()
    assert json.loads(model.custom_metadata_map["classes"]) == NAMES
    assert model.custom_metadata_map["resize"] == "stretch"


@pytest.mark.parametrize("program", [None, "darknet", "opencv"])
def test_layernorm_has_no_portable_pair(program, tmp_path):
    with pytest.raises(DarkpyError, match="export to .onnx"):
        export(small_network("layernorm"), None, tmp_path / "model.weights", program)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [name for name in SMALL_NETS if name not in ONNX_ONLY])
def test_the_portable_pair_is_refused_for_just_the_programs_that_get_it_wrong(name, tmp_path):
    net = small_network(name)

    def is_exported(program):
        try:
            return bool(export(net, None, tmp_path / "tried.weights", program))
        except DarkpyError:
            return False

    with mock.patch("darkpy.exports.portable.check_support"):
        weights, cfg = export(net, None, tmp_path / "model.weights")
    x = images_for(net, 1)
    ours = net.forward(x)
    again = Network(load_config(cfg))
    load_weights(again, weights)
    assert relative_error(again.forward(x), ours) < 1e-4

    def is_right(forward, *more):
        try:
            return bool(relative_error(forward(cfg, weights, x, *more), ours) < 1e-4)
        except ValueError:  # an output of another size
            return False
        except Exception:  # a refusal or a crash
            return None

    darknet, opencv = is_right(darknet_forward, net.outputs), is_right(opencv_forward)
    assert is_exported("darknet") == bool(darknet)
    assert is_exported("opencv") == bool(opencv)
    assert is_exported(None) == (bool(darknet) and opencv is not False)


@pytest.fixture(scope="module")
def classify(tmp_path_factory):
    program = tmp_path_factory.mktemp("example") / "classify"
    source = ROOT / "examples" / "classify.cpp"
    libraries = [f"-lopencv_{name}" for name in ("dnn", "imgcodecs", "imgproc", "core")]
    flags = ["-O2", "-std=c++17", "-I/usr/include/opencv4"]
    subprocess.run(["g++", *flags, source, "-o", program, *libraries], check=True)
    return program


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """12 megapixels, stored on its side, with grain that a careless resize turns into noise."""
    pixels = np.asarray(Image.open(STOCK / "data" / "dog.jpg").resize((4000, 3000)))
    grain = np.random.default_rng(0).integers(-60, 61, (3000, 4000, 1), np.int16)
    exif, path = Image.Exif(), tmp_path_factory.mktemp("photo") / "photo.jpg"
    exif[0x0112] = 6
    Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(path, exif=exif)
    return path


@pytest.mark.parametrize(
    "name, keys",
    [
        ("mnist", {}),
        ("small", {"resize": "stretch"}),
        ("small", {"resize": "letterbox"}),
        ("small", {"resize": "letterbox", "antialias": 0, "width": 66, "height": 70}),
        ("small", {"resize": "crop"}),
        ("small", {"resize": "crop", "antialias": 0}),
        ("small", {"resize": "crop", "interpolation": "bicubic", "crop_fraction": 0.875}),
    ],
    ids=str,
)
def test_the_cpp_example_gets_darkpys_answer_from_a_photo(name, keys, classify, photo, tmp_path):
    config = load_config(bundled_cfgs()[name], {"mean": 0.4, "std": 0.3} | keys)
    net = randomised(Network(config, classes=10), scale=1)
    pixels = preprocess(photo, View.of(config.net))
    careless = ImageOps.exif_transpose(Image.open(photo)).resize(pixels.shape[1::-1], Image.NEAREST)
    both = np.array([pixels, preprocess(careless, View.of(config.net))])
    # Sharpen or soften the untrained head until its answer is neither flat nor saturated.
    head = [layer.params["weights"] for layer in net.layers if layer.params][-1]
    head.values = head.values * 2 / np.log(net.forward_images(both)[0]).std()
    ours, careless_answer = net.forward_images(both)

    names = [f"{name} {number}" for name in NAMES for number in (1, 2)]
    export(net, names, tmp_path / "model.onnx")
    output = subprocess.check_output([classify, tmp_path / "model.onnx", photo], encoding="utf-8")
    label, probability = output.split("\t")
    assert label == names[ours.argmax()]
    assert abs(float(probability) - ours.max()) < 0.001 < abs(careless_answer - ours).max()


def test_the_cpp_example_prints_only_probabilities(classify, photo, tmp_path):
    def run(keys):
        cfg = f"[net] width=8 height=8 channels=3 {keys} [conn] output=5 activation=linear [cost]"
        (tmp_path / "m.cfg").write_text("\n".join(cfg.split()))
        net = darkpy.load(tmp_path / "m.cfg")
        weights = net.layers[0].params["weights"]
        weights.values = 3 * weights.values
        export(net, NAMES, tmp_path / "m.onnx")
        arguments = [classify, tmp_path / "m.onnx", photo]
        return net, subprocess.run(arguments, capture_output=True, encoding="utf-8")

    net, printed = run("")
    (ours,), (label, probability) = net.predict(photo), printed.stdout.split("\t")
    assert label == NAMES[int(ours.label)] and abs(float(probability) - ours.probability) < 0.01
    assert "no classifier" in run("task=regress")[1].stderr


def test_the_manuals_python_example_gets_darkpys_answer(photo, tmp_path, monkeypatch):
    net = small_network("route")
    export(net, NAMES, tmp_path / "model.onnx")
    shutil.copy(photo, tmp_path / "photo.jpg")
    manual = (ROOT / "docs" / "export.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(manual.split("```python")[1].split("```")[0], variables := {})
    ours = net.forward_images(preprocess(photo, View.of(net.config.net))[None])
    assert relative_error(ours, variables["probabilities"]) < 1e-4
