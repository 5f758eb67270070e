"""The suite for detectors: a whole training step, `forward`, and the rest of `predict`."""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import cfgs
from benchmarks.race import Settings, race
from benchmarks.steps import PRECISIONS, compare_training
from benchmarks.tables import Table
from darkpy.config import Config

PHOTO = cfgs.STOCK_FOLDER.parent / "data/dog.jpg"
BOXES = 8  # in each training picture, about as many as COCO has


def detect(settings: Settings) -> None:
    configs = cfgs.chosen(settings, ["tiny-detector"])
    train(settings, configs)
    forward(settings, configs)
    trained = cfgs.trained(settings)
    if trained and PHOTO.is_file():
        decoding(settings, trained)


def train(settings: Settings, configs: list[Config]) -> None:
    """darkpy's step includes augmentation and the loss. PyTorch's is the layers and SGD alone."""
    job = {"job": "darkpy_whole_step", "data": str(write_boxes(settings.scratch / "boxes"))}
    compare_training(settings, "A detector's whole step", configs, **job)


def forward(settings: Settings, configs: list[Config]) -> None:
    """Every contender gives decoded boxes. The ratios are to the fastest peer, in float32."""
    from darkpy.exports import export
    from darkpy.model.model import Model

    columns = "cfg", "darkpy", "16 bits", "ONNX Runtime", "OpenVINO", "OpenCV", "ratio", "16 bits"
    table = Table("A detector's forward on one image, images/s", *columns)
    for config in configs:
        net, stem = Model(config), settings.scratch / cfgs.title(config)
        export(net, None, onnx := stem.with_suffix(".onnx"), force=True)
        net.save_weights(weights := stem.with_suffix(".weights"))
        ours = {"job": "darkpy_forward", "cfg": str(config.path), "batch": 1}
        entries = {bits: ours | {"precision": bits} for bits in PRECISIONS}
        exported = {"path": str(onnx), "batch": 1}
        darknets = {"cfg": str(config.path), "weights": str(weights)}
        peers = {
            "ONNX Runtime": exported | {"job": "onnx_forward"},
            "OpenVINO": exported | {"job": "openvino_forward", "precision": "f32"},
            "OpenCV": darknets | {"job": "opencv_forward", "shape": net.layers[0].input_shape},
        }
        rates = {name: 1 / time for name, time in race(settings, entries | peers, 0.15).items()}
        ratios = [rates[bits] / max(rates[name] for name in peers) for bits in PRECISIONS]
        table.add(cfgs.title(config), *rates.values(), ratio=ratios)


def decoding(settings: Settings, paths: list[Path]) -> None:
    columns = "cfg", "scores and suppression", "predict", "ratio (lower is better)"
    table = Table("predict on one photo, ms", *columns)
    for cfg in paths:
        files = {"cfg": cfg, "weights": cfg.with_suffix(".weights"), "picture": PHOTO}
        job = {"job": "darkpy_predict"} | {key: str(path) for key, path in files.items()}
        entries = {only: job | {"decoding_only": only} for only in (True, False)}
        part, whole = (1000 * time for time in race(settings, entries, 0.15).values())
        table.add(cfg.stem, part, whole, ratio=part / whole)


def write_boxes(folder: Path) -> Path:
    """Blurry noise with random boxes of one class, as YOLO's text labels."""
    rng = np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    for number in range(128):
        noise = rng.integers(256, size=(30, 40, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((640, 480)).save(folder / f"{number}.jpg")
        centres, sizes = rng.uniform(0.25, 0.75, (BOXES, 2)), rng.uniform(0.03, 0.5, (BOXES, 2))
        np.savetxt(folder / f"{number}.txt", np.c_[np.zeros(BOXES), centres, sizes], "%.4g")
    return folder
