"""A closed or cut-off output neither ends a training run nor prints a traceback."""

import json
import os
import subprocess
import sys

import pytest

from darkpy.model.run import Run

pytestmark = pytest.mark.skipif(os.name == "nt", reason="these are a POSIX shell's redirections")
TRAIN = ["-m", "darkpy", "train", "tiny", "--threads", "1", "--json"]
API = [
    "-c",
    "import darkpy, os\n"
    "darkpy.train('tiny', threads=1, on_epoch=lambda _: os.write(2, b'from a library'))",
]


def python(arguments, redirection="", cut=()):
    """`cut` names the streams whose reader has already left."""
    reader, writer = os.pipe()
    os.close(reader)
    streams = {name: writer if name in cut else subprocess.PIPE for name in ("stdout", "stderr")}
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, *arguments]
    with os.fdopen(writer):
        return subprocess.run(command, text=True, **streams)


@pytest.mark.parametrize(
    "arguments, redirection, cut",
    [
        (TRAIN, "2>&-", ()),
        (TRAIN, "<&- >&-", ()),
        (TRAIN, "", ("stdout", "stderr")),
        (API, ">&- 2>&-", ()),
        (API, "", ("stdout", "stderr")),
    ],
    ids=["no stderr", "no stdout", "cut", "Python, closed", "Python, cut"],
)
def test_training_finishes(project, arguments, redirection, cut):
    done = python(arguments, redirection, cut)
    assert done.returncode == 0 and "Traceback" not in (done.stderr or "")
    run = Run(project / "weights/tiny")
    assert run.record.finished and (run.path / "report.html").exists()
    assert not any(b"from a library" in path.read_bytes() for path in run.path.iterdir())
    if redirection == "2>&-":
        assert json.loads(done.stdout)["iterations"] == run.record.iteration


@pytest.mark.parametrize("redirection, cut", [(">&-", ()), ("", ("stdout",))])
def test_other_commands_end_quietly(trained, shapes, redirection, cut):
    for words in (["--help"], ["runs"], ["predict", shapes, "--csv", "--threads", "1"]):
        done = python(["-m", "darkpy", *words], redirection, cut)
        assert done.returncode == 0
        assert all(line.startswith(("note:", "warning:")) for line in done.stderr.splitlines())


@pytest.mark.parametrize("redirection, cut", [("2>&-", ()), ("", ("stdout", "stderr"))])
@pytest.mark.parametrize("words, status", [(["new"], 2), (["new", "a", "--from", "none"], 1)])
def test_a_fault_keeps_its_status(project, words, status, redirection, cut):
    done = python(["-m", "darkpy", *words], redirection, cut)
    assert done.returncode == status and not done.stdout


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_results_lost_to_a_full_disk_are_a_fault():
    done = python(["-m", "darkpy", "--version"], ">/dev/full")
    assert done.returncode == 1 and done.stderr.startswith("error: cannot write the output")
