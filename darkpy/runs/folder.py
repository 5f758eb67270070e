"""The files of a run folder.

state.zip is the truth: it is replaced in one step, before any other file, and the others can be
written again from it. So a run that is cut off at any moment is whole as of its last checkpoint.
"""

import csv
import io
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, fields
from functools import cached_property
from pathlib import Path

import numpy as np

from darkpy.config import Config, parse_config
from darkpy.errors import DarkpyError
from darkpy.files import read_text, write_atomically
from darkpy.runs.record import Epoch, Record
from darkpy.shell import command

STATE = "state.zip"
MODEL_CFG = "model.cfg"
LABELS = "labels.txt"
BEST = "best.weights"
LAST = "last.weights"
HISTORY = "history.csv"
REPORT = "report.html"
RESULTS = "report.json"
SEEN = "seen.npz"  # inside state.zip
FILES = (STATE, MODEL_CFG, LABELS, BEST, LAST, HISTORY, REPORT, RESULTS)


def first_not_finite(arrays: Mapping[str, np.ndarray]) -> str | None:
    return next((name for name, array in arrays.items() if not np.isfinite(array).all()), None)


class Run:
    """A run folder. Wherever darkpy takes a model or weights, it takes a Run too."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def has_state(self) -> bool:
        return (self.path / STATE).is_file()

    @property
    def has_model(self) -> bool:
        """These and the weights are enough to predict, so the large state file may be left out."""
        return (self.path / MODEL_CFG).is_file() and (self.path / LABELS).is_file()

    @cached_property
    def record(self) -> Record:
        with self._open_state() as state:
            return Record.from_json(state.read("record.json"))

    @property
    def history(self) -> list[Epoch]:
        return self.record.history

    @property
    def validation_accuracy(self) -> float | None:
        """Of best.weights, from 0 to 1."""
        best = self.record.best
        return best.validation_accuracy if best else None

    @property
    def images_per_second(self) -> float:
        """Over the training steps alone."""
        record = self.record
        images = (record.iteration - record.start_iteration) * self.config().net.optimiser.batch
        return images / record.step_seconds if images else 0.0

    @property
    def labels(self) -> list[str]:
        """The classes in output order. They may be renamed in labels.txt."""
        own = self.record.labels if self.has_state else []
        lines = read_text(self.path / LABELS).split("\n") if self.has_model else []
        names = [line.strip() for line in lines if line.strip()]
        renamed = len(names) == len(own) and names != [name.strip() for name in own]
        return names if renamed or not own else own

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
        path = self.path / MODEL_CFG
        return parse_config(self.record.model_cfg if self.has_state else read_text(path), path)

    def write_state(
        self, network: Mapping[str, np.ndarray], best_weights: bytes | None, seen: bytes = b""
    ) -> None:
        self.record.saved_at = time.time()
        with write_atomically(self.path / STATE) as file, zipfile.ZipFile(file, "w") as state:
            state.writestr("record.json", self.record.to_json())
            if best_weights:
                state.writestr(BEST, best_weights)
            if seen:
                state.writestr(SEEN, seen)
            for name, array in network.items():
                with state.open(f"network/{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)

    def read_state(self) -> tuple[dict[str, np.ndarray], bytes | None]:
        """The network and the best weights that write_state was given."""
        with self._open_state() as state:
            network = {
                Path(name).stem: np.load(io.BytesIO(state.read(name)), allow_pickle=False)
                for name in state.namelist()
                if name.startswith("network/")
            }
            if name := first_not_finite(network):
                raise ValueError(f"`{name}` holds NaN or infinity")
            return network, state.read(BEST) if BEST in state.namelist() else None

    def read_seen(self) -> bytes | None:
        with self._open_state() as state:
            return state.read(SEEN) if SEEN in state.namelist() else None

    def write_description(self) -> None:
        self.write(MODEL_CFG, self.record.model_cfg)
        self.write(LABELS, "".join(f"{label}\n" for label in self.labels))

    def write_history(self) -> None:
        columns = [column.name for column in fields(Epoch)]
        self.write_table(HISTORY, columns, map(astuple, self.history))

    def write_table(self, name: str, columns: Iterable[str], rows: Iterable[tuple]) -> None:
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        table.writerow(columns)
        for row in rows:
            table.writerow(f"{x:.6g}" if isinstance(x, float) else x for x in row)
        self.write(name, text.getvalue())

    def write(self, name: str, content: str | bytes) -> None:
        if isinstance(content, str):
            content = content.encode(errors="backslashreplace")  # file names need not be Unicode
        with write_atomically(self.path / name) as file:
            file.write(content)

    @contextmanager
    def _open_state(self) -> Iterator[zipfile.ZipFile]:
        path = self.path / STATE
        try:
            with zipfile.ZipFile(path) as state:
                yield state
        except OSError as error:
            raise DarkpyError(f"cannot read {path}: {error.strerror}") from None
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise DarkpyError(f"cannot read {path}: {error}") from None
