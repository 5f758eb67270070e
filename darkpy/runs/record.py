"""Everything that a run knows about itself, apart from arrays. It is stored as JSON.

Stored runs must open in every later release. So a field is never renamed, removed or given another
meaning, and a new one gets a default and raises FORMAT.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT = 3


@dataclass(frozen=True)
class Epoch:
    """One row of history.csv. The validation figures are None without a validation split."""

    epoch: int
    iteration: int
    rate: float
    loss: float  # the mean over this epoch's training batches
    validation_loss: float | None
    validation_accuracy: float | None
    validation_recall: float | None  # the mean over the classes
    seconds: float  # since the run began


@dataclass
class Record:
    # The network
    cfg_path: str
    cfg_text: str  # that file as it was, to tell whether it has been edited since
    model_cfg: str  # with overrides, `classes` and `auto` resolved
    auto_keys: list[str]  # which of `mean` and `std` were measured on the data
    labels: list[str]
    # The data
    data: str | None  # a name or an absolute path; None for arrays
    fingerprint: dict[str, Any]
    appearance: dict[str, Any]
    held_out: list[str]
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
    saved_at: float = 0.0  # Unix time
    ranks: int = 1  # the MPI ranks that it began with, each with `threads`
    backup: str | None = None  # since format 2: where `classifier train` puts its copies
    best_iteration: int | None = None  # since format 3: where best.weights is from, if validated
    format: int = FORMAT

    @property
    def best(self) -> Epoch | None:
        """The epoch that best.weights holds; None if no epoch has been validated."""
        return next((x for x in self.history if x.iteration == self.best_iteration), None)

    @property
    def leader(self) -> Epoch | None:
        """The epoch with the highest mean recall, and of equals the latest."""
        judged = [epoch for epoch in self.history if epoch.validation_recall is not None]
        return max(reversed(judged), key=lambda epoch: epoch.validation_recall or 0, default=None)

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1, allow_nan=False)

    @classmethod
    def from_json(cls, text: bytes) -> "Record":
        fields = json.loads(text)
        if fields["format"] > FORMAT:
            raise ValueError(f"it has format {fields['format']}, which needs a newer darkpy")
        history = [Epoch(**epoch) for epoch in fields["history"]]
        record = cls(**fields | {"history": history, "format": FORMAT})
        if fields["format"] < 3 and record.leader:  # their best.weights always holds the leader
            record.best_iteration = record.leader.iteration
        return record
