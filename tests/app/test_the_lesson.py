"""What how-it-works.md has the learner do to the code: stop it, change a layer, and add one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from editing import copy_darkpy, patched
from test_docs import blocks

import darkpy

PAGE = "docs/how-it-works.md"
PAPER = blocks(PAGE, "python")[0]
(PRELU,) = [block for block in blocks(PAGE, "python") if "def make_prelu" in block]
BREAKPOINT, DOUBLE_FORWARD, DOUBLE_BACKWARD = blocks(PAGE, "diff")


def edit(diff):
    name, _, lines = diff.removeprefix("--- ").partition("\n")
    Path(name).write_text(patched(Path(name), lines), encoding="utf-8")


def python(program, typed="", **variables):
    Path("lesson.py").write_text(program, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "lesson.py"],
        input=typed,
        capture_output=True,
        text=True,
        env=os.environ | variables,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def clone(project):
    copy_darkpy()
    Path("paper.cfg").write_text(blocks(PAGE, "ini")[0])


def test_a_breakpoint_shows_the_numbers_from_the_paper_in_every_step(clone):
    edit(BREAKPOINT)
    (session,) = blocks(PAGE, "pdb")
    typed = "".join(re.findall(r"\(Pdb\) (.*\n)", session))
    shown = python(f"{PAPER}net.forward_train(x, [0])", 2 * typed)
    for answer in re.findall("^array.*", session, re.MULTILINE):
        assert shown.count(answer) == 2


def test_without_the_jit_a_debugger_gets_into_the_kernels(clone, shapes):
    program = f"""
import sys
called = set()
sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_name))
{PAPER}
sys.setprofile(None)
print(round(loss, 3), {{"_im2col", "_multiply"}} <= called)
darkpy.train("tiny", overrides={{"max_batches": 1, "validation": 0}}, plain=True, quiet=True)
"""
    assert python(program, NUMBA_DISABLE_JIT="1") == "0.693 True\n"


def test_an_edited_layer_changes_both_modes_and_gradcheck_follows(clone, cli):
    edit(DOUBLE_FORWARD)
    show = "print(round(loss, 3))\n"
    assert python(PAPER + show + PAPER.replace(", plain=True", "") + show) == "0.313\n0.313\n"
    assert "wrong in these layers: 2\n" in cli("gradcheck", "paper.cfg", status=1).stderr
    edit(DOUBLE_BACKWARD)
    assert "Every gradient is right" in cli("gradcheck", "paper.cfg").stdout


@pytest.fixture
def with_prelu(project):
    Path("prelu.py").write_text(PRELU)
    cfg = Path("cfg/tiny.cfg")
    cfg.write_text(cfg.read_text().replace("[maxpool]", "[prelu]\nslope=0.1\n\n[maxpool]"))
    return cfg


def test_a_layer_in_numpy_is_checked_trained_and_saved(with_prelu, cli):
    own = ("--layers", "prelu.py")
    assert cli.json("summary", "tiny", *own)["layers"][1]["parameters"] == 8
    assert re.search(r"1 +prelu .* ok", cli("gradcheck", "tiny", *own).stdout)
    assert "darkpy test weights/tiny --layers prelu.py" in cli("train", "tiny", *own).stdout
    assert cli.json("test", *own)["accuracy"] > 0.8
    first_layer = 4 * 8 + 8 * 3 * 3
    slopes = np.fromfile("weights/tiny/best.weights", "<f4", offset=20)[first_layer:][:8]
    assert slopes == pytest.approx(0.1, abs=0.3) and (slopes != np.float32(0.1)).all()

    missing = cli("test", status=1).stderr
    assert "no layer [prelu]" in missing and "--layers FILE.py" in missing
    assert "weights/tiny" in cli("runs").stdout
    for name in ("net.onnx", "net.weights"):
        assert "cannot write this layer" in cli("export", "--out", name, *own, status=1).stderr
    with_prelu.write_text(with_prelu.read_text().replace("slope=", "slop="))
    assert "did you mean `slope`?" in cli("summary", "tiny", *own, status=1).stderr


@pytest.mark.parametrize("plain", [False, True])
def test_a_run_with_such_a_layer_resumes_bit_for_bit(with_prelu, plain):
    def stop(epoch):
        raise InterruptedError

    darkpy.load_layers("prelu.py")
    darkpy.train("tiny", out="whole", plain=plain, quiet=True)
    with pytest.raises(InterruptedError):
        darkpy.train("tiny", out="cut", plain=plain, quiet=True, on_epoch=stop)
    darkpy.resume("cut", quiet=True)
    assert Path("cut/last.weights").read_bytes() == Path("whole/last.weights").read_bytes()
