"""A run while it trains: who takes part, the history of its epochs, and the best of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from darkpy.config import Config, Section
from darkpy.config.schedule import ALONE
from darkpy.data.batches import Batches
from darkpy.data.splits.dataset import Dataset
from darkpy.data.splits.split import Split
from darkpy.engine.runtime.threads import default_threads
from darkpy.errors import log
from darkpy.layers import Layer
from darkpy.model.model import Model
from darkpy.model.run import BEST, Run
from darkpy.model.testing import evaluate
from darkpy.model.writer import RunWriter
from darkpy.network import Network
from darkpy.network.weights import weights_bytes
from darkpy.tasks.evaluation import Epoch
from darkpy.tasks.task import Evaluation
from darkpy.training.checkpoints import Checkpoints

LEADER = "leader.weights"  # inside state.zip, where they are not those of the best epoch
STANDARD_ERRORS = np.array([1, 2])  # by which the leader must be ahead in score, and in loss
COLLAPSE = 10  # a loss so many times higher counts too: four images can never show two errors


class Team:
    """The processes that train a run together: here one, and in cluster.py the ranks of MPI."""

    place = ALONE

    def default_threads(self) -> int:
        return default_threads()

    def refuse_unless_alone(self, section: Section, key: str) -> None:
        if self.place.ranks > 1:
            message = f"`{key}` works in one process only"
            raise section.error(message, key, "leave out the MPI launcher")

    def assemble(self, net: Model, run: Run) -> None:
        """Before the first step: have the others build the same net, on the same data."""

    def call_step(self) -> None:
        """Before each step: have the others take it too."""

    def add_up(self, net: Network, loss: float) -> float:
        """Sum all members' gradients, and return the sum of their losses, unless it diverged."""
        net.trainer.check_loss(loss)
        return loss

    def validate(self, net: Model, split: Split) -> Evaluation:
        return evaluate(net, split)


TEAM: ContextVar[Team] = ContextVar("team")


def current_team() -> Team:
    return TEAM.get(Team())


class Trainer(ABC):
    """A way to fit a net's weights to the data. sgd.py and solving.py each have one."""

    can_overfit = True  # whether a high score on the training images is a symptom

    def folds(self, config: Config) -> int:
        """How many the training images must be dealt into."""
        return config.net.dataset.folds

    @abstractmethod
    def check(self, config: Config, layers: list[Layer], images: int, plain: bool) -> None:
        """Before any picture is decoded, refuse a net that it cannot train, or has no room for."""

    @abstractmethod
    def describe(self, session: "Session") -> dict[str, str]:
        """What it is about to do, as lines under their headings."""

    @abstractmethod
    def fit(self, session: "Session") -> None:
        """Go on until the run has finished, and tell the session of each step and epoch."""

    @abstractmethod
    def outcome(self, run: Run) -> str:
        """What it did, in a sentence."""


class Watcher:
    """Is told how training goes. This one does nothing with the news; the terminal's shows it."""

    def progress(self, what: str, done: int, total: int) -> None: ...  # downloading, decoding
    def preparing(self) -> None: ...
    def started(self, session: "Session") -> None: ...
    def stepped(self, iteration: int, loss: float) -> None: ...
    def ended_epoch(self, epoch: Epoch) -> None: ...


@dataclass
class Session:
    run: RunWriter
    net: Model
    dataset: Dataset
    trainer: Trainer
    members: dict[str, bytes]  # of state.zip, beside the record and the net
    watcher: Watcher
    on_epoch: Callable[[Epoch], object] | None  # the user's; called once the epoch is saved
    last_evaluation: Evaluation | None = None  # of the validation split, after the latest epoch
    best_evaluation: Evaluation | None = None  # the same for the best epoch, where it is at hand
    leader_scores: np.ndarray | None = None  # the leader's Evaluation.image_scores

    def __post_init__(self) -> None:
        self.record, self.team = self.run.record, current_team()
        self.checkpoints = Checkpoints(self.run, self.net, self.members)
        # features.py puts features in the place of these two's images.
        self.batches = batches_for(self.net, self.dataset.examples)
        self.validation = self.dataset.validation

    def train(self) -> None:
        """From the first checkpoint on, the run can be resumed."""
        self.watcher.started(self)
        if self.run.has_state:
            self.checkpoints.publish()
        else:
            self.checkpoints.save()
        if not self.record.finished:
            self.trainer.fit(self)

    def count_step(self, loss: float, images: int, seconds: float) -> None:
        self.record.iteration = self.net.trainer.iteration
        self.record.epoch_loss += loss
        self.record.step_images += images
        self.record.step_seconds += seconds
        self.checkpoints.stepped()

    @property
    def at_end_of_epoch(self) -> bool:
        iteration = self.record.iteration
        return iteration % self.batches.per_epoch == 0 or iteration == self.record.last_iteration

    def end_epoch(self) -> Epoch:
        """Validate, add a row to the history, and choose the best epoch again."""
        record, validation = self.record, self.validation
        result = self.team.validate(self.net, validation) if validation else None
        self.last_evaluation = result
        previous = record.history[-1].iteration if record.history else record.start_iteration
        scores = self.net.task.scores
        row = dict.fromkeys(Epoch.columns(score.column for score in scores)) | {
            "epoch": math.ceil(record.iteration / self.batches.per_epoch),
            "iteration": record.iteration,
            "rate": float(self.net.trainer.rate),
            "loss": record.epoch_loss / (record.iteration - previous),
            "seconds": self.checkpoints.seconds,
        }
        if result:
            row |= {score.column: result.score(score) for score in scores}
            row["validation_loss"] = result.loss
        epoch = Epoch.of(row)
        record.history.append(epoch)
        record.epoch_loss = 0.0
        if result:
            self._choose_best(result)
        record.finished = record.iteration == record.last_iteration or self._out_of_patience()
        self.checkpoints.ask_for_one()
        return epoch

    def _choose_best(self, result: Evaluation) -> None:
        """The best epoch is the last, unless the leader is better by more than chance.

        The leader is the epoch with the highest score. On a few dozen validation images some epoch
        is always lucky, so the leader must also have a clearly lower loss on the same images.
        """
        record, last = self.record, self.record.history[-1]
        scores, calibration = result.image_scores(), result.calibration()
        weights = weights_bytes(self.net)
        leader = record.leader(self.net.task.merit.column)
        its_weights = leader_weights(self.members)
        if leader is None or leader is last or not its_weights or self.leader_scores is None:
            leader, its_weights, self.leader_scores = last, weights, scores
            record.leader_calibration = calibration
        self.members.pop(LEADER, None)
        if is_clearly_better(self.leader_scores, scores):
            record.best_iteration, calibration = leader.iteration, record.leader_calibration
            self.members[BEST], self.best_evaluation = its_weights, None
        else:
            record.best_iteration, self.members[BEST] = last.iteration, weights
            self.best_evaluation = None if calibration else result  # which was made without it
            if leader is not last:
                self.members[LEADER] = its_weights
        record.calibration = record.calibration | calibration

    def _out_of_patience(self) -> bool:
        patience, history = self.net.config.net.schedule.patience, self.record.history
        merit = self.net.task.merit
        if not patience or merit.of(history[-1]) is None:
            return False
        risen = max(history, key=lambda epoch: merit.of(epoch) or 0)  # of equals, the first
        if history[-1].epoch - risen.epoch < patience:
            return False
        message = "stopping early: the validation %s has not risen since epoch %d"
        log.info(message, merit.title, risen.epoch)
        return True


def batches_for(net: Model, split: Split) -> Batches:
    """This process's share of each."""
    return Batches(split, net.config.net, net.seed, net.threads, net.trainer.share.part)


def leader_weights(members: dict[str, bytes]) -> bytes | None:
    return members.get(LEADER, members.get(BEST))


def is_clearly_better(earlier: np.ndarray, last: np.ndarray) -> bool:
    """A paired test of two epochs' scores and negated losses, each (2, images).

    If the two were equally good, each image's gain would have its sign by the toss of a coin, and
    the standard error of the gains' sum would be the root of the sum of their squares.
    """
    gains = earlier - last
    scores_higher, loses_less = gains.sum(axis=1) > STANDARD_ERRORS * np.linalg.norm(gains, axis=1)
    has_collapsed = -last[1].sum() > COLLAPSE * -earlier[1].sum()
    return bool(scores_higher and (loses_less or has_collapsed))
