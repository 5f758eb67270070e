"""Detectors give the boxes and scores of OpenCV and Darknet, as they are and when exported."""

from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from networks import images_for, randomised
from oracle import save_weights
from PIL import Image
from programs import STOCK, darknet_forward, opencv_slots

import darkpy
from darkpy.config import load_config, parse_config
from darkpy.errors import DarkpyError
from darkpy.exports import export
from darkpy.network import Network
from darkpy.network.weights import load_weights

pytestmark = pytest.mark.peer
YOLO_FASTEST = Path(__file__).parents[3] / "shared/data/yolo-fastest/yolo-fastest-1.1.cfg"
DETECTORS = ["yolov3-tiny", "yolov3", "yolov3-spp", "yolov3-voc", "yolov3-openimages"]
SMALL = """[net] width=96 height=64 channels=3 batch=2 {net}
[convolutional] filters=16 size=3 stride=2 pad=1 batch_normalize=1 activation={activation}
[route] layers=-1 groups=2 group_id=1
[convolutional] filters=8 size=5 stride=2 pad=1 groups=8 batch_normalize=1 activation=leaky
[dropout] probability=.1
[convolutional] filters=8 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky
[maxpool] size=2 stride=1 [maxpool] size=5 stride=1 [route] layers=-3 [maxpool] size=9 stride=1
[route] layers=-1,-3,-5
[convolutional] filters=24 size=1 stride=1 activation={last}
[yolo] mask=1,2,3 num=4 anchors=5,7,12.5,9,17,24,36,26 classes=3 {keys}
[route] layers=-3 [upsample] stride=2 [route] layers=-1,2
[convolutional] filters=16 size=1 stride=1 activation={last}
[yolo] mask=0,1 num=4 anchors=5,7,12.5,9,17,24,36,26 classes=3 {keys}"""
KINDS = {
    "v3": {"net": "", "activation": "leaky", "last": "linear", "keys": ""},
    "v4": {"activation": "mish", "keys": "scale_x_y=1.2 iou_loss=ciou nms_kind=greedynms"},
    "v7": {"last": "logistic", "keys": "scale_x_y=2 new_coords=1 nms_kind=diounms"},
    "own": {"net": "mean=.4 std=.3 resize=letterbox", "keys": "loss=darkpy"},
}


def small_detector(name):
    text = "\n".join(SMALL.format(**KINDS["v3"] | KINDS[name]).split())
    return randomised(Network(parse_config(text)), scale=1)


def stock_detector(name, **keys):
    keys = {"width": 96, "height": 64, "batch": 1, "subdivisions": 1} | keys
    return Network(load_config(STOCK / "cfg" / f"{name}.cfg", keys))


def saved(net, folder):
    (folder / "net.cfg").write_text(net.config.render())
    save_weights(net, folder / "net.weights")
    return folder / "net.cfg", folder / "net.weights"


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def check_opencv(net, cfg, weights, x):
    (ours,) = net.forward(x)
    ours[:, 5:] *= ours[:, 4:5]
    assert_close(ours, opencv_slots(cfg, weights, x))


def check_darknet(net, cfg, weights, x):
    """Darknet's output is its last head's, with the logistic function but no more of decoding."""
    head = net.layers[-1]
    (_, rows, columns), size = head.shape, 5 + head.classes
    theirs = darknet_forward(cfg, weights, x, head.shape.size).reshape(-1, size, rows, columns)
    theirs = theirs.transpose(2, 3, 0, 1).copy()
    theirs[..., 0] = (theirs[..., 0] + np.arange(columns)[:, None]) / columns
    theirs[..., 1] = (theirs[..., 1] + np.arange(rows)[:, None, None]) / rows
    theirs[..., 2:4] = np.exp(theirs[..., 2:4]) * head.anchors[list(head.mask)] / x.shape[:1:-1]
    assert_close(net.forward(x)[0, -theirs.size // size :], theirs.reshape(-1, size))


@pytest.mark.skipif(not YOLO_FASTEST.exists(), reason="needs Yolo-Fastest's cfg and weights")
@pytest.mark.parametrize("photo", ["dog", "eagle", "giraffe", "horses", "kite", "person"])
def test_yolo_fastest_finds_what_opencv_finds(photo):
    net, weights = Network(load_config(YOLO_FASTEST)), YOLO_FASTEST.with_suffix(".weights")
    load_weights(net, weights)
    pixels = Image.open(STOCK / "data" / f"{photo}.jpg").resize((320, 320))
    x = np.float32(pixels).transpose(2, 0, 1)[None] / 255
    for variance in filter(None, (layer.params.get("rolling_variance") for layer in net.layers)):
        variance.values -= 9e-6  # OpenCV's batchnorm adds 1e-6, where AlexeyAB's and ours add 1e-5
    assert net.forward(x)[..., 4].max() > 0.5
    check_opencv(net, YOLO_FASTEST, weights, x)


@pytest.mark.parametrize("name", DETECTORS)
def test_the_stock_cfgs_agree(name, tmp_path):
    net = randomised(stock_detector(name), scale=1)
    x = images_for(net, 1)
    net.forward(x)
    for layer, spread in [(each, each.output.std()) for each in net.heads.scoring]:
        layer.params["weights"].values /= spread  # or else e^x would overflow
    cfg, weights = saved(net, tmp_path)
    check_opencv(net, cfg, weights, x)
    check_darknet(net, cfg, weights, x)
    weights.unlink()  # hundreds of megabytes


def test_weights_trained_here_run_elsewhere(tmp_path):
    net = stock_detector("yolov3-tiny", batch=4, burn_in=0, learning_rate=1e-4, rolling_rate=1)
    x, truths = (
        images_for(net, 4),
        net.heads.random_labels(np.random.default_rng(0), 4),
    )
    losses = [net.train_step(x, truths) for _ in range(8)]
    assert 0 < losses[-1] < losses[0] / 2
    net.forward_train(x, truths)  # the rolling statistics catch up with the last update
    cfg, weights = saved(net, tmp_path)
    check_opencv(net, cfg, weights, x[:1])
    check_darknet(net, cfg, weights, x[:1])


@pytest.mark.parametrize("name", ["v3", "v4", "v7"])
def test_alexeyabs_keys_agree_with_opencv(name, tmp_path):
    net = small_detector(name)
    check_opencv(net, *saved(net, tmp_path), images_for(net, 1))


@pytest.mark.parametrize("name", KINDS)
def test_the_onnx_file_gives_decoded_boxes(name, tmp_path):
    net = small_detector(name)
    (path,) = export(net, None, tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    x = images_for(net, 3)
    assert_close(net.forward(x), onnxruntime.InferenceSession(path).run(None, {"images": x})[0])
    opencv = cv2.dnn.readNetFromONNX(str(path))
    opencv.setInput(x[:1])
    assert_close(net.forward(x[:1]), opencv.forward())


@pytest.mark.parametrize("program", [None, "darknet", "opencv"])
@pytest.mark.parametrize("name", KINDS)
def test_the_portable_pair(name, program, tmp_path, caplog):
    net = small_detector(name)
    weights, cfg = export(net, None, tmp_path / "model.weights", program)
    assert ("use AlexeyAB's Darknet" in caplog.text) == (name != "v3" and program != "opencv")
    again, x = Network(load_config(cfg)), images_for(net, 1)
    load_weights(again, weights)
    assert_close(again.forward(x), net.forward(x))
    assert again.config.net.input.resize == net.config.net.input.resize
    assert again.layers[-1].nms_kind == net.layers[-1].nms_kind
    check_opencv(net, cfg, weights, x)
    if name == "v3":
        check_darknet(net, cfg, weights, x)


@pytest.mark.parametrize("antialias", [1, 0])
@pytest.mark.parametrize("name", ["v3", "v7", "own"])
def test_the_manuals_recipe_gets_the_boxes_of_predict(name, antialias, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exif = Image.Exif()
    exif[0x0112] = 6  # it is stored on its side
    Image.open(STOCK / "data" / "dog.jpg").save("photo.jpg", exif=exif)
    cfg, weights = saved(small_detector(name), tmp_path)
    cfg.write_text(cfg.read_text().replace("5,7,12.5,9", "20,24,30,20"))  # so that boxes overlap
    cfg.write_text(cfg.read_text().replace("[net]", f"[net]\nantialias={antialias}"))
    net = darkpy.load(cfg, weights)
    (every,) = net.predict("photo.jpg", threshold=0.01)
    scores = [found.probability for found in every.detections]
    net.task.calibration = {"threshold": (scores[50] + scores[51]) / 2}  # among so few, none tie
    export(net, net.labels, tmp_path / "model.onnx")
    manual = (Path(__file__).parents[2] / "docs" / "export.md").read_text(encoding="utf-8")
    exec(manual.split("```python")[2].split("```")[0], variables := {})

    (prediction,) = net.predict("photo.jpg")
    ours, theirs = (
        sorted(found, key=lambda x: x[:2]) for found in (prediction.detections, variables["found"])
    )
    assert 5 < len(ours) < (variables["scores"] >= variables["threshold"]).sum()
    assert [found[0] for found in ours] == [found[0] for found in theirs]
    assert_close(*([[score, *np.divide(box, 768)] for _, score, box in x] for x in (ours, theirs)))


def test_a_detector_can_be_quantised(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    rng = np.random.default_rng(0)
    for number in range(20):
        Image.fromarray(rng.integers(256, size=(64, 96, 3), dtype=np.uint8)).save(
            f"data/{number}.png"
        )
        Path(f"data/{number}.txt").write_text(f"{number % 3} 0.5 0.5 0.2 0.3\n")
    cfg, _ = saved(small_detector("own"), tmp_path)
    darkpy.train(cfg, data="data", overrides={"epochs": 1}, out="run", threads=1, quiet=True)
    darkpy.export("run", "small.onnx", int8=True)
    net = darkpy.load("run")
    x = images_for(net, 2)
    (theirs,) = onnxruntime.InferenceSession("small.onnx").run(None, {"images": x})
    assert 0 < np.abs(theirs - net.forward(x)).mean() < 0.02


def test_a_detector_with_a_layer_that_they_lack_has_no_portable_pair(tmp_path):
    text = small_detector("own").config.render().replace("[dropout]\nprobability=.1", "[layernorm]")
    with pytest.raises(DarkpyError, match="export to .onnx"):
        export(Network(parse_config(text)), None, tmp_path / "model.weights")
