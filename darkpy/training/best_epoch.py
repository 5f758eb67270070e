"""Which epoch becomes best.weights: the last, unless an earlier one is better by more than chance.

On a few dozen validation images some epoch is always lucky, so the highest recall proves nothing.
The leader, which is the epoch that has it, must also have a clearly lower loss on the same images.
The loss did not pick the leader, and it tells more than a count of right answers does.
"""

import io
from collections.abc import Mapping

import numpy as np

from darkpy.inference.evaluation import TINY, Evaluation
from darkpy.runs.folder import BEST
from darkpy.runs.record import Record

STANDARD_ERRORS = np.array([1, 2])  # by which recall and loss must be better; see docs/runs.md
LEADER_WEIGHTS, LEADER_SCORES = "leader.weights", "leader.npy"  # inside state.zip


def scores_of(result: Evaluation) -> np.ndarray:
    """(2, images): whether each answer is right, and minus its loss. Every class counts equally."""
    minus_loss = np.log(np.maximum(result.likelihood, TINY), dtype=np.float64)
    class_sizes = np.bincount(result.labels)[result.labels]
    return np.stack([result.predicted == result.labels, minus_loss]) / class_sizes


def is_clearly_better(earlier: np.ndarray, last: np.ndarray) -> bool:
    """A paired test of two epochs' scores.

    If the two were equally good, each image's gain would have its sign by the toss of a coin, and
    the standard error of the gains' sum would be the root of the sum of their squares.
    """
    gains = earlier - last
    return bool(np.all(gains.sum(axis=1) > STANDARD_ERRORS * np.linalg.norm(gains, axis=1)))


class BestEpoch:
    """Keeps the weights of the best epoch and of the leader, and notes the best in the record."""

    def __init__(self, record: Record, stored: Mapping[str, bytes]) -> None:
        self.record = record
        self.weights = stored.get(BEST)  # None until an epoch has been validated
        self.evaluation: Evaluation | None = None  # of those weights, where it is at hand
        self.leader_weights = stored.get(LEADER_WEIGHTS, self.weights)
        self.leader_scores: np.ndarray | None = None
        if LEADER_SCORES in stored:
            self.leader_scores = np.load(io.BytesIO(stored[LEADER_SCORES]), allow_pickle=False)

    def consider(self, result: Evaluation, weights: bytes) -> None:
        """Choose again, now that the history has a new last epoch, with this result."""
        last, leader, scores = self.record.history[-1], self.record.leader, scores_of(result)
        assert leader is not None
        if leader is last or self.leader_scores is None:
            self.leader_weights, self.leader_scores = weights, scores
        if is_clearly_better(self.leader_scores, scores):
            self.record.best_iteration = leader.iteration
            self.weights, self.evaluation = self.leader_weights, None
        else:
            self.record.best_iteration = last.iteration
            self.weights, self.evaluation = weights, result

    def stored(self) -> dict[str, bytes]:
        """The members of state.zip from which a resumed run makes the same choice."""
        members = {BEST: self.weights} if self.weights else {}
        if self.leader_weights and self.leader_weights is not self.weights:
            members[LEADER_WEIGHTS] = self.leader_weights
        if self.leader_scores is not None:
            np.save(file := io.BytesIO(), self.leader_scores, allow_pickle=False)
            members[LEADER_SCORES] = file.getvalue()
        return members
