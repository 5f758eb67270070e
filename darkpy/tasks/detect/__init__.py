"""Finding objects. The answer for an image is a list of boxes, each with a class and a score."""

from collections.abc import Iterator

import numpy as np

from darkpy.errors import DarkpyError
from darkpy.layers import Layer
from darkpy.tasks.task import Decoder, Evaluation, Evidence, Prediction, Score, Task, Threshold

MAP50 = Score("map50", "mAP at 0.5", "{:.2%}".format)


class Detect(Task):
    name, noun, output_name = "detect", "classes", "detections"
    scores, merit = (MAP50,), MAP50

    def target_size(self, layer: Layer) -> int:
        return 5 * layer.max_boxes

    def fill_targets(self, labels: np.ndarray, layer: Layer, targets: np.ndarray) -> None:
        """`labels` is (images, boxes, 5): rows of `class, x, y, w, h`, padded with zeros."""
        images, most = len(targets), layer.max_boxes
        fits = labels.ndim == 3 and labels.shape[::2] == (images, 5) and labels.shape[1] <= most
        if not fits or labels.dtype.kind not in "fiu":
            raise DarkpyError(
                f"expected labels of shape ({images}, up to {most} boxes, 5), "
                f"not {labels.dtype} of shape {labels.shape}"
            )
        classes = labels[..., 0]
        if not np.isfinite(labels).all() or (labels[..., 3:] < 0).any():
            raise DarkpyError("a box is `class, x, y, w, h`: finite numbers, with no negative size")
        if ((classes < 0) | (classes >= layer.classes) | (classes % 1 != 0)).any():
            raise DarkpyError(f"a box's class must be a whole number in 0..{layer.classes - 1}")
        targets[:] = 0
        targets[:, : 5 * labels.shape[1]] = labels.reshape(images, -1)

    def caption(self, label: np.ndarray) -> str:
        raise NotImplementedError

    def evaluate(self, split: str, outputs: np.ndarray, labels: np.ndarray) -> Evaluation:
        raise NotImplementedError

    @staticmethod
    def diagnose(evidence: Evidence) -> Iterator[str]:
        raise NotImplementedError

    def decoder(self, top: int, threshold: Threshold) -> Decoder:
        raise NotImplementedError

    def line(self, prediction: Prediction, path: str) -> str:
        raise NotImplementedError

    def csv_columns(self, top: int) -> list[str]:
        raise NotImplementedError

    def csv_cells(self, prediction: Prediction) -> list[str]:
        raise NotImplementedError
