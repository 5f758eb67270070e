"""Which epoch becomes best.weights: the last, unless an earlier one is better by more than chance.

On a few dozen validation images some epoch is always lucky, so the highest score proves nothing.
The leader, which is the epoch that has it, must also have a clearly lower loss on the same images.
The loss did not pick the leader, and it tells more than a count of right answers does.
"""

import io
from collections.abc import Mapping

import numpy as np

from darkpy.runs.folder import BEST
from darkpy.runs.record import Record
from darkpy.tasks.task import Evaluation, Score

STANDARD_ERRORS = np.array([1, 2])  # by which the two merits must be higher; see docs/runs.md
COLLAPSE = 10  # a loss so many times higher counts too: four images can never show two errors
LEADER_WEIGHTS, LEADER_MERITS = "leader.weights", "leader.npy"  # inside state.zip


def is_clearly_better(earlier: np.ndarray, last: np.ndarray) -> bool:
    """A paired test of two epochs' merits.

    If the two were equally good, each image's gain would have its sign by the toss of a coin, and
    the standard error of the gains' sum would be the root of the sum of their squares.
    """
    gains = earlier - last
    scores_higher, loses_less = gains.sum(axis=1) > STANDARD_ERRORS * np.linalg.norm(gains, axis=1)
    has_collapsed = -last[1].sum() > COLLAPSE * -earlier[1].sum()
    return bool(scores_higher and (loses_less or has_collapsed))


class BestEpoch:
    """Keeps the weights of the best epoch and of the leader, and notes the best in the record."""

    def __init__(self, record: Record, merit: Score, stored: Mapping[str, bytes]) -> None:
        self.record, self.merit = record, merit
        self.weights = stored.get(BEST)  # None until an epoch has been validated
        self.evaluation: Evaluation | None = None  # of those weights, where it is at hand
        self.leader_weights = stored.get(LEADER_WEIGHTS, self.weights)
        self.leader_merits: np.ndarray | None = None
        if LEADER_MERITS in stored:
            self.leader_merits = np.load(io.BytesIO(stored[LEADER_MERITS]), allow_pickle=False)

    def consider(self, result: Evaluation, weights: bytes) -> None:
        """Choose again, now that the history has a new last epoch, with this result."""
        record, merits, calibration = self.record, result.merits(), result.calibration()
        last = record.history[-1]
        leader = record.leader(self.merit.column) or last
        if leader is last or self.leader_merits is None:
            self.leader_weights, self.leader_merits = weights, merits
            record.leader_calibration = calibration
        if is_clearly_better(self.leader_merits, merits):
            record.best_iteration, calibration = leader.iteration, record.leader_calibration
            self.weights, self.evaluation = self.leader_weights, None
        else:
            record.best_iteration, self.weights = last.iteration, weights
            self.evaluation = None if calibration else result  # which was made without it
        record.calibration = record.calibration | calibration

    def stored(self) -> dict[str, bytes]:
        """The members of state.zip from which a resumed run makes the same choice."""
        members = {BEST: self.weights} if self.weights else {}
        if self.leader_weights and self.leader_weights is not self.weights:
            members[LEADER_WEIGHTS] = self.leader_weights
        if self.leader_merits is not None:
            np.save(file := io.BytesIO(), self.leader_merits, allow_pickle=False)
            members[LEADER_MERITS] = file.getvalue()
        return members
