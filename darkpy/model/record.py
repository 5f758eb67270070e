"""Everything that a run knows about itself, apart from arrays. It is stored as JSON.

Stored runs must open in every later release, so each change here has its step in migration.py.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from darkpy.data.splits.holdout import Division
from darkpy.model.description import TrainingData
from darkpy.model.migration import RUN_FORMAT, upgraded_record
from darkpy.tasks.evaluation import Epoch


@dataclass
class Record:
    # The network
    cfg_path: str
    cfg_text: str  # that file as it was, to tell whether it has been edited since
    model_cfg: str  # with overrides, `classes` and `auto` resolved
    auto_keys: list[str]  # which of `mean` and `std` were measured on the data
    # The data
    data: str | None  # a name or an absolute path; None for arrays
    trained_on: TrainingData
    division: Division
    train_images: int
    validation_images: int
    # How it was started
    seed: int
    threads: int
    asked_threads: int | None
    plain: bool
    start_weights: str | None
    start_iteration: int  # above 0 only under `darkpy classifier train`
    # How far it has come
    iteration: int
    last_iteration: int  # where it is to end; 0 = never
    finished: bool = False
    history: list[Epoch] = field(default_factory=list)
    epoch_loss: float = 0.0  # summed over the iterations of the epoch under way
    amendments: list[str] = field(default_factory=list)  # settings changed on resuming
    seconds: float = 0.0
    step_seconds: float = 0.0  # the part of it spent on training steps
    step_images: int = 0  # how many images those steps took
    began_at: float = 0.0  # Unix time, as is the next
    saved_at: float = 0.0
    ranks: int = 1  # the MPI ranks that it began with, each with `threads`
    backup: str | None = None  # where `classifier train` puts its copies
    # What it has found
    best_iteration: int | None = None  # where best.weights is from, if an epoch was validated
    calibration: dict[str, Any] = field(default_factory=dict)  # the task's, for best.weights
    leader_calibration: dict[str, Any] = field(default_factory=dict)  # the same for the leader
    cross_validation: dict[str, Any] = field(default_factory=dict)  # scores, and `images`
    suspects: list[dict[str, str]] = field(default_factory=list)
    format: int = RUN_FORMAT

    @property
    def best(self) -> Epoch | None:
        """The epoch that best.weights holds; None if no epoch has been validated."""
        return next((x for x in self.history if x.iteration == self.best_iteration), None)

    def score(self, column: str) -> float | None:
        """That of best.weights on the validation split, or else the cross-validated one."""
        return getattr(self.best, column, None) if self.best else self.cross_validation.get(column)

    def leader(self, column: str) -> Epoch | None:
        """The epoch with the highest value in this column, and of equals the latest."""
        judged = [epoch for epoch in self.history if getattr(epoch, column) is not None]
        return max(reversed(judged), key=lambda epoch: getattr(epoch, column), default=None)

    def to_json(self) -> str:
        return json.dumps(self, default=vars, indent=1, allow_nan=False)

    @classmethod
    def from_json(cls, text: bytes) -> "Record":
        fields = upgraded_record(json.loads(text))
        fields["history"] = [Epoch.of(epoch) for epoch in fields["history"]]
        fields["trained_on"] = TrainingData.from_dict(fields["trained_on"])
        fields["division"] = Division(**fields["division"])
        return cls(**fields)
