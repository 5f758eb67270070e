"""Training with real MPI ranks, all on this machine."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import detectors
import numpy as np
import psutil
import pytest
import segmenters
from data_helpers import dataset_of
from test_resume import outcome

import darkpy
from darkpy import DarkpyError, Run
from darkpy.config import load_config
from darkpy.config.schedule import Place, share_of
from darkpy.data.batches import Batches
from darkpy.engine.runtime.target import LANES, X86
from darkpy.engine.runtime.threads import default_threads

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent)
TRAIN = [sys.executable, "-m", "darkpy", "train"]
with_mpi = pytest.mark.skipif(not MPIEXEC, reason="needs the mpich wheel")


def start(*arguments):
    return subprocess.Popen(
        [MPIEXEC, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def end(process):
    """Its status and output. A hang is a failure, and must not outlive the test."""
    try:
        stdout, stderr = process.communicate(timeout=300)
    finally:
        process.kill()
    return process.returncode, stdout, stderr


def train(ranks, *arguments, status=0):
    code, stdout, stderr = end(start("-n", ranks, *TRAIN, *arguments))
    assert code == status and "Traceback" not in stderr, stderr
    return stdout + stderr


def rank_of(launcher, number):
    family = psutil.Process(launcher.pid).children(recursive=True)
    return next(child for child in family if child.environ().get("PMI_RANK") == str(number))


def settings(**keys):
    return [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]


@with_mpi
@pytest.mark.parametrize(
    "ranks, keys", [(2, {"batch": 9, "subdivisions": 3}), (3, {"adam": 1, "learning_rate": 0.003})]
)
def test_ranks_match_one_process(project, ranks, keys):
    cfg, keys = project / "cfg/tiny.cfg", keys | {"epochs": 2}
    text = cfg.read_text().replace("batch_normalize=1\n", "")
    cfg.write_text(text.replace("[dropout]\nprobability=0.1\n", ""))
    alone = darkpy.train("tiny", out="alone", overrides=keys, quiet=True)
    said = train(ranks, "tiny", *settings(**keys))

    assert said.count("epoch 2/2") == said.count("The run is in") == 1
    assert [path.name for path in (project / "weights").iterdir()] == ["tiny"]
    together = Run("weights/tiny")
    assert f"mpiexec -n {ranks} " in (together.path / "report.html").read_text(encoding="utf-8")
    assert together.record.threads == max(1, default_threads() // ranks)
    expected, got = alone.read_state()[0], together.read_state()[0]
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], rtol=1e-4, atol=1e-6, err_msg=name)
    for one, other in zip(alone.history, together.history, strict=True):
        assert (one.iteration, one.rate) == (other.iteration, other.rate)
        assert other.loss == pytest.approx(one.loss, rel=1e-5)
        assert other.validation_loss == pytest.approx(one.validation_loss, rel=1e-5)


@with_mpi
@pytest.mark.parametrize("task, data", [(detectors, "scenes"), (segmenters, "masked")])
def test_ranks_learn_from_windows_as_one_process_does(project, request, task, data):
    Path("net.cfg").write_text(task.CFG.replace("batch_normalize=1\n", ""))
    data, keys = request.getfixturevalue(data), {"tile": 48, "epochs": 1}
    halves = keys | {"subdivisions": 2}  # One thread then adds up as two ranks of one thread do.
    alone = darkpy.train("net.cfg", data, out="alone", overrides=halves, threads=1, quiet=True)
    train(2, "net.cfg", "--data", data, "--out", "together", "--threads", 1, *settings(**keys))
    assert Run("together").best_weights.read_bytes() == alone.best_weights.read_bytes()
    (one,), (other,) = alone.history, Run("together").history
    assert one.iteration == other.iteration
    assert other.loss == pytest.approx(one.loss, rel=1e-5)
    merit = darkpy.load("together").task.merit
    assert merit.of(other) == darkpy.test("together", split="validation", quiet=True).score(merit)


@with_mpi
def test_a_signal_or_a_dead_rank_ends_all_and_the_run_resumes_exactly(project):
    arguments = ["tiny", *settings(epochs=0, policy="constant")]  # for ever, so no signal is late
    for number, rank in [(signal.SIGINT, None), (signal.SIGKILL, 1), (signal.SIGTERM, 1)]:
        process = start("-n", 2, *TRAIN, *arguments)
        next(line for line in process.stderr if line.startswith("epoch"))
        ranks = [rank_of(process, 0), rank_of(process, 1)]
        (process if rank is None else ranks[rank]).send_signal(number)
        _, _, stderr = end(process)
        assert not psutil.wait_procs(ranks, timeout=60)[1] and "Traceback" not in stderr
        record = Run("weights/tiny").record
        assert number == signal.SIGKILL or f"saved at iteration {record.iteration};" in stderr
        arguments = ["--resume"]
    end_soon = settings(epochs=len(record.history) + 2)
    train(2, "--resume", *end_soon)
    train(2, "tiny", *settings(policy="constant"), *end_soon, "--out", "whole")
    assert outcome("weights/tiny") == outcome("whole")


@with_mpi
def test_an_uncaught_exception_on_one_rank_ends_all(project):
    broken = "import darkpy.cli, darkpy.network as n; n.Network.update = None; darkpy.cli.main()"
    second = [sys.executable, "-c", broken, "train", "tiny"]
    status, _, stderr = end(start("-n", 1, *TRAIN, "tiny", ":", "-n", 1, *second))
    assert status != 0 and "TypeError" in stderr


@with_mpi
def test_errors_are_told_once(project):
    assert train(2, "tiny", *settings(batch=1), status=1).count("cannot be shared") == 1
    said = train(2, "tiny", *settings(learning_rate=1e30), status=1)
    assert said.count("training diverged") == 1
    assert len(np.load(next(project.glob("weights/tiny/diverged-*.npz")))["images"]) == 8


@with_mpi
@pytest.mark.skipif(not X86 or LANES == 4, reason="needs a narrower vector to fall back on")
def test_ranks_with_other_vector_widths_are_refused(project):
    narrow = ["-env", "NUMBA_CPU_NAME", "x86-64", "-env", "NUMBA_CPU_FEATURES", "+sse2"]
    status, _, stderr = end(start("-n", 1, *TRAIN, "tiny", ":", "-n", 1, *narrow, *TRAIN, "tiny"))
    assert status == 1 and "with vectors of 4 floats" in stderr


def test_without_mpi4py_ranks_do_not_become_separate_runs(project):
    without = "import sys, darkpy.cli; sys.modules['mpi4py'] = None; darkpy.cli.main()"
    command, launched = [sys.executable, "-c", without, "train", "tiny"], {"PMI_SIZE": "2"}
    done = subprocess.run(command, env=os.environ | launched, capture_output=True, text=True)
    assert done.returncode == 1 and "`mpi` extra" in done.stderr
    assert not (project / "weights").exists()


def test_a_batch_is_shared_as_evenly_as_it_goes(project):
    net = load_config("tiny", {"batch": 64, "subdivisions": 4}).net
    shares = [share_of(net, Place(rank, 5)) for rank in range(5)]
    assert [index for share in shares for index in range(64)[share.part]] == list(range(64))
    assert {share.images for share in shares} == {12, 13}
    assert share_of(net, Place(1, 2)).mini_batch == share_of(net).mini_batch == 16
    with pytest.raises(DarkpyError, match="fewer ranks"):
        share_of(net, Place(0, 65))


@pytest.mark.parametrize("keys", [{"shift": 0}, {"shift": 2}, {"mixup": True}])
def test_a_part_of_a_batch_is_that_of_the_whole(project, shapes, keys):
    net = load_config("tiny", keys).net
    split = dataset_of(str(shapes), net).train
    images, rows, labels = Batches(split, net, 0).get(17)
    some, their_rows, their_labels = Batches(split, net, 0, part=slice(3, 8)).get(17)
    np.testing.assert_array_equal(some[their_rows], images[rows[3:8]])
    np.testing.assert_array_equal(their_labels, labels[3:8])


@with_mpi
@pytest.mark.skipif(sys.platform != "linux" or default_threads() < 2, reason="binds to cores")
@pytest.mark.parametrize("is_bound", [True, False])
def test_open_mpis_binding_is_pointed_out(project, monkeypatch, is_bound):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    core = min(os.sched_getaffinity(0))
    binding = f"user:{core},{core}" if is_bound else "none"
    _, _, stderr = end(start("-n", 2, "--bind-to", binding, *TRAIN, "no-such-cfg"))
    assert "no-such-cfg" in stderr and stderr.count("bound to 1 of its") == is_bound
