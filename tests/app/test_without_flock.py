"""Run folders on a file system that refuses locks, as Lustre and NFS may."""

import errno
import os
import socket
import subprocess
import sys

import pytest

import darkpy
from darkpy.model import writer
from darkpy.model.run import FILES
from darkpy.model.writer import Taken, locked

pytestmark = pytest.mark.skipif(os.name == "nt", reason="fakes POSIX's flock")

JOB = """
import fcntl, os, socket, sys
from pathlib import Path

def refuse(*_):
    raise OSError(38, "Function not implemented")

fcntl.flock, socket.gethostname = refuse, lambda: sys.argv[2]
from darkpy.model import writer

writer.LEASE_SECONDS = 1.5
with writer.locked(Path(sys.argv[1])):
    print("training", flush=True)
    sys.stdin.read()
"""


def refuse_locks(monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr(writer, "LEASE_SECONDS", 1.5)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_run_trains_and_leaves_no_lease(project, monkeypatch, code):
    refuse_locks(monkeypatch, code)
    run = darkpy.train("tiny", overrides={"epochs": 1}, quiet=True)
    assert {path.name for path in run.path.iterdir()} == {*FILES, ".lock"}


@pytest.mark.parametrize("host", [socket.gethostname(), "node7"], ids=["this host", "another"])
def test_a_live_job_keeps_its_folder_and_a_killed_one_does_not(trained, monkeypatch, host):
    refuse_locks(monkeypatch, errno.ENOSYS)
    command = [sys.executable, "-c", JOB, trained, host]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"training\n"
        with pytest.raises(Taken, match="holds .darkpy-lease"), locked(trained):
            pass
        job.kill()
    assert (trained / ".darkpy-lease").exists()
    assert len(darkpy.resume(trained, overrides={"epochs": 5}, quiet=True).history) == 5
