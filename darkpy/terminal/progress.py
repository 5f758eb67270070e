"""Showing slow work: a live bar in a terminal, and plain lines in a log file or a notebook."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from darkpy.data.augmentation.augment import describe_augmentation
from darkpy.report.summary import spell_seconds, summarise
from darkpy.runs.record import Epoch
from darkpy.terminal.data_summary import short_summary
from darkpy.terminal.messages import printable, printed_log, say
from darkpy.terminal.streams import Forgiving, fill_closed_descriptors
from darkpy.terminal.tables import layer_table
from darkpy.training.loop import Watcher
from darkpy.training.session import Session

EPOCH_LINES = 50  # a longer run shows only every so many epochs


class Meter:
    """One line that says how far the work at hand is."""

    def __init__(self) -> None:
        stderr: Any = Forgiving(sys.stderr)
        # Without soft_wrap, a command printed above the bar would be broken into two lines.
        console = Console(file=stderr, force_jupyter=False, soft_wrap=True)
        self.live = stderr.isatty() and console.is_interactive
        self.interval = 0.2 if self.live else 15.0
        self.due = perf_counter() + min(self.interval, 2)  # quick work is not worth a line
        self.bar = Progress(
            BarColumn(bar_width=None),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            auto_refresh=False,  # a thread that redraws would take time from the kernels
            transient=True,
            redirect_stdout=False,
            expand=True,
        )
        self.task = self.bar.add_task("", total=None)

    def show(self, text: str, done: int, total: int) -> None:
        if self.live:
            self.bar.update(
                self.task, description=printable(text), completed=done, total=total or None
            )
            self.bar.start()
            self.bar.refresh()
        else:
            say(f"{done / total:4.0%}  {text}" if total else text)
        self.due = perf_counter() + self.interval

    def clear(self) -> None:
        if self.bar.live.is_started:
            self.bar.stop()


class Display(Watcher):
    def __init__(self) -> None:
        self.meter = Meter()

    def progress(self, what: str, done: int, total: int) -> None:
        if done == total:
            self.meter.clear()
        elif perf_counter() >= self.meter.due:
            self.meter.show(what, done, total)

    def started(self, session: Session) -> None:
        net, record, per_epoch = session.net, session.record, session.batches.per_epoch
        self.session, self.epochs = session, math.ceil(record.last_iteration / per_epoch)
        self.loss_sum, self.steps = 0.0, 0  # since the meter last moved
        self.first: tuple[float, int] | None = None  # the time and number of the first step
        length = f"{self.epochs:,} epochs, {record.last_iteration:,} iterations"
        if not self.epochs:
            length = "until Ctrl-C, as neither `epochs` nor `max_batches` is set"
        ranks = f" on each of {count} ranks" if (count := net.trainer.share.place.ranks) > 1 else ""
        how = (
            f"\n{layer_table(summarise(net.layers))}\n\n"
            f"augmentation  {', '.join(describe_augmentation(net.config.net)) or 'none'}\n"
            f"length        {length}"
        )
        if net.config.net.start.solve:
            how = f"net           {net.config.name}: a frozen body, and a head that is solved for"
        data = short_summary(session.dataset, record.data or "arrays", net.config.net.dataset.folds)
        say(
            f"{data}\n{how}\n"
            f"run           {session.run.path}, seed {net.seed}, threads {net.threads}{ranks}\n"
        )

    def stepped(self, iteration: int, loss: float) -> None:
        now = perf_counter()
        self.loss_sum += loss
        self.steps += 1
        if self.first is None:
            self.first, self.meter.due = (now, iteration), now + self.meter.interval
        elif now >= self.meter.due:
            record = self.session.record
            rate = (iteration - self.first[1]) / (now - self.first[0])  # iterations a second
            parts = [f"loss {self.loss_sum / self.steps:.4f}"]
            score = self.session.net.task.scores[0]
            if record.history and (value := score.of(record.history[-1])) is not None:
                parts.append(f"validation {score.title} {score.spell(value)}")
            parts.append(f"{rate * self.session.net.config.net.optimiser.batch:,.0f} images/s")
            if record.last_iteration:
                parts.append(f"{spell_seconds((record.last_iteration - iteration) / rate)} left")
            self.meter.show("  ".join(parts), iteration, record.last_iteration)
            self.loss_sum, self.steps = 0.0, 0

    def ended_epoch(self, epoch: Epoch) -> None:
        if self.session.record.finished:
            self.meter.clear()
        elif epoch.epoch % (math.ceil(self.epochs / EPOCH_LINES) or 1):
            return
        count = f"{epoch.epoch:{len(str(self.epochs))}}" + (
            f"/{self.epochs}" if self.epochs else ""
        )
        parts = [f"epoch {count}", f"loss {epoch.loss:.4f}"]
        if epoch.validation_loss is not None:
            parts.append(f"validation loss {epoch.validation_loss:.4f}")
        score = self.session.net.task.scores[0]
        if (value := score.of(epoch)) is not None:
            split = "validation " * (epoch.validation_loss is None)
            parts.append(f"{split}{score.title} {score.spell(value):>6}")
        say("  ".join([*parts, spell_seconds(epoch.seconds)]))
        if not self.meter.live:  # the epoch's line stands in for the next line of progress
            self.meter.due = perf_counter() + self.meter.interval


@contextmanager
def watching(quiet: bool = False, display: Display | None = None) -> Iterator[Watcher]:
    """Yield the watcher that shows progress and notes, or with `quiet` one that shows nothing."""
    fill_closed_descriptors()
    if quiet:
        yield Watcher()
        return
    display = display or Display()
    try:
        with printed_log():
            yield display
    finally:
        display.meter.clear()
