"""Starting from .safetensors files and the hub. tests/peers/ has the real models."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import darkpy
from darkpy.config import bundled_cfgs, load_config, parse_config
from darkpy.data.names import imagenet_names
from darkpy.data.pictures.images import View, preprocess
from darkpy.layers import build_layers
from darkpy.network import Network
from darkpy.network.gradcheck import gradcheck
from darkpy.tasks.classify import ClassEvaluation
from darkpy.training import features

CFG = """
[net] width=12 height=12 channels=1 pretrained=Tiny.safetensors names=imagenet
crop_fraction=0.75 batch=8 epochs=3 adam=1 learning_rate=0.01 rolling_rate=0.1
[convolutional] tensors=Stem,bn batch_normalize=1 filters=6 size=3 pad=1 activation=relu
[convolutional] tensors=mix filters=6 activation=linear
[shortcut] from=-2
[avgpool]
[dropout] probability=0.1
[connected] tensors=fc output=classes activation=linear
[softmax]
"""
SHAPES = {
    "Stem.weight": (6, 1, 3, 3),
    **{f"bn.{name}": (6,) for name in ("weight", "bias", "running_mean", "running_var")},
    "mix.weight": (6, 6, 1, 1),
    "mix.bias": (6,),
    "fc.weight": (1000, 6),
    "fc.bias": (1000,),
}


def write_cfg(path, text=CFG):
    path.write_text("\n".join(text.split()))


@pytest.fixture
def tensors(tmp_path, monkeypatch):
    """The contents of the file that cfg/tiny.cfg, in the working directory, starts from."""
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}
    arrays["bn.running_var"] **= 2
    arrays["bn.num_batches_tracked"] = np.array(7)
    (tmp_path / "cfg").mkdir()
    write_cfg(tmp_path / "cfg/tiny.cfg")
    save_file(arrays, tmp_path / "cfg/Tiny.safetensors")
    monkeypatch.chdir(tmp_path)
    return arrays


def test_a_cfg_alone_predicts_with_its_pretrained_weights_names_and_crop(tensors, shapes, cli):
    picture = shapes / "test/block/0.png"
    x = np.asarray(Image.open(picture).resize((16, 16), Image.BILINEAR))[2:14, 2:14] / 255
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), (3, 3))
    z = np.einsum("yxij,fij->yxf", windows, tensors["Stem.weight"][:, 0])
    z = (z - tensors["bn.running_mean"]) / np.sqrt(tensors["bn.running_var"] + 1e-5)
    y = np.maximum(z * tensors["bn.weight"] + tensors["bn.bias"], 0).mean(axis=(0, 1))
    y += tensors["mix.weight"][:, :, 0, 0] @ y + tensors["mix.bias"]
    scores = np.exp(tensors["fc.weight"] @ y + tensors["fc.bias"])

    (answer,) = cli.json("predict", picture, "--model", "tiny")
    assert answer["label"] == imagenet_names()[scores.argmax()]
    assert answer["probability"] == pytest.approx(scores.max() / scores.sum(), rel=1e-4)


@pytest.mark.parametrize(
    "name, array, words",
    [
        ("bn.running_var", None, "no tensor"),
        ("fc.bias", None, "no tensor"),
        ("Stem.bias", np.zeros(6, np.float32), "no layer takes"),
        ("mix.weight", np.zeros((6, 6, 3, 3), np.float32), "(6, 6, 3, 3)"),
        ("fc.weight", np.zeros((1000, 7), np.float32), "(1000, 7)"),
        ("mix.bias", np.zeros(6, np.int8), "I8"),
        ("mix.bias", np.full(6, np.nan, np.float32), "impossible"),
    ],
)
def test_a_wrong_tensor_is_named(name, array, words, tensors, shapes, tmp_path):
    changed = {key: value for key, value in (tensors | {name: array}).items() if value is not None}
    save_file(changed, "bad.safetensors")
    for attempt in (darkpy.load, lambda cfg, **keys: darkpy.train(cfg, shapes, quiet=True, **keys)):
        with pytest.raises(darkpy.DarkpyError, match=re.escape(f"`{name}`")) as error:
            attempt("tiny", weights="bad.safetensors")
        assert words in str(error.value)
    assert not (tmp_path / "weights").exists()


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_a_cut_file_is_refused(length, tensors, tmp_path):
    file = tmp_path / "cfg/Tiny.safetensors"
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(darkpy.DarkpyError, match="cannot read"):
        darkpy.load("tiny")


def test_training_replaces_the_head_and_leaves_a_run_that_stands_alone(tensors, shapes, tmp_path):
    run = darkpy.train("tiny", shapes, overrides={"learning_rate": 0}, quiet=True)
    (tmp_path / "cfg/Tiny.safetensors").unlink()
    net = darkpy.load(run.path)
    assert net.labels == ["across", "block", "down"]
    assert View.of(net.config.net) == View(12, 12, 1, "stretch")
    assert np.array_equal(net.layers[0].params["weights"].values, tensors["Stem.weight"])
    assert darkpy.test("tiny", quiet=True).names == net.labels  # the run now comes first


def test_imagenet_outputs_are_not_scored_as_other_classes(tensors, shapes):
    with pytest.raises(darkpy.DarkpyError, match="across"):
        darkpy.test("tiny", shapes, quiet=True)


def test_exported_and_partial_files_keep_the_model(tensors, shapes, cli):
    cli("export", "tiny", "--out", "out.weights")
    cli("partial", "tiny", "cfg/Tiny.safetensors", "whole.weights", 7)
    picture, original = shapes / "test/down/0.png", darkpy.load("tiny")
    (want,), (got,) = (
        original.predict(picture),
        darkpy.load("out.cfg", "out.weights").predict(picture),
    )
    assert (got.label, got.probability) == (want.label, pytest.approx(want.probability, rel=1e-4))
    x = np.ones((1, 1, 12, 12), np.float32)
    assert np.array_equal(darkpy.load("tiny", "whole.weights").forward(x), original.forward(x))


@pytest.mark.parametrize("freezing", [("[net]", "[net] freeze=1"), ("relu", "relu stopbackward=1")])
def test_a_frozen_body_runs_once_to_the_same_result(
    freezing, tensors, shapes, tmp_path, monkeypatch
):
    write_cfg(tmp_path / "cfg/tiny.cfg", CFG.replace(*freezing))
    through_body, forward = [], Network.forward_images

    def counted(net, images):
        through_body.extend(images if images.dtype == np.uint8 else [])
        return forward(net, images)

    monkeypatch.setattr(Network, "forward_images", counted)
    counts = []
    once = darkpy.train(
        "tiny", shapes, quiet=True, on_epoch=lambda _: counts.append(len(through_body))
    )
    assert counts == counts[:1] * 3  # which includes the repeats that fill up a batch
    assert len({image.tobytes() for image in through_body}) == 120

    def stop(epoch):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        darkpy.train("tiny", shapes, out="stopped", quiet=True, on_epoch=stop)
    resumed = darkpy.resume("stopped", quiet=True)
    assert (resumed.path / "last.weights").read_bytes() == (once.path / "last.weights").read_bytes()

    monkeypatch.setattr(features, "obstacle", lambda *_: "this test")
    always = darkpy.train("tiny", shapes, quiet=True)
    for ours, theirs in zip(once.history, always.history, strict=True):
        assert ours.loss == pytest.approx(theirs.loss, rel=1e-4)
        assert ours.validation_loss == pytest.approx(theirs.validation_loss, rel=1e-4)
    stem = darkpy.load(once.path).layers[0].params
    assert np.array_equal(stem["rolling_mean"].values, tensors["bn.running_mean"])


def test_augmentation_keeps_a_frozen_body_running(tensors, shapes, caplog):
    caplog.set_level("INFO", "darkpy")
    darkpy.train("tiny", shapes, overrides={"freeze": 1, "flip": 1, "epochs": 1}, quiet=True)
    assert "because of the augmentation (mirror)" in caplog.text


def test_kept_statistics_stay_while_the_layer_learns(tensors, shapes):
    run = darkpy.train("tiny", shapes, overrides={"keep_statistics": 1}, quiet=True)
    stem = darkpy.load(run.path).layers[0].params
    assert np.array_equal(stem["rolling_variance"].values, tensors["bn.running_var"])
    assert not np.array_equal(stem["weights"].values, tensors["Stem.weight"])
    assert all(check.passed for check in gradcheck(run.config()))
    anew = darkpy.train("tiny", shapes, overrides={"keep_statistics": 1, "pretrained": ""})
    assert (darkpy.load(anew.path).layers[0].params["rolling_variance"].values != 1).all()


def test_only_loaded_statistics_are_kept():
    text = "[net] width=2 height=2 channels=2 batch=4 keep_statistics=1 "
    text += "[batchnorm] [batchnorm] [cost]"
    net = Network(parse_config("\n".join(text.split())))
    net.trainer.mark_statistics(net.layers[0], is_new=False)
    x, labels = np.random.default_rng(0).random((4, 2, 2, 2), np.float32), [0, 1, 2, 3]
    net.forward_train(x, labels)
    net.backward()
    loaded, new = (layer.params for layer in net.layers[:2])
    assert (loaded["rolling_mean"].values == 0).all()
    assert new["rolling_mean"].values == pytest.approx(x.mean((0, 2, 3)), rel=1e-4)


def test_rolling_rate_is_the_newest_batchs_weight():
    text = "[net] width=1 height=1 channels=1 batch=2 learning_rate=0 rolling_rate=0.5 "
    net = Network(parse_config("\n".join((text + "[batchnorm] [cost]").split())))
    for level in (1, 1, 1, 0):
        net.train_step(np.full((2, 1, 1, 1), level, np.float32), [0, 0])
    assert net.layers[0].params["rolling_mean"].values == pytest.approx(0.5)


def test_equal_recalls_are_equal_whichever_classes_were_missed():
    labels, scores = np.repeat(np.arange(3), 10), set()
    for hits in [(1, 2, 3), (3, 2, 1), (0, 0, 6), (4, 1, 1)]:
        right = np.tile(np.arange(10), 3) < np.repeat(hits, 10)
        predicted = np.where(right, labels, (labels + 1) % 3)
        scores.add(
            ClassEvaluation("test", list("abc"), labels, predicted, *[right] * 3).mean_recall
        )
    assert len(scores) == 1


@pytest.mark.parametrize("size", [(224, 224), (500, 375), (333, 500), (640, 41)])
def test_the_crop_is_that_of_resizing_and_then_cutting_the_centre(size):
    image = Image.fromarray(np.random.default_rng(0).integers(64, 192, (*size[::-1], 3), np.uint8))
    width, height = (int(235 * side / min(size)) for side in size)  # 235 = 224 / 0.95
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    want = image.resize((width, height), Image.BICUBIC).crop((left, top, left + 224, top + 224))
    view = View.of(load_config(bundled_cfgs()["resnet18"], {"resize": "crop"}).net)
    # Pillow rounds after each of its two passes, and their order depends on the sizes.
    assert abs(preprocess(np.asarray(image), view) - np.asarray(want, int)).max() <= 1


@pytest.mark.parametrize(
    "name, count",
    [
        ("resnet18", 11_689_512),
        ("resnet50", 25_557_032),
        ("mobilenetv2", 3_504_872),
        ("convnext-tiny", 28_589_128),
        ("convnext-atto", 3_695_520),
    ],
)
def test_bundled_nets_have_the_published_number_of_parameters(name, count):
    layers = build_layers(load_config(bundled_cfgs()[name]), len(imagenet_names()))
    assert sum(p.size for layer in layers for p in layer.params.values() if p.trainable) == count


@pytest.fixture
def hub(tensors, tmp_path, monkeypatch):
    """A hub on loopback with one model, for commands. Yields the requests that it has had."""
    body, requests = (tmp_path / "cfg/Tiny.safetensors").read_bytes(), []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            known = self.path in [
                f"/me/Tiny/resolve/{r}/model.safetensors" for r in ("main", "1" * 40)
            ]
            if status := re.match(r"/me/(\d+)/", self.path):
                self.send_error(int(status[1]))
                return False
            self.send_response(200 if known else 404)
            headers = {"ETag": '"abc"', "X-Repo-Commit": "1" * 40, "Content-Length": len(body)}
            cause = "RevisionNotFound" if self.path.startswith("/me/Tiny/") else "RepoNotFound"
            missing = {"X-Error-Code": cause, "Content-Length": 0}
            for key, value in (headers if known else missing).items():
                self.send_header(key, str(value))
            self.end_headers()
            return known

        def do_GET(self):
            self.wfile.write(body if self.do_HEAD() else b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield requests
        server.shutdown()


def test_a_model_on_the_hub_is_downloaded_once(hub, shapes, cli):
    predict = ("predict", shapes / "test/down/0.png", "--model", "tiny", "--json")
    local = json.loads(cli(*predict).stdout)
    assert json.loads(cli(*predict, "--weights", "hf:me/Tiny").stdout) == local
    hub.clear()
    cli(*predict, "--weights", "hf:me/Tiny")
    cli(*predict, "--weights", "hf:me/Tiny@" + "1" * 40)  # the commit that main was at
    assert not hub
    assert "branch `v2`" in cli(*predict, "--weights", "hf:me/Tiny@v2", status=1).stderr
    assert "no model me/other" in cli(*predict, "--weights", "hf:me/other", status=1).stderr
    assert "hf:OWNER/NAME" in cli(*predict, "--weights", "hf:../x", status=1).stderr


def test_a_hub_that_denies_access_is_not_called_unreachable(hub, shapes, cli):
    predict = ("predict", shapes / "test/down/0.png", "--model", "tiny", "--weights", "hf:me/403")
    error = cli(*predict, status=1).stderr
    assert "denies access (403)" in error and "cannot be reached" not in error


def test_offline_the_error_says_what_to_download(hub, shapes, cli, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    error = cli("predict", shapes / "test/down/0.png", "--model", "resnet18", status=1).stderr
    assert re.search(r"co/timm/resnet18.a1_in1k/resolve/\w{40}/model.safetensors", error)


def test_every_bundled_model_is_pinned_to_a_commit():
    models = {load_config(path).net.start.pretrained for path in bundled_cfgs().values()} - {""}
    assert models and all(re.fullmatch("hf:.+@[0-9a-f]{40}", model) for model in models)
