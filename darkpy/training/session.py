"""A run while it trains: the bookkeeping that the loop leaves to others."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from darkpy.data.batches import Batches
from darkpy.data.splits.dataset import Dataset
from darkpy.data.splits.seen import Seen
from darkpy.errors import DarkpyError, log
from darkpy.inference.evaluation import Evaluation
from darkpy.inference.model import Model
from darkpy.network import Diverged
from darkpy.network.weights import weights_bytes
from darkpy.runs.folder import BEST, LAST, Run, first_not_finite
from darkpy.runs.record import Epoch
from darkpy.shell import command
from darkpy.training.backup import Backup
from darkpy.training.team import current_team

CHECKPOINT_SECONDS = 50  # with room for one more slow step within the minute


class Session:
    def __init__(
        self, run: Run, net: Model, dataset: Dataset, batches: Batches, best: bytes | None = None
    ) -> None:
        self.run, self.record = run, run.record
        self.net, self.dataset, self.batches = net, dataset, batches
        self.validation = dataset.validation  # features.py may put features in this and `batches`
        self.team = current_team()
        self.best_weights = best  # the contents of best.weights, once an epoch has been judged
        # The highest mean recall so far, and the first epoch that reached it.
        recalls = [(epoch.validation_recall or 0, -epoch.epoch) for epoch in self.record.history]
        self._best_recall, first = max(recalls, default=(-1.0, 0))
        self._improved_in = -first
        self.best_evaluation: Evaluation | None = None  # unknown just after resuming
        self.backup: Backup | None = None
        self._seen = Seen.in_training(dataset).to_bytes()
        self._published_best: bytes | None = None
        self._began = perf_counter() - self.record.seconds
        self._saved = -math.inf  # when the last checkpoint was done
        self._saving_seconds = 0.0
        self._checkpoint_at = 0.0

    def count_step(self, loss: float, seconds: float) -> None:
        self.record.iteration = self.net.iteration
        self.record.epoch_loss += loss
        self.record.step_seconds += seconds

    @property
    def at_end_of_epoch(self) -> bool:
        iteration = self.record.iteration
        return iteration % self.batches.per_epoch == 0 or iteration == self.record.last_iteration

    def end_epoch(self) -> Epoch:
        """Validate, add a row to the history, keep the weights if they are the best so far."""
        record, validation = self.record, self.validation
        result = self.team.validate(self.net, validation) if validation else None
        previous = record.history[-1].iteration if record.history else record.start_iteration
        epoch = Epoch(
            epoch=math.ceil(record.iteration / self.batches.per_epoch),
            iteration=record.iteration,
            rate=float(self.net.rate),
            loss=record.epoch_loss / (record.iteration - previous),
            validation_loss=result.loss if result else None,
            validation_accuracy=result.accuracy if result else None,
            validation_recall=result.mean_recall if result else None,
            seconds=perf_counter() - self._began,
        )
        record.history.append(epoch)
        record.epoch_loss = 0.0
        if result and result.mean_recall > self._best_recall:
            self._best_recall, self._improved_in = result.mean_recall, epoch.epoch
        if result and result.mean_recall == self._best_recall:  # of equals, the better trained
            self.best_weights, self.best_evaluation = weights_bytes(self.net), result
        record.finished = record.iteration == record.last_iteration or self._out_of_patience(epoch)
        # Save now. Only epochs so short that saving would swamp them wait, for under a second.
        wait = min(4 * self._saving_seconds, 1.0)
        self._checkpoint_at = min(self._checkpoint_at, self._saved + wait)
        return epoch

    def _out_of_patience(self, epoch: Epoch) -> bool:
        patience = self.net.config.net.schedule.patience
        if patience and self.dataset.validation and epoch.epoch - self._improved_in >= patience:
            log.info("stopping early: no epoch has been better than epoch %d", self._improved_in)
            return True
        return False

    @property
    def checkpoint_due(self) -> bool:
        return self.record.finished or perf_counter() >= self._checkpoint_at

    def save_checkpoint(self) -> None:
        started, state = perf_counter(), self.net.state()
        if name := first_not_finite(state):
            raise Diverged(
                f"training diverged by iteration {self.record.iteration}: "
                f"`{name}` is no longer finite\nhelp: lower `learning_rate`"
            )
        self.record.seconds = started - self._began
        with advice_to_resume(self.run):
            self.run.write_state(state, self.best_weights, self._seen)
            publish(self.run, self.net, self.best_weights, self._published_best)
            if self.backup:
                self.backup.update(self.run)
        self._published_best = self.best_weights
        self._saved = perf_counter()
        self._saving_seconds = self._saved - started
        self._checkpoint_at = self._saved + CHECKPOINT_SECONDS


def publish(run: Run, net: Model, best: bytes | None, published: bytes | None = None) -> None:
    """Write the files that follow from the state. `published` is what best.weights has already."""
    last = weights_bytes(net)
    if published is None:
        run.write_description()
    run.write(LAST, last)
    if best is None and run.record.iteration > 0:  # never offer random weights as the best
        run.write(BEST, last)
    elif best is not None and best is not published:
        run.write(BEST, best)
    run.write_history()


@contextmanager
def advice_to_resume(run: Run) -> Iterator[None]:
    """When a write fails, as on a full disk, say that the run is not lost."""
    try:
        yield
    except DarkpyError as error:
        if not run.has_state:
            raise
        resume = command("train", "--resume", run.path)
        advice = f"the last whole checkpoint is kept; mend this, then run `{resume}`"
        raise DarkpyError(f"{error}\nhelp: {advice}") from None
