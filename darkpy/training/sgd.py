"""Training in steps: batch, forward, backward, update. network/loops.py has the layers' loops."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import numpy as np

from darkpy.config import Config
from darkpy.data.augment import describe_augmentation
from darkpy.data.batches import Batches
from darkpy.errors import DarkpyError, counted, log
from darkpy.files import numbered, write_atomically
from darkpy.layers import Layer
from darkpy.model.run import FOLDS, Run
from darkpy.network import Network
from darkpy.network.footprint import check_training_fits
from darkpy.network.trainer import Diverged, OutputStatistics, output_statistics
from darkpy.report.summary import format_seconds
from darkpy.shell import command
from darkpy.training.features import on_features, reusable_layers
from darkpy.training.folds import Folds
from darkpy.training.session import Session, Team, Trainer, batches_for, current_team
from darkpy.training.suspects import check_labels


def take_step(net: Network, batches: Batches, team: Team) -> float:
    images, rows, labels = batches.get(net.trainer.iteration + 1)
    labels = net.trainer.task.labels_of(images, rows, labels)
    with net.lock:
        loss = net.forward_train(images, labels, rows)
        net.backward()
        loss = team.add_up(net, loss)
        net.update()
    return loss


def take_steps(session: Session) -> None:
    net, record, watcher = session.net, session.record, session.watcher
    net.trainer.prepare()
    session.team.assemble(net, session.run)
    with deferred_signals() as signals:
        while not record.finished:
            started = perf_counter()
            session.team.call_step()
            loss = take_step(net, session.batches, session.team)
            session.count_step(loss, net.config.net.optimiser.batch, perf_counter() - started)
            watcher.stepped(record.iteration, loss)

            epoch = session.end_epoch() if session.at_end_of_epoch else None
            if epoch:
                watcher.ended_epoch(epoch)
                check_labels(session, epoch.epoch)
            if not signals and (session.checkpoints.due or (epoch and session.on_epoch)):
                session.checkpoints.save()
            if signals:
                save_and_stop(session, signals[-1])
            if epoch and session.on_epoch:
                session.on_epoch(epoch)


def cross_validate(session: Session) -> None:
    """Before the run's own first step, train once without each fold, and score that fold."""
    net, record, train = session.net, session.record, session.batches.split
    folds, progress = Folds.from_bytes(session.members[FOLDS]), session.watcher.progress
    parts, start, steps = folds.parts, net.trainer.state(), record.last_iteration
    for number, held in list(enumerate(parts))[folds.done :]:
        batches = batches_for(net, train.select(~held))
        while net.trainer.iteration < steps:
            progress("cross-validating", number * steps + net.trainer.iteration, len(parts) * steps)
            take_step(net, batches, session.team)
        outputs = [net.checked_outputs(x) for x, _ in train.select(held).batches(net.chunk)]
        folds.outputs[held], folds.done = np.concatenate(outputs), number + 1
        net.trainer.restore(start)
        session.members[FOLDS] = folds.to_bytes()
        session.checkpoints.save()
    progress("cross-validating", steps, steps)
    if parts:
        folds.conclude(record, net.task, train)


class SgdTrainer(Trainer):
    """Stochastic gradient descent, with whichever optimiser the cfg names."""

    def check(self, config: Config, layers: list[Layer], images: int, plain: bool) -> None:
        schedule, section = config.net.schedule, config.net_section
        check_training_fits(config, layers, current_team().place, plain)
        if config.net.dataset.folds and not (schedule.max_batches or schedule.epochs):
            raise section.error("the first fold would never end", "folds", "add a line `epochs=10`")
        if config.net.dataset.folds:
            current_team().refuse_unless_alone(section, "folds")

    def describe(self, session: Session) -> dict[str, str]:
        last = session.record.last_iteration
        epochs = math.ceil(last / session.batches.per_epoch)
        length = f"{counted(epochs, 'epoch')}, {counted(last, 'iteration')}"
        endless = "until Ctrl-C, as neither `epochs` nor `max_batches` is set"
        augmentation = ", ".join(describe_augmentation(session.net.config.net))
        return {"augmentation": augmentation or "none", "length": length if last else endless}

    def fit(self, session: Session) -> None:
        try:
            with on_features(session, reusable_layers(session)):
                if FOLDS in session.members and not session.record.cross_validation:
                    cross_validate(session)
                take_steps(session)
        except Diverged as error:
            try:
                save_diverged_batch(session, error)
            except DarkpyError as failure:  # it must not hide the news
                log.warning("the batch is not saved: %s", failure)
            rate = f"learning_rate={session.net.config.net.schedule.learning_rate / 10:.2g}"
            resume = command("train", "--resume", session.run.path, "--set", rate)
            log.info("the last good checkpoint is kept; `%s` goes on from it", resume)
            raise

    def outcome(self, run: Run) -> str:
        steps, took = counted(run.record.iteration, "iteration"), format_seconds(run.record.seconds)
        return f"Trained {steps} in {took}, at {run.images_per_second:,.0f} images/s."


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM are only noted in a list, so that a step is never cut in half."""
    signals: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in signals:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        signals.append(number)

    on_main_thread = threading.current_thread() is threading.main_thread()  # no other gets signals
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    handlers = {number: signal.signal(number, note) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)


def save_and_stop(session: Session, number: int) -> None:
    """Do now what the signal would have done at once."""
    session.checkpoints.save(is_last=True)
    resume = command("train", "--resume", session.run.path)
    log.info("saved at iteration %d; go on with `%s`", session.record.iteration, resume)
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def save_diverged_batch(session: Session, error: Diverged) -> None:
    """A loss that is not finite stops its iteration before the update; all else shows after it."""
    net, run = session.net, session.run
    iteration = net.trainer.iteration + 1 if error.statistics else net.trainer.iteration
    whole = Batches(session.dataset.examples, net.config.net, net.seed)  # of all ranks
    images, rows, labels = whole.get(iteration)
    statistics = error.statistics
    if not statistics:
        some = images[rows[: net.trainer.share.mini_batch]]
        if some.shape[1:] != whole.split.view.shape:  # `random` varies the size in training only
            some = whole.split.images(slice(len(some)))
        net.forward_images(some)
        statistics = [output_statistics(layer) for layer in net.layers]
        if bad := next((row for row in statistics if row.not_finite), None):
            log.warning("layer %d, [%s], is the first whose output went bad", bad.layer, bad.kind)

    name = next(
        path.name
        for path in numbered(run.path, f"diverged-{iteration}")
        if not any(path.with_suffix(suffix).exists() for suffix in (".npz", ".csv"))
    )
    with write_atomically(run.path / f"{name}.npz") as file:
        np.savez(file, images=images[rows], labels=labels, names=whole.names(iteration))
    run.write_table(f"{name}.csv", OutputStatistics._fields, statistics)
    message = "the batch is saved in %s.npz, and each layer's output statistics in %s.csv"
    log.info(message, run.path / name, name)
