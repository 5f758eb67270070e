"""Finding a run folder, and reading it. writer.py writes one.

state.zip is the truth: it is replaced in one step, before any other file, and the others can be
written again from it. So a run that is cut off at any moment is whole as of its last checkpoint.
"""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from darkpy.config import Config, parse_config
from darkpy.data.splits.holdout import Division
from darkpy.errors import DarkpyError, counted, log
from darkpy.files import read_names, read_text, trying_to
from darkpy.model.description import SUFFIX, Description, TrainingData, input_keys_in, without_names
from darkpy.model.migration import RUN_FORMAT, upgraded_member, upgraded_record
from darkpy.shell import command
from darkpy.tasks.evaluation import Epoch, as_html

HOME = Path("weights")
STATE = "state.zip"
MODEL_CFG = "model.cfg"
LABELS = "labels.txt"
BEST = "best.weights"
LAST = "last.weights"
HISTORY = "history.csv"
REPORT = "report.html"
RESULTS = "report.json"
# Inside state.zip:
RECORD, SEEN, FOLDS, FAMILIAR = "record.json", "seen.npz", "folds.npz", "familiar.npz"
DESCRIPTIONS = (BEST + SUFFIX, LAST + SUFFIX)
RESULTS_VERSION = 1  # those of another are dropped; `darkpy train --resume` makes them anew
FILES = (STATE, MODEL_CFG, LABELS, BEST, LAST, HISTORY, REPORT, RESULTS, *DESCRIPTIONS)


@dataclass
class Record:
    """All that a run knows of itself, but for arrays. Each change has its step in migration.py."""

    # The network
    cfg_path: str
    cfg_text: str  # that file as it was, to tell whether it has been edited since
    model_cfg: str  # with overrides, `classes` and `auto` resolved
    auto_keys: list[str]  # which of `mean` and `std` were measured on the data
    # The data
    data: str | None  # a name or an absolute path; None for arrays
    trained_on: TrainingData
    division: Division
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
    step_images: int = 0  # how many images those steps took
    began_at: float = 0.0  # Unix time, as is the next
    saved_at: float = 0.0
    ranks: int = 1  # the MPI ranks that it began with, each with `threads`
    backup: str | None = None  # where `classifier train` puts its copies
    # What it has found
    best_iteration: int | None = None  # where best.weights is from, if an epoch was validated
    calibration: dict[str, Any] = field(default_factory=dict)  # the task's, for best.weights
    leader_calibration: dict[str, Any] = field(default_factory=dict)  # the same for the leader
    cross_validation: dict[str, Any] = field(default_factory=dict)  # scores, and `images`
    suspects: list[dict[str, str]] = field(default_factory=list)
    format: int = RUN_FORMAT

    @property
    def best(self) -> Epoch | None:
        """The epoch that best.weights holds; None if no epoch has been validated."""
        return next((x for x in self.history if x.iteration == self.best_iteration), None)

    def score(self, column: str) -> float | None:
        """That of best.weights on the validation split, or else the cross-validated one."""
        return getattr(self.best, column, None) if self.best else self.cross_validation.get(column)

    def leader(self, column: str) -> Epoch | None:
        """The epoch with the highest value in this column, and of equals the latest."""
        judged = [epoch for epoch in self.history if getattr(epoch, column) is not None]
        return max(reversed(judged), key=lambda epoch: getattr(epoch, column), default=None)

    def differs_from(self, cfg: Path) -> bool:
        """Whether a cfg file is now other than the one that the run was trained from."""
        return cfg.is_file() and read_text(cfg) != self.cfg_text

    def to_json(self) -> str:
        return json.dumps(self, default=vars, indent=1, allow_nan=False)

    @classmethod
    def from_json(cls, text: bytes) -> "Record":
        fields = upgraded_record(json.loads(text))
        fields["history"] = [Epoch.of(epoch) for epoch in fields["history"]]
        fields["trained_on"] = TrainingData.from_dict(fields["trained_on"])
        fields["division"] = Division(**fields["division"])
        return cls(**fields)


def first_not_finite(arrays: Mapping[str, np.ndarray]) -> str | None:
    return next((name for name, array in arrays.items() if not np.isfinite(array).all()), None)


class Run:
    """A run folder. Wherever darkpy takes a model or weights, it takes a Run too."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_html_(self) -> str:
        results = self.read_results() if self.has_state else {}
        measured = results.get("evaluations", {}).values()
        lines = [str(self.path), *(x["headline"] for x in measured), *results.get("findings", [])]
        tables = [table for x in measured for table in x.get("tables", [])]
        return as_html(lines, results.get("curves", {}), tables)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def has_state(self) -> bool:
        return (self.path / STATE).is_file()

    @cached_property
    def record(self) -> Record:
        with self._open_state() as state:
            return Record.from_json(state.read(RECORD))

    @property
    def history(self) -> list[Epoch]:
        return self.record.history

    @property
    def validation_accuracy(self) -> float | None:
        """From 0 to 1; see Record.score. None if nothing was validated, and for other tasks."""
        return self.record.score("validation_accuracy")

    @property
    def suspects(self) -> list[dict[str, str]]:
        """The pictures whose label cross-validation disputes, the likeliest wrong label first."""
        return self.record.suspects

    @property
    def findings(self) -> list[str]:
        """What the run's numbers show, and what to try next. Empty until it has finished."""
        return self.read_results().get("findings", [])

    @property
    def images_per_second(self) -> float:
        """The speed of the training steps alone, without validating and saving."""
        record = self.record
        return record.step_images / record.step_seconds if record.step_seconds else 0.0

    @property
    def labels(self) -> list[str]:
        """The classes in output order. They may be renamed in labels.txt."""
        trained = self.record.trained_on.plan.classes if self.has_state else []
        path = self.path / LABELS
        if not path.is_file():
            return trained
        names = read_names(path)
        if trained and len(names) != len(trained):
            has, needs = counted(len(names), "name"), counted(len(trained), "class")
            raise DarkpyError(
                f"{path} has {has}, but the run has {needs}\n"
                "help: write one name on each line, or delete the file to get the old names back"
            )
        return trained if names == [name.strip() for name in trained] else names

    @property
    def best_weights(self) -> Path:
        if not (self.path / BEST).is_file():
            raise DarkpyError(
                f"{self.path} has no trained weights yet\n"
                f"help: go on with `{command('train', '--resume', self.path)}`"
            )
        return self.path / BEST

    def config(self) -> Config:
        """The cfg as trained."""
        return self._config

    @cached_property
    def _config(self) -> Config:
        path = self.path / MODEL_CFG
        return parse_config(self.record.model_cfg if self.has_state else read_text(path), path)

    @cached_property
    def written_input(self) -> dict[str, str]:
        """See Description.written_input."""
        return input_keys_in(self.record.cfg_text)

    @cached_property
    def _hidden_division(self) -> Division:
        return without_names(self.record.division)

    def description(self) -> Description:
        """The model that best.weights and last.weights belong to, under today's class names."""
        record, seen = self.record, self.read_member(SEEN)
        return Description(
            record.model_cfg, self.labels, self.written_input, record.calibration,
            record.trained_on, seen, self._hidden_division,
        )  # fmt: skip

    def read_state(self) -> tuple[dict[str, np.ndarray], dict[str, bytes]]:
        """The network and the other members that write_state was given."""
        with self._open_state() as state:
            network = {
                Path(name).stem: np.load(io.BytesIO(state.read(name)), allow_pickle=False)
                for name in state.namelist()
                if name.startswith("network/")
            }
            if name := first_not_finite(network):
                raise ValueError(f"`{name}` holds NaN or infinity")
            others = [name for name in state.namelist() if "/" not in name and name != RECORD]
            return network, {name: upgraded_member(name, state.read(name)) for name in others}

    def read_member(self, name: str) -> bytes | None:
        with self._open_state() as state:
            return upgraded_member(name, state.read(name)) if name in state.namelist() else None

    def read_results(self) -> dict[str, Any]:
        """What the report is made from, unless the run has trained on since."""
        stamp = {"version": RESULTS_VERSION, "iteration": self.record.iteration}
        with suppress(OSError, ValueError):
            results = json.loads((self.path / RESULTS).read_bytes())
            if results.items() >= stamp.items():
                return results
        return {**stamp, "evaluations": {}}

    @property
    def history_is_behind(self) -> bool:
        """Whether history.csv lacks rows, as when a spreadsheet had it open to the end."""
        with suppress(OSError):
            return len((self.path / HISTORY).read_bytes().splitlines()) <= len(self.history)
        return True

    @contextmanager
    def _open_state(self) -> Iterator[zipfile.ZipFile]:
        path = self.path / STATE
        try:
            with trying_to("read", path), zipfile.ZipFile(path) as state:
                yield state
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise DarkpyError(f"cannot read {path}: {error}") from None


def list_runs(folder: Path = HOME) -> list[Run]:
    """The runs under a folder, the one trained last at the end."""
    saved_at = {}
    for run in (Run(state.parent) for state in folder.glob(f"**/{STATE}")):
        try:
            saved_at[run] = run.record.saved_at
        except DarkpyError as error:
            log.warning("leaving out a run: %s", error)
    return sorted(saved_at, key=saved_at.__getitem__)


def latest_run_of(cfg: Path) -> Run | None:
    """The last run trained from this file, or from an unchanged copy, as in a moved project."""
    if cfg.name == MODEL_CFG and (run := run_at(cfg.parent)):
        return run
    for run in reversed(list_runs()):
        trained = Path(run.record.cfg_path)
        is_copy = trained.name == cfg.name and not run.record.differs_from(cfg)
        if is_copy or trained == cfg.resolve():
            return run
    return None


def run_at(path: str | PathLike[str]) -> Run | None:
    """Without its state, a run's cfg, labels and weights still suffice to predict."""
    run = Run(Path(path).expanduser())
    has_model = (run.path / MODEL_CFG).is_file() and (run.path / LABELS).is_file()
    return run if run.has_state or has_model else None


def refuse_to_lose_weights(out: Path, source: Path | None) -> None:
    """Before writing `out`: it must be neither its own source, nor one of a run's files."""
    is_source = source and source.exists() and out.exists() and source.samefile(out)
    if is_source or (out.name in FILES and run_at(out.parent)):
        raise DarkpyError(f"writing {out} would lose trained weights\nhelp: choose another name")


def find_run(name: str | PathLike[str] | None) -> Run:
    """The run in this folder, or under weights/ by this name; by default the latest."""
    if name is None:
        if runs := list_runs():
            return runs[-1]
        raise DarkpyError(
            f"there is no run under {HOME}/\n"
            "help: name a run folder, or make one with `darkpy train mnist`"
        )
    if run := run_at(name) or run_at(HOME / name):
        return run
    raise DarkpyError(f"there is no run in {Path(name)}\nhelp: `darkpy runs` lists them")
