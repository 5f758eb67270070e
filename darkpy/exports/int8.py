"""An ONNX model with 8-bit weights and maps, by ONNX Runtime's quantiser."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization

from darkpy.data.splits.split import Split
from darkpy.errors import log
from darkpy.tasks.task import Evaluation, Task

CALIBRATION_IMAGES, BATCH = 128, 8


class Feeds(quantization.CalibrationDataReader):
    """Some of a split's images, a few at a time, as the model takes them."""

    def __init__(self, split: Split, indices: np.ndarray) -> None:
        starts = range(0, len(indices), BATCH)
        self.batches: Iterator[np.ndarray] = (split.images(indices[i : i + BATCH]) for i in starts)

    def get_next(self) -> dict[str, np.ndarray] | None:
        if (images := next(self.batches, None)) is None:
            return None
        return {"images": images.transpose(0, 3, 1, 2) / np.float32(np.iinfo(images.dtype).max)}


def quantise(model: bytes, task: Task, train: Split, judged: Split | None) -> bytes:
    """Each map's range is measured on `train`. A note gives the sizes, and scores on `judged`."""
    sample = np.sort(np.random.default_rng(0).permutation(len(train))[:CALIBRATION_IMAGES])
    # The quantiser logs to the root logger, which without a handler would set one up for good.
    logging.root.addHandler(silence := logging.NullHandler())
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            source.write_bytes(model)
            quantization.quantize_static(
                source,
                target,
                Feeds(train, sample),
                op_types_to_quantize=["Conv", "Gemm", "MatMul"],
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # or sums can overflow on processors without VNNI
            )
            quantised = target.read_bytes()
    finally:
        logging.root.removeHandler(silence)
    split = judged or train.select(sample)
    for name, content in {"float32": model, "int8": quantised}.items():
        log.info("%s: %.2f MB, %s", name, len(content) / 1e6, headline(content, task, split))
    if not judged:
        log.info("training pictures hide most of a loss; to score on new ones, add --data FOLDER")
    return quantised


def headline(model: bytes, task: Task, split: Split) -> str:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (factor, offset), sizes, parts = task.output_scale, split.summaries("size"), []
    for first, feed in zip(range(0, len(split), BATCH), Feeds(split, np.arange(len(split)))):
        (y,), mine = session.run(None, feed), slice(first, first + BATCH)
        outputs = y.reshape(len(y), -1)
        if (factor != 1).any() or offset.any():
            outputs = (outputs - offset) / factor
        parts.append(task.evaluate(split.name, outputs, split.labels[mine], sizes[mine]))
    return Evaluation.joined(parts).headline
