"""Failing, or dying, at every step of a checkpoint; and what a diverged run leaves behind."""

import csv
import errno
import itertools
import multiprocessing
import os
import shutil
import signal
import stat
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from test_resume import Cut, cut_at, outcome

import darkpy
from darkpy import DarkpyError, Run
from darkpy.files import write_atomically
from darkpy.model.run import FILES
from darkpy.model.writer import RunWriter

posix = pytest.mark.skipif(os.name == "nt", reason="forks, or syncs folders")


def at_step(wanted, patch, folder, harm):
    """Call `harm` before that step of a folder's writes. A file is made, synced and renamed."""
    steps, writing = itertools.count(), False
    real_open, real_fsync, real_replace = Path.open, os.fsync, Path.replace

    def step():
        if writing and next(steps) == wanted:
            harm()

    def open_(path, mode="r", *rest, **options):
        nonlocal writing
        if mode == "xb":
            writing = path.parent == folder
            step()
        return real_open(path, mode, *rest, **options)

    def fsync(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            step()
        real_fsync(descriptor)

    patch.setattr(Path, "open", open_)
    patch.setattr(os, "fsync", fsync)
    patch.setattr(Path, "replace", lambda path, to: step() or real_replace(path, to))


def fail(step, folder):
    def full_disk():
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        at_step(step, patch, folder, full_disk)
        try:
            darkpy.resume(folder, quiet=True)
        except DarkpyError as error:
            assert "No space left" in str(error) and "checkpoint is kept" in str(error)
            return True
    return False


def kill(step, folder):
    def train():
        at_step(step, pytest.MonkeyPatch(), folder, lambda: signal.raise_signal(signal.SIGKILL))
        darkpy.resume(folder, quiet=True)

    child = multiprocessing.get_context("fork").Process(target=train)
    child.start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return child.exitcode != 0


@pytest.mark.parametrize(
    "cut, steps", [(fail, range(12, 99)), pytest.param(kill, range(2, 99, 3), marks=posix)]
)
def test_every_step_of_the_last_checkpoint(trained, project, cut, steps, monkeypatch):
    """The run has been extended, so it has a finished look: every file is there, but stale.

    The first 15 steps write the old checkpoint's files again. A kill matters only before a rename.
    """
    page = SimpleNamespace(render=lambda record, **_: str(record.iteration))  # spares the drawing
    monkeypatch.setattr("jinja2.Environment.get_template", lambda *_: page)
    monkeypatch.setattr("darkpy.report.page.curves", lambda run: {})
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # only a power cut would tell
    start = shutil.copytree(trained, project / "start")
    with pytest.raises(Cut):
        darkpy.resume(start, overrides={"epochs": 6}, on_epoch=cut_at(5), quiet=True)
    whole = darkpy.resume(trained, overrides={"epochs": 6}, quiet=True)
    for step in steps:
        folder = shutil.copytree(start, project / f"cut-{step}")
        if not cut(step, folder):
            break
        assert outcome(darkpy.resume(folder, quiet=True)) == outcome(whole), step
        for name in ("report.html", "report.json", "model.cfg"):
            assert (folder / name).read_bytes() == (trained / name).read_bytes(), (step, name)
        assert {path.name for path in folder.iterdir()} <= {*FILES, ".lock"}
    assert 15 + 3 * 6 <= step < steps[-1]


@posix
def test_the_file_is_synced_before_its_name_and_the_folder_after(tmp_path, monkeypatch):
    path, seen = tmp_path / "state", []
    is_folder = lambda descriptor: stat.S_ISDIR(os.fstat(descriptor).st_mode)  # noqa: E731
    monkeypatch.setattr(os, "fsync", lambda file: seen.append((is_folder(file), path.exists())))
    with write_atomically(path) as file:
        file.write(b"whole")
    assert seen == [(False, False), (True, True)]


def test_a_state_with_nan_is_refused(trained):
    run = RunWriter(trained)
    state, best = run.read_state()
    state["0.weights.velocity"].flat[3] = np.nan
    run.write_state(state, best)
    with pytest.raises(DarkpyError, match="`0.weights.velocity` holds NaN"):
        darkpy.resume(trained, overrides={"epochs": 5})


@pytest.mark.parametrize("keys", [{}, {"max_batches": 1}], ids=["in a step", "in validation"])
def test_a_diverged_run_keeps_the_batch_and_each_layers_statistics(project, shapes, keys):
    with pytest.raises(DarkpyError, match="not finite"):
        darkpy.train(
            "tiny",
            out="run",
            overrides={"learning_rate": 1e38, "shift": 0, "policy": "constant"} | keys,
        )
    (saved,) = project.glob("run/diverged-*.npz")
    with np.load(saved) as batch:
        assert batch["images"].shape == (8, 12, 12, 1)
        for image, label, name in zip(batch["images"], batch["labels"], batch["names"]):
            (path,) = {shapes / name, shapes / "train" / name} & set(shapes.rglob("*.png"))
            assert path.parent.name == Run("run").labels[label]
            np.testing.assert_array_equal(image[..., 0], Image.open(path))
    rows = list(csv.DictReader(saved.with_suffix(".csv").read_text().splitlines()))
    assert [row["layer"] for row in rows] == list("0123456") and int(rows[-1]["not_finite"]) > 0
    assert darkpy.resume("run", overrides={"learning_rate": 0.01}).record.finished
