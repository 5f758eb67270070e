"""A run while it trains: its net and data, and the record of its steps and epochs."""

import math
from collections.abc import Mapping
from time import perf_counter

from darkpy.data.batches import Batches
from darkpy.data.splits.dataset import Dataset
from darkpy.data.splits.seen import Seen
from darkpy.errors import log
from darkpy.inference.model import Model
from darkpy.network.weights import weights_bytes
from darkpy.runs.folder import FAMILIAR, FOLDS, SEEN, Run
from darkpy.runs.record import Epoch
from darkpy.training.best_epoch import BestEpoch
from darkpy.training.checkpoints import Checkpoints
from darkpy.training.team import current_team


class Session:
    def __init__(
        self,
        run: Run,
        net: Model,
        dataset: Dataset,
        batches: Batches,
        stored: Mapping[str, bytes] = {},
    ) -> None:
        """`stored` is what a resumed run's state.zip holds, apart from the record and the net.

        A new run has there only its folds, and the training images of its starting weights.
        """
        self.run, self.record = run, run.record
        self.net, self.dataset, self.batches = net, dataset, batches
        self.validation = dataset.validation  # features.py may put features in this and `batches`
        self.team = current_team()
        self.best = BestEpoch(self.record, net.task.merit, stored)
        seen = Seen.in_training(dataset)
        if SEEN in stored:
            seen = seen.including(Seen.from_bytes(stored[SEEN]))
        self.members = {name: stored[name] for name in (FOLDS, FAMILIAR) if name in stored}
        self.members[SEEN] = seen.to_bytes()
        self.checkpoints = Checkpoints(run, net, self.best, self.members)
        self._began = perf_counter() - self.record.seconds

    def count_step(self, loss: float, seconds: float) -> None:
        self.record.iteration = self.net.trainer.iteration
        self.record.epoch_loss += loss
        self.record.step_seconds += seconds
        if self.checkpoints.backup:
            self.checkpoints.backup.stepped(self.run, self.net)

    @property
    def at_end_of_epoch(self) -> bool:
        iteration = self.record.iteration
        return iteration % self.batches.per_epoch == 0 or iteration == self.record.last_iteration

    def end_epoch(self) -> Epoch:
        """Validate, add a row to the history, and choose the best epoch again."""
        record, validation = self.record, self.validation
        result = self.team.validate(self.net, validation) if validation else None
        previous = record.history[-1].iteration if record.history else record.start_iteration
        scores = self.net.task.scores
        row = dict.fromkeys(Epoch.columns(score.column for score in scores)) | {
            "epoch": math.ceil(record.iteration / self.batches.per_epoch),
            "iteration": record.iteration,
            "rate": float(self.net.trainer.rate),
            "loss": record.epoch_loss / (record.iteration - previous),
            "seconds": perf_counter() - self._began,
        }
        if result:
            row |= {score.column: result.score(score) for score in scores}
            row["validation_loss"] = result.loss
        epoch = Epoch.of(row)
        record.history.append(epoch)
        record.epoch_loss = 0.0
        if result:
            self.best.consider(result, weights_bytes(self.net))
        record.finished = record.iteration == record.last_iteration or self._out_of_patience()
        self.checkpoints.ask_for_one()
        return epoch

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

    @property
    def checkpoint_due(self) -> bool:
        return self.record.finished or self.checkpoints.due

    def save_checkpoint(self, is_last: bool = False) -> None:
        self.record.seconds = perf_counter() - self._began
        self.checkpoints.save(is_last)
