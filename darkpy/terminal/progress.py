"""Showing slow work: a live bar in a terminal, and plain lines in a log file or a notebook."""

import logging
import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from darkpy.errors import counted, log
from darkpy.report.summary import format_seconds, summarise
from darkpy.shell import command
from darkpy.tasks.evaluation import Epoch
from darkpy.terminal.messages import Forgiving, fill_closed_descriptors, printable, printed_log, say
from darkpy.terminal.tables import layer_table, short_summary
from darkpy.training.session import Session, Watcher

EPOCH_LINES = 50  # a longer run shows only every so many epochs
TABLE_LAYERS = 12  # with more, the table would push the rest of the opening off the screen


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
            text = printable(text)
            self.bar.update(self.task, description=text, completed=done, total=total or None)
            self.bar.start()
            self.bar.refresh()
        else:
            say(f"{done / total:4.0%}  {text}" if total else text)
        self.due = perf_counter() + self.interval

    def clear(self) -> None:
        if self.bar.live.is_started:
            self.bar.stop()


def opening(session: Session) -> str:
    """What is about to be trained, on what and how, in a screenful at most."""
    net, run, summary = session.net, session.run, summarise(session.net.layers)
    data = short_summary(session.dataset, run.record.data or "arrays", net.config.net.dataset)
    table, facts = f"\n{layer_table(summary)}\n\n", {}
    if len(net.layers) > TABLE_LAYERS:
        size = f"{counted(len(net.layers), 'layer')}, {counted(summary['parameters'], 'parameter')}"
        table, facts = "", {"net": f"{size}; `{command('summary', run.path)}` lists them"}
    facts |= session.trainer.describe(session)
    facts["run"] = f"{run.path}, seed {net.seed}, threads {net.threads}"
    if (ranks := session.team.place.ranks) > 1:
        facts["run"] += f" on each of {ranks} ranks"
    return f"{data}\n{table}" + "".join(f"{name:14}{text}\n" for name, text in facts.items())


class Display(Watcher):
    def __init__(self) -> None:
        self.meter = Meter()
        self._warnings: list[logging.LogRecord] = []  # held back until the opening lines are out
        self._thread = threading.get_ident()

    def preparing(self) -> None:
        log.addFilter(self._hold_warning)

    def _hold_warning(self, record: logging.LogRecord) -> bool:
        is_held = record.levelno >= logging.WARNING and threading.get_ident() == self._thread
        if is_held:
            self._warnings.append(record)
        return not is_held

    def release_warnings(self) -> None:
        log.removeFilter(self._hold_warning)
        while self._warnings:
            log.handle(self._warnings.pop(0))

    def progress(self, what: str, done: int, total: int) -> None:
        if done == total:
            self.meter.clear()
        elif perf_counter() >= self.meter.due:
            self.meter.show(what, done, total)

    def started(self, session: Session) -> None:
        last, per_epoch = session.record.last_iteration, session.batches.per_epoch
        self.session, self.epochs = session, math.ceil(last / per_epoch)
        self.loss_sum, self.steps = 0.0, 0  # since the meter last moved
        self.first: tuple[float, int] | None = None  # the time and number of the first step
        if not session.record.finished:
            say(opening(session))
        self.release_warnings()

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
                parts.append(f"validation {score.title} {score.format(value)}")
            parts.append(f"{rate * self.session.net.config.net.optimiser.batch:,.0f} images/s")
            if record.last_iteration:
                parts.append(f"{format_seconds((record.last_iteration - iteration) / rate)} left")
            self.meter.show("  ".join(parts), iteration, record.last_iteration)
            self.loss_sum, self.steps = 0.0, 0

    def ended_epoch(self, epoch: Epoch) -> None:
        if self.session.record.finished:
            self.meter.clear()
        elif epoch.epoch % (math.ceil(self.epochs / EPOCH_LINES) or 1):
            return
        of_all = f"/{self.epochs}" if self.epochs else ""
        parts = [f"epoch {epoch.epoch:{len(str(self.epochs))}}{of_all}", f"loss {epoch.loss:.4f}"]
        if epoch.validation_loss is not None:
            parts.append(f"validation loss {epoch.validation_loss:.4f}")
        score = self.session.net.task.scores[0]
        if (value := score.of(epoch)) is not None:
            split = "validation " * (epoch.validation_loss is None)
            parts.append(f"{split}{score.title} {score.format(value):>6}")
        say("  ".join([*parts, format_seconds(epoch.seconds)]))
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
    with printed_log():
        try:
            yield display
        finally:
            display.meter.clear()
            display.release_warnings()
