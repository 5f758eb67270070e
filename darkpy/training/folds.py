"""Cross-validation: each training image is scored by a net that was trained on the other folds."""

import io
from dataclasses import dataclass, replace

import numpy as np

from darkpy.data.splits.split import Split
from darkpy.model.run import Record
from darkpy.tasks.task import Evaluation, Task

SPLIT = "cross-validation"  # the name of its Evaluation
SUSPECTS = 100


@dataclass
class Folds:
    """Every array has an entry for each training image."""

    numbers: np.ndarray  # see Dataset.folds
    labels: np.ndarray
    outputs: np.ndarray  # of the net that never saw the image
    done: int = 0  # how many folds have their outputs

    @classmethod
    def new(cls, numbers: np.ndarray, labels: np.ndarray, outputs: int) -> "Folds":
        return cls(numbers, labels, np.zeros((len(labels), outputs), np.float32))

    def to_bytes(self) -> bytes:
        np.savez(file := io.BytesIO(), **vars(self))
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Folds":
        with np.load(io.BytesIO(content)) as arrays:
            return cls(arrays["numbers"], arrays["labels"], arrays["outputs"], int(arrays["done"]))

    @property
    def scored(self) -> np.ndarray:
        return self.numbers >= 0

    @property
    def parts(self) -> list[np.ndarray]:
        """For each fold that has images, which they are."""
        return [self.numbers == number for number in np.unique(self.numbers[self.scored])]

    def evaluation(self, task: Task, record: Record) -> Evaluation:
        no_sizes = np.empty((0, 2))  # a task that needs them cannot be cross-validated
        result = task.evaluate(SPLIT, self.outputs[self.scored], self.labels[self.scored], no_sizes)
        return replace(result, same_scene=record.division.same_scene, chose_thresholds=True)

    def conclude(self, record: Record, task: Task, train: Split) -> None:
        """Note the scores and the suspects in the record, and any thresholds that they suggest."""
        suggested = self.evaluation(task, record).calibration()
        task.calibration = record.calibration = task.calibration | suggested
        result, scored = self.evaluation(task, record), train.select(self.scored)
        record.cross_validation = {score.column: result.score(score) for score in task.scores}
        record.cross_validation["images"] = result.images
        suspects = result.suspects(SUSPECTS).items()
        record.suspects = [{"path": scored.path(image)} | facts for image, facts in suspects]
