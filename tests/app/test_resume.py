"""A run that is cut off, however and whenever, ends with the bytes of one that was not."""

import errno
import os
import shutil
import signal
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import darkpy
from darkpy import DarkpyError, Run
from darkpy.model.migration import RUN_FORMAT as FORMAT
from darkpy.model.writer import locked
from darkpy.network.weights import weights_bytes

FIXTURES = Path(__file__).parents[1] / "fixtures"


class Cut(Exception):
    pass


def cut_at(number):
    def on_epoch(epoch):
        if epoch.epoch == number:
            raise Cut

    return on_epoch


def outcome(folder):
    files = [(Path(folder) / name).read_bytes() for name in ("last.weights", "best.weights")]
    return files, [replace(epoch, seconds=0) for epoch in Run(folder).history]


@pytest.fixture
def unfinished(project):
    with pytest.raises(Cut):
        darkpy.train("tiny", out="cut", on_epoch=cut_at(2))
    return project / "cut"


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
def test_signals_and_kill(cli, project):
    epochs = 150
    unbroken = darkpy.train("tiny", out="whole", overrides={"epochs": epochs}, quiet=True)
    run, rng = project / "weights/tiny", np.random.default_rng(0)
    arguments = ["train", "tiny", "--set", f"epochs={epochs}"]
    for number, status in [(signal.SIGINT, 130), (signal.SIGKILL, -9), (signal.SIGTERM, 143)]:
        process = cli.start(*arguments)
        next(line for line in process.stderr if line.startswith("epoch"))
        time.sleep(rng.uniform(0, 0.01))
        process.send_signal(number)
        _, stderr = process.communicate()
        assert process.returncode == status and "Traceback" not in stderr
        if number != signal.SIGKILL:
            assert f"saved at iteration {Run(run).record.iteration};" in stderr
        arguments = ["train", "--resume"]
    cli("train", "--resume")
    assert outcome(run) == outcome(unbroken)


@pytest.mark.parametrize("keys", [{"adam": 1, "learning_rate": 0.01}, {"subdivisions": 2}])
def test_resuming_in_the_middle_of_an_epoch(project, keys, monkeypatch):
    unbroken = darkpy.train("tiny", overrides=keys)

    def ctrl_c(self, iteration, loss):
        if iteration == 19:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("darkpy.training.session.Watcher.stepped", ctrl_c)
        darkpy.train("tiny", overrides=keys, out="cut", quiet=True)
    assert Run("cut").record.iteration == 19
    assert outcome(darkpy.resume("cut")) == outcome(unbroken)


@pytest.mark.parametrize(
    "failing", ["state.zip", "last.weights", "best.weights", "history.csv", "report.html"]
)
def test_a_failed_write_loses_nothing(trained, unfinished, failing, monkeypatch):
    rename = Path.replace

    def full_disk(self, target):
        if target.name == failing and Run(unfinished).record.iteration > 28 - (
            failing == "state.zip"
        ):
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(self, target)

    with monkeypatch.context() as patch, pytest.raises(DarkpyError, match="No space") as error:
        patch.setattr(Path, "replace", full_disk)
        darkpy.resume(unfinished)
    assert "--resume" in str(error.value)
    assert outcome(darkpy.resume(unfinished)) == outcome(trained)
    assert (unfinished / "report.html").exists() and not list(unfinished.glob("*.partial"))


def test_the_state_file_alone_rebuilds_the_rest(trained, project):
    (project / "bare").mkdir()
    shutil.copy(trained / "state.zip", "bare")
    darkpy.resume("bare")
    for name in ("model.cfg", "labels.txt", "best.weights", "last.weights", "history.csv"):
        assert (project / "bare" / name).read_bytes() == (trained / name).read_bytes()


def test_a_finished_run_says_so_and_can_be_extended(cli, trained):
    before = outcome(trained)
    assert "already finished" in cli("train", "--resume").stderr
    assert outcome(trained) == before
    run = darkpy.resume(overrides={"epochs": 8})
    assert [epoch.epoch for epoch in run.history] == list(range(1, 9))
    assert run.history[5].rate == pytest.approx(0.05 * (1 + np.cos(np.pi * 6 / 8)) / 2)
    assert "epochs=8\n" in (trained / "model.cfg").read_text()


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"batch": 4}, "cannot change"),
        ({"epochs": 1}, "cannot end"),
        ({"epochs": "auto"}, "only for a new run"),
    ],
)
def test_settings_that_cannot_change(unfinished, keys, message):
    with pytest.raises(DarkpyError, match=message):
        darkpy.resume(unfinished, overrides=keys)


def test_moved_data_resumes_and_changed_data_does_not(trained, unfinished, shapes, project):
    moved = shutil.copytree(shapes, project / "moved")
    shutil.copy(moved / "test/block/0.png", moved / "train/block/extra.png")
    with pytest.raises(DarkpyError, match=r"block \(train\) had 36 images, now 37"):
        darkpy.resume(unfinished, moved)
    (moved / "train/block/extra.png").unlink()
    assert outcome(darkpy.resume(unfinished, moved)) == outcome(trained)


def test_a_live_run_keeps_its_folder(cli, project, unfinished):
    with locked(unfinished), locked(project / "weights/tiny"):
        assert "another process" in cli("train", "--resume", "cut", status=1).stderr
        assert darkpy.train("tiny", overrides={"epochs": 1}).path.name == "tiny-2"


def test_a_damaged_or_newer_state_is_refused(trained):
    state = trained / "state.zip"
    with zipfile.ZipFile(state, "w") as newer:
        newer.writestr("record.json", '{"format": 99}')
    with pytest.raises(DarkpyError, match="newer darkpy"):
        darkpy.resume(trained)
    state.write_bytes(state.read_bytes()[:50])
    with pytest.raises(DarkpyError, match="cannot read .*state.zip"):
        darkpy.resume(trained)


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_a_run_of_every_format_opens_and_resumes(format, project):
    """Each fixture was written by its release, in mid-epoch. Never write one again."""
    fixture = FIXTURES / f"run-format-{format}"
    run = shutil.copytree(fixture, project / "old")
    data = FIXTURES / "bars.npz"
    assert darkpy.load(run).labels == ["across", "down"]
    assert darkpy.test(run, data).split == "validation"

    net = darkpy.load(run)
    net.trainer.restore(Run(run).read_state()[0])
    assert weights_bytes(net) == (run / "last.weights").read_bytes()

    first, second, third, fourth = darkpy.resume(run, data).history
    assert [first, second] == Run(fixture).history
    assert fourth.iteration == 20 and fourth.loss < third.loss < second.loss


def test_a_classifier_from_before_masks_stays_one_although_its_cfg_has_spatial(project):
    run = shutil.copytree(FIXTURES / "run-format-3", project / "old")
    with zipfile.ZipFile(run / "state.zip") as state:
        members = {name: state.read(name) for name in state.namelist()}
    members["record.json"] = members["record.json"].replace(b"[softmax]", rb"[softmax]\nspatial=1")
    with zipfile.ZipFile(run / "state.zip", "w") as state:
        for name, content in members.items():
            state.writestr(name, content)
    assert darkpy.load(run).task.name == "classify"
