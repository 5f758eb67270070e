"""Files that another program has open. Windows refuses to replace them; elsewhere that is faked."""

import errno
import os
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from data_helpers import dataset_of
from test_resume import outcome

import darkpy
from darkpy import DarkpyError, Run
from darkpy.config import load_config
from darkpy.data.pictures import decoding
from darkpy.data.pictures.cache import cached_arrays
from darkpy.data.pictures.images import UnreadableImage
from darkpy.files import HeldOpen
from darkpy.model.run import FILES, HISTORY, REPORT, RESULTS
from darkpy.training.checkpoints import write_backup


@pytest.fixture
def held(monkeypatch):
    """`held.open(path)`, as a spreadsheet would, and `held.close()`."""
    files, replace = {}, Path.replace

    def refusing(old, new):
        if {old.resolve(), Path(new).resolve()} & files.keys():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(old, new)

    def hold(path):
        files[Path(path).resolve()] = Path(path).open("rb")  # noqa: SIM115

    def close():
        while files:
            files.popitem()[1].close()

    if os.name != "nt":
        monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr("darkpy.files.PAUSES", ())
    yield SimpleNamespace(open=hold, close=close)
    close()


def rows(run):
    return len(Path(run, HISTORY).read_text().splitlines()) - 1


@pytest.mark.parametrize("name", ["state.zip", HISTORY, "best.weights", "last.weights.json"])
def test_training_goes_on_and_the_file_catches_up(trained, held, name):
    path, seen = Path("run", name), []

    def on_epoch(epoch):
        seen.append(path.read_bytes())
        held.open(path) if epoch.epoch == 1 else held.close()

    run = darkpy.train("tiny", out="run", on_epoch=on_epoch, quiet=True)
    assert seen[0] == seen[1] != seen[3]
    assert outcome(run) == outcome(trained) and rows(run) == 4


def test_a_history_that_stays_open_is_written_by_resuming(project, held, caplog):
    def on_epoch(epoch):
        if epoch.epoch == 1:
            held.open(Path("run", HISTORY))

    run = darkpy.train("tiny", out="run", on_epoch=on_epoch, quiet=True)
    assert run.record.finished and (run.path / REPORT).exists() and rows(run) == 1
    assert "is out of date; close it, and run `darkpy train --resume run`" in caplog.text
    held.close()
    assert rows(darkpy.resume(run, quiet=True)) == 4


@pytest.mark.parametrize("name", ["state.zip", "model.cfg", "best.weights", REPORT, RESULTS])
def test_the_end_waits_for_a_file(trained, held, name, monkeypatch, caplog):
    whole = darkpy.resume(shutil.copytree(trained, "whole"), overrides={"epochs": 5}, quiet=True)
    held.open(trained / name)
    clock = SimpleNamespace(sleep=lambda seconds: held.close())
    monkeypatch.setattr("darkpy.training.checkpoints.time", clock)
    run = darkpy.resume(trained, overrides={"epochs": 5}, quiet=True)
    assert f"waiting to write {trained / name}" in caplog.text
    assert outcome(run) == outcome(whole) and run.findings == whole.findings
    assert run.read_results()["iteration"] == run.record.iteration
    assert (trained / "model.cfg").read_bytes() == Path("whole/model.cfg").read_bytes()
    assert {path.name for path in trained.iterdir()} == {*FILES, ".lock"}


@pytest.mark.parametrize("name", ["net_last.weights", "net_last.weights.json"])
def test_a_backup_catches_up_without_further_copies(trained, held, name):
    write = partial(write_backup, Path("backup/net"), Run(trained), "last")
    write(b"first")
    held.open(Path("backup", name))
    with pytest.raises(HeldOpen):
        write(b"second")
    held.close()
    write(b"third")
    assert sorted(os.listdir("backup"))[1:] == ["net_last.weights", "net_last.weights.json"]


def test_another_command_names_the_cause(trained, held):
    darkpy.export(trained, "model.onnx")
    held.open("model.onnx")
    with pytest.raises(DarkpyError, match="model.onnx: .*\nhelp: if another program has it open"):
        darkpy.export(trained, "model.onnx", force=True)


def test_the_cache_mends_an_entry_that_is_still_mapped(project, shapes, held, monkeypatch, caplog):
    monkeypatch.setenv("DARKPY_CACHE_DIR", str(project / "cache"))
    net, read = load_config(Path("tiny")).net, decoding.decode

    def outage(picture, *rest):
        if str(picture).endswith(os.path.join("train", "down", "3.png")):
            return UnreadableImage(picture, "the drive is away")
        return read(picture, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(decoding, "decode", outage)
        during = dataset_of(str(shapes), net)
    for path in project.glob("cache/images/*.pixels"):
        held.open(path)
    after = dataset_of(str(shapes), net)
    assert len(after.train) + len(after.validation) == 120
    assert len(during.train) + len(during.validation) == 119
    assert after.train.pixels.complete and "without a cache" not in caplog.text


def test_features_in_use_do_not_block_their_file(project, monkeypatch):
    monkeypatch.setenv("DARKPY_CACHE_DIR", str(project / "cache"))
    found = []
    for count in (2, 3, 3):
        with cached_arrays("body and data") as known:
            found.append(list(known.values()))
            known.update({str(number): np.float32([number]) for number in range(count)})
    assert [np.ravel(x).tolist() for x in found] == [[], [0, 1], [0, 1, 2]]
