"""The real pretrained models, against PyTorch code that knows only their tensors' names."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from programs import STOCK
from safetensors.torch import load_file
from torch.nn import functional as F

import darkpy
from darkpy.config import find_cfg
from darkpy.data.pictures.images import View, preprocess
from darkpy.exports import export

pytestmark = pytest.mark.peer


def conv_bn(w, x, conv, bn, stride=1):
    weight = w[f"{conv}.weight"]
    groups = x.shape[1] // weight.shape[1]
    x = F.conv2d(x, weight, None, stride, weight.shape[2] // 2, groups=groups)
    vectors = (w[f"{bn}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
    return F.batch_norm(x, *vectors)


def blocks(w, prefix):
    """The names of the blocks, such as layer2.0, in order."""
    parts = {
        tuple(name.split(".")[: 2 + prefix.count(".")]) for name in w if name.startswith(prefix)
    }
    return [".".join(part) for part in sorted(parts)]


def resnet(w, x):
    x = F.max_pool2d(conv_bn(w, x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for b in blocks(w, "layer"):
        stride = 2 if b in ("layer2.0", "layer3.0", "layer4.0") else 1
        if f"{b}.conv3.weight" in w:
            y = conv_bn(w, x, f"{b}.conv1", f"{b}.bn1").relu()
            y = conv_bn(w, y, f"{b}.conv2", f"{b}.bn2", stride).relu()
            y = conv_bn(w, y, f"{b}.conv3", f"{b}.bn3")
        else:
            y = conv_bn(w, x, f"{b}.conv1", f"{b}.bn1", stride).relu()
            y = conv_bn(w, y, f"{b}.conv2", f"{b}.bn2")
        if f"{b}.downsample.0.weight" in w:
            x = conv_bn(w, x, f"{b}.downsample.0", f"{b}.downsample.1", stride)
        x = (x + y).relu()
    return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])


def mobilenet(w, x):
    x = F.relu6(conv_bn(w, x, "conv_stem", "bn1", 2))
    x = F.relu6(conv_bn(w, x, "blocks.0.0.conv_dw", "blocks.0.0.bn1"))
    x = conv_bn(w, x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    for b in blocks(w, "blocks.")[1:]:
        stride = 2 if b in ("blocks.1.0", "blocks.2.0", "blocks.3.0", "blocks.5.0") else 1
        y = F.relu6(conv_bn(w, x, f"{b}.conv_pw", f"{b}.bn1"))
        y = F.relu6(conv_bn(w, y, f"{b}.conv_dw", f"{b}.bn2", stride))
        y = conv_bn(w, y, f"{b}.conv_pwl", f"{b}.bn3")
        x = x + y if x.shape == y.shape else y
    x = F.relu6(conv_bn(w, x, "conv_head", "bn2"))
    return F.linear(x.mean((2, 3)), w["classifier.weight"], w["classifier.bias"])


def convnext(w, x):
    def conv(x, name, **options):
        weight = w[f"{name}.weight"]
        weight = weight if weight.ndim == 4 else weight[:, :, None, None]
        return F.conv2d(x, weight, w[f"{name}.bias"], **options)

    def norm(x, name):
        vectors = w[f"{name}.weight"], w[f"{name}.bias"]
        return F.layer_norm(x.movedim(1, -1), [x.shape[1]], *vectors, 1e-6).movedim(-1, 1)

    x = norm(conv(x, "stem.0", stride=4), "stem.1")
    for stage in blocks(w, "stages"):
        if stage != "stages.0":
            x = conv(norm(x, f"{stage}.downsample.0"), f"{stage}.downsample.1", stride=2)
        for b in blocks(w, f"{stage}.blocks"):
            y = norm(conv(x, f"{b}.conv_dw", padding=3, groups=x.shape[1]), f"{b}.norm")
            y = conv(F.gelu(conv(y, f"{b}.mlp.fc1")), f"{b}.mlp.fc2")
            x = x + w[f"{b}.gamma"][:, None, None] * y
    return F.linear(norm(x.mean((2, 3)), "head.norm"), w["head.fc.weight"], w["head.fc.bias"])


@pytest.mark.parametrize(
    "name, model, forward",
    [
        ("resnet18", "timm/resnet18.a1_in1k", resnet),
        ("resnet50", "timm/resnet50.a1_in1k", resnet),
        ("mobilenetv2", "timm/mobilenetv2_100.ra_in1k", mobilenet),
        ("convnext-tiny", "timm/convnext_tiny.in12k_ft_in1k", convnext),
        ("convnext-atto", "timm/convnext_atto.d2_in1k", convnext),
    ],
)
def test_logits_match_pytorch_and_the_export_matches_both(name, model, forward, tmp_path):
    with open(hf_hub_download(model, "config.json"), encoding="utf-8") as file:
        about = json.load(file)["pretrained_cfg"]
    net = darkpy.load(name)
    view = View.of(net.config.net)
    assert [view.channels, view.height, view.width] == about["input_size"]
    assert (view.crop_fraction, view.interpolation) == (about["crop_pct"], about["interpolation"])

    photos = [Image.open(STOCK / "data" / f"{photo}.jpg") for photo in ("dog", "eagle", "horses")]
    x = np.array([preprocess(photo, view) for photo in photos]).transpose(0, 3, 1, 2) / 255
    x = np.concatenate([x, np.random.default_rng(0).random(x[:1].shape)]).astype(np.float32)
    mean, std = (torch.tensor(about[key])[:, None, None] for key in ("mean", "std"))
    weights = load_file(hf_hub_download(model, "model.safetensors"))
    want = forward(weights, (torch.from_numpy(x) - mean) / std).numpy()
    probabilities = net.forward(x)
    error = abs(net.layers[-2].output.reshape(want.shape) - want).max()
    assert error < 1e-3  # `output` is computed eagerly; the engine gave the probabilities
    shifts = np.log(probabilities) - want  # softmax takes the same from all of an image's logits
    assert np.ptp(shifts, axis=1).max() < 1e-3
    assert any("bald eagle" in guess.label for guess in net.predict(photos[1])[0].top)

    export(net, net.labels, tmp_path / "model.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": x})
    assert abs(exported - probabilities).max() < 1e-4


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenetv2", "convnext-atto"])
def test_sixteen_bits_keep_the_logits_within_two_percent(name, tmp_path):
    cfg = tmp_path / "sixteen.cfg"
    text = find_cfg(name).read_text(encoding="utf-8")
    cfg.write_text(text.replace("[net]", "[net]\nprecision=16", 1), encoding="utf-8")
    nets = darkpy.load(name), darkpy.load(cfg)
    view = View.of(nets[0].config.net)
    photos = [Image.open(STOCK / "data" / f"{photo}.jpg") for photo in ("dog", "eagle", "horses")]
    x = np.array([preprocess(photo, view) for photo in photos]).transpose(0, 3, 1, 2) / 255
    logs = np.log([net.forward(x.astype(np.float32)) for net in nets])
    want, got = logs - logs.mean(axis=2, keepdims=True)
    assert (abs(got - want).max(axis=1) < 0.02 * abs(want).max(axis=1)).all()
    assert (got.argmax(axis=1) == want.argmax(axis=1)).all()


def test_the_class_names_are_those_of_their_source():
    with open(hf_hub_download("microsoft/resnet-50", "config.json"), encoding="utf-8") as file:
        source = json.load(file)["id2label"]
    assert darkpy.load("mobilenetv2").labels == [source[str(i)] for i in range(1000)]
