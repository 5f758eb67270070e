"""The training loop: batch, forward, backward, update. network/loops.py has the layers' loops."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from darkpy.data.batches import Batches
from darkpy.data.progress import Progress
from darkpy.network import Network
from darkpy.network.checkpoint import restore, state_of
from darkpy.runs.folder import FOLDS, Run
from darkpy.runs.record import Epoch
from darkpy.training.autopsy import autopsy_if_diverged
from darkpy.training.features import frozen_body_run_once
from darkpy.training.finishing import finish
from darkpy.training.folds import Folds
from darkpy.training.interruption import deferred_signals
from darkpy.training.session import Session
from darkpy.training.solving import solve_head
from darkpy.training.team import Team


class Watcher:
    """Is told how training goes. This one does nothing with the news; the terminal's shows it."""

    def progress(self, what: str, done: int, total: int) -> None: ...  # downloading, decoding
    def started(self, session: Session) -> None: ...
    def stepped(self, iteration: int, loss: float) -> None: ...
    def ended_epoch(self, epoch: Epoch) -> None: ...


def train_network(
    session: Session, watcher: Watcher, on_epoch: Callable[[Epoch], object] | None = None
) -> Run:
    if not session.record.finished:
        watcher.started(session)
        with autopsy_if_diverged(session), frozen_body_run_once(session, watcher.progress):
            if session.net.config.net.start.solve:
                solve_head(session, watcher.progress, on_epoch)
            else:
                cross_validate(session, watcher.progress)
                take_steps(session, watcher, on_epoch)
    finish(session)
    return session.run


def take_step(net: Network, batches: Batches, team: Team) -> float:
    images, rows, labels = batches.get(net.trainer.iteration + 1)
    with net.lock:
        loss = net.forward_train(images, labels, rows)
        net.backward()
        loss = team.add_up(net, loss)
        net.update()
    return loss


def cross_validate(session: Session, progress: Progress) -> None:
    """Before the run's own first step, train once without each fold, and score that fold."""
    if FOLDS not in session.members or session.record.cross_validation:
        return
    net, record, train = session.net, session.record, session.batches.split
    folds = Folds.from_bytes(session.members[FOLDS])
    parts, start, steps = folds.parts, state_of(net), record.last_iteration
    for number, held in list(enumerate(parts))[folds.done :]:
        batches = Batches(train.select(~held), net.config.net, net.outputs, net.seed, net.threads)
        while net.trainer.iteration < steps:
            progress("cross-validating", number * steps + net.trainer.iteration, len(parts) * steps)
            take_step(net, batches, session.team)
        outputs = [net.checked_outputs(x) for x, _ in train.select(held).batches(net.chunk)]
        folds.outputs[held], folds.done = np.concatenate(outputs), number + 1
        restore(net, start)
        session.members[FOLDS] = folds.to_bytes()
        session.save_checkpoint()
    progress("cross-validating", steps, steps)
    if parts:
        folds.conclude(record, net.task, train)


def take_steps(
    session: Session, watcher: Watcher, on_epoch: Callable[[Epoch], object] | None
) -> None:
    net, batches, record = session.net, session.batches, session.record
    net.trainer.prepare()
    session.team.assemble(net, record)
    with deferred_signals() as interruption:
        while not record.finished:
            started = perf_counter()
            session.team.call_step()
            loss = take_step(net, batches, session.team)
            session.count_step(loss, perf_counter() - started)
            watcher.stepped(net.trainer.iteration, loss)

            epoch = session.end_epoch() if session.at_end_of_epoch else None
            if epoch:
                watcher.ended_epoch(epoch)
            if interruption.signal or session.checkpoint_due or (epoch and on_epoch):
                session.save_checkpoint(is_last=bool(interruption.signal))
                interruption.obey(session.run)
            if epoch and on_epoch:
                on_epoch(epoch)
