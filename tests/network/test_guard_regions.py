"""Kernels write through raw pointers; guards.py shows that they stay within their buffers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name == "nt", reason="protects pages with mprotect")

# A kernel that is given a buffer one float longer than it is.
STRAY = """
import guards, numpy as np
from darkpy.engine.kernels import moves
from darkpy.engine.runtime import replay, tape
regions = guards.Guards()
regions.start(upper={upper})
buffer = regions.zeros(40)
with replay.run_now():
    moves.clear(np.lib.stride_tricks.as_strided(buffer, (41,)))
regions.verify()
"""


def python(*arguments):
    command = [sys.executable, "-X", "faulthandler", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)


def test_random_nets_between_guards():
    done = python("guards.py", "12")
    assert done.returncode == 0, f"{done.stdout.splitlines()[-1:]}\n{done.stderr}"
    assert len(done.stdout.splitlines()) == 16


@pytest.mark.parametrize("upper, sign", [(False, "a stray write"), (True, "Fatal Python error")])
def test_the_guards_notice_one_float_too_many(upper, sign):
    assert sign in python("-c", STRAY.format(upper=upper)).stderr
