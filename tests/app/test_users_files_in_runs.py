"""Training and `partial` delete and replace only what darkpy wrote."""

import os
import shutil
from functools import partial
from pathlib import Path

import pytest

import darkpy
from darkpy import DarkpyError
from darkpy.training.checkpoints import write_backup


def test_partial_replaces_only_its_own_untouched_output(cli, trained):
    def partial(out, *more, layers=2, status=0):
        return cli("partial", "cfg/tiny.cfg", trained, out, layers, *more, status=status)

    cfg = Path("cfg/tiny.cfg").read_text()
    partial("cfg/tiny.cfg", "--force", status=1)
    assert Path("cfg/tiny.cfg").read_text() == cfg
    partial("body")
    partial("body")
    partial("body", layers=3, status=1)
    Path("body").write_text("mine")
    assert "--force" in partial("body", status=1).stderr and Path("body").read_text() == "mine"
    partial("body", "--force")
    assert Path("body").stat().st_size == 20 + 4 * (4 * 8 + 8 * 9)


def test_resuming_spares_the_users_files(trained):
    mine = {".film.mkv.partial": "film", "labels.txt": "a\n\nb \nc", "model.cfg": "# notes"}
    for name, text in mine.items():
        (trained / name).write_text(text)
    leftover = trained / f".{'0' * 32}.partial"
    leftover.touch()
    darkpy.resume(trained, overrides={"epochs": 5})
    mine["model-2.cfg"] = mine.pop("model.cfg")
    assert {name: (trained / name).read_text() for name in mine} == mine and not leftover.exists()


def test_a_diverged_run_replaces_no_earlier_evidence(project):
    wild = {"learning_rate": 1e38, "max_batches": 1, "policy": "constant"}
    Path("run").mkdir()
    Path("run/diverged-1.csv").write_text("mine")
    with pytest.raises(DarkpyError, match="not finite"):
        darkpy.train("tiny", out="run", overrides=wild)
    assert Path("run/diverged-1.csv").read_text() == "mine"
    assert Path("run/diverged-1-2.csv").exists() and Path("run/diverged-1-2.npz").exists()


def test_another_programs_lock_file_is_not_emptied(project):
    Path(".lock").write_text("mine")
    with pytest.raises(DarkpyError, match="not darkpy's"):
        darkpy.train("tiny", out=".")
    assert Path(".lock").read_text() == "mine"


def test_backup_keeps_a_file_that_was_put_there_during_the_run(trained):
    write = partial(write_backup, Path("backup/net"), darkpy.Run(trained), "last")
    write(b"first")
    write(b"second")
    path = Path("backup/net_last.weights")
    before = path.stat()
    shutil.copy("cfg/tiny.cfg", path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as on a drive with coarse times
    write(b"third")
    assert Path("backup/net_last-2.weights").read_bytes() == Path("cfg/tiny.cfg").read_bytes()
    assert path.read_bytes() == b"third" and not Path("backup/net_last-3.weights").exists()
