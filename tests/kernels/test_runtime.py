"""The compile cache, the threads, and the other vector widths."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from llvmlite import ir
from numba.core.datamodel import models

from darkpy.config import parse_config
from darkpy.engine.kernels.maps import parallel_strips
from darkpy.engine.kernels.moves import copy
from darkpy.engine.runtime import replay, tape
from darkpy.engine.runtime.jit import kernel, vector_code
from darkpy.engine.runtime.memory import borrow
from darkpy.engine.runtime.simd import I64, Int, emit
from darkpy.engine.runtime.target import X86
from darkpy.engine.runtime.threads import default_threads

TESTS = Path(__file__).parents[1]
PROGRAM = """
import sys
import numpy as np
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.replay import run_now
import amount

@vector_kernel
def add(x, *, times):
    x[0] = x[0] + amount.AMOUNT * times

x = np.zeros(16, np.float32)
with run_now():
    add(x, times=int(sys.argv[1]))
print(int(x[0]))
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "amount.py").write_text("AMOUNT = 1")

    def start(times, cache="cache"):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache)}
        command = [sys.executable, "-B", tmp_path / "program.py", str(times)]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)

    return start


def answer(process):
    return int(process.communicate()[0])


def test_the_cache_never_serves_a_wrong_or_stale_kernel(start, tmp_path):
    assert [answer(p) for p in [start(2), start(3)]] == [2, 3]  # two variants, compiled at once
    files = {file: file.stat().st_mtime_ns for file in (tmp_path / "cache").rglob("*.o")}
    assert [answer(p) for p in [start(3), start(2)]] == [3, 2]
    assert files == {file: file.stat().st_mtime_ns for file in (tmp_path / "cache").rglob("*.o")}

    for file in (tmp_path / "cache").rglob("add_*.o"):
        file.write_bytes(file.read_bytes()[:100])
    assert answer(start(2)) == 2
    (tmp_path / "amount.py").write_text("AMOUNT = 10")  # not the kernel's own file
    assert answer(start(2)) == 20


@pytest.mark.parametrize(
    "imports, call",
    [("from inner.first import helper", "helper"), ("from inner import first", "first.helper")],
)
def test_an_edit_of_a_helper_in_another_folder_is_noticed(imports, call, start, tmp_path):
    """The kernel calls a helper in one folder, and that calls one in a further folder."""
    head = "from darkpy.engine.runtime.jit import inline, kernel\n"
    for folder in ("inner", "innermost"):
        (tmp_path / folder).mkdir()
    (tmp_path / "inner/first.py").write_text(
        f"{head}from innermost.last import last\n@inline\ndef helper(): return last()"
    )
    (tmp_path / "program.py").write_text(
        f"{head}import numpy\n{imports}\n@kernel\ndef fill(x): x[0] = {call}()\n"
        "fill.run_now(x := numpy.zeros(1, int))\nprint(x[0])"
    )
    for number in (1, 20):
        (tmp_path / "innermost/last.py").write_text(f"{head}@inline\ndef last(): return {number}")
        assert answer(start(0)) == number


def test_the_cache_tells_closures_apart():
    def times(factor):
        @kernel
        def multiply(x):
            x[0] *= factor

        multiply.run_now(x := np.ones(1))
        return x[0]

    assert [times(2), times(3), times(2.5)] == [2, 3, 2.5]


def test_source_that_changes_under_a_process_does_not_poison_the_cache(start, tmp_path):
    pull = f"open({str(tmp_path / 'amount.py')!r}, 'w').write('AMOUNT = 10')\n"
    (tmp_path / "program.py").write_text(PROGRAM.replace("x = np.zeros", pull + "x = np.zeros"))
    assert [answer(start(2)), answer(start(2))] == [2, 20]


def test_compiling_deletes_unused_kernels_and_leftovers_and_nothing_else(start, tmp_path):
    assert answer(start(2)) == 2
    (old,) = (tmp_path / "cache").rglob("add_*.o")
    users, leftover = old.with_name("my_program.o"), old.with_name(f".{'0' * 32}.partial")
    for file in (users, leftover):
        file.write_bytes(b"code")
    for file in old.parent.iterdir():
        os.utime(file, (0, 0))
    assert answer(start(3)) == 3
    assert (old.exists(), leftover.exists(), users.exists()) == (False, False, True)


def test_kernels_run_without_a_writable_cache(start):
    assert answer(start(2, cache="amount.py/below-a-file")) == 2


@pytest.mark.parametrize(
    "variables, preamble, lanes",
    [
        # LLVM cuts 16-lane vectors to fit any CPU, so AVX-512's tiles can be checked anywhere.
        ({}, "target.LANES, target.REGISTERS = 16, 32", 16),
        ({"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}, "", 8),
        ({"NUMBA_CPU_NAME": "generic"}, "", 4),
    ],
    ids=["avx512", "avx2", "generic"],
)
def test_other_vector_widths(variables, preamble, lanes):
    from darkpy.engine.runtime import target

    if lanes == target.LANES or (lanes == 8 and not (X86 and target.LANES == 16)):
        pytest.skip("the other tests run at this width, or this CPU cannot")
    files = [str(TESTS / "network" / "test_against_oracle.py")]
    files += [str(TESTS / "kernels" / "test_sixteen_bits.py")] * (lanes == 8)
    files += ["-k", "mixed or nested or inverted or three_products"]
    program = (
        f"import sys, pytest; from darkpy.engine.runtime import target; {preamble or 'pass'}; "
        f"assert target.LANES == {lanes}; sys.exit(pytest.main(['-q', '-x', *{files}]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_numba_with_another_array_layout_gets_its_arguments_right(monkeypatch, tmp_path):
    def swapping_shape_and_strides(self, manager, kind, members):
        if isinstance(self, models.ArrayModel):
            members = [*members[:-2], members[-1], members[-2]]
        real_init(self, manager, kind, members)

    real_init = models.StructModel.__init__
    monkeypatch.setattr(models.StructModel, "__init__", swapping_shape_and_strides)
    monkeypatch.setattr("darkpy.engine.runtime.cache.CACHE", tmp_path)

    @kernel
    def measure(x, found):
        found[0], found[1] = x.shape[0], x.strides[0]

    x, found = np.zeros((3, *[1] * 10)), np.zeros(2, np.int64)
    measure.run_now(x, found)  # numba has not yet met, and laid out, the type of x
    assert found.tolist() == [3, 8]


def test_helpers_go_to_sleep_when_idle():
    from darkpy.engine.runtime.threads import _crew

    x = np.ones(64, np.float32)
    with replay.run_now(3):
        for mine in tape.parallel_slices(64):
            copy(x[mine], x[mine], add=True)
    assert (x == 2).all()
    deadline, alarms = time.monotonic() + 30, _crew(os.getpid()).alarms
    while any(alarm.is_set() for alarm in alarms) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not any(alarm.is_set() for alarm in alarms)


def test_denormals_are_flushed_only_inside_kernels():
    tiny = np.full(16, 1e-40, np.float32)
    with replay.run_now():
        copy(tiny, doubled := tiny.copy(), add=True)
    assert (tiny + tiny > 0).all()
    assert (doubled == 0).all() == X86


def test_a_borrowed_buffer_is_reused_only_when_let_go():
    with replay.record(1):
        first = borrow(100)
        address, view = first.ctypes.data, first[3:]
        del first
        assert borrow(100).ctypes.data != address
        del view
        assert borrow(100).ctypes.data == address


@pytest.mark.parametrize("threads", [3, 8, 64])
@pytest.mark.parametrize("images", [1, 7, 64])
def test_strips_cover_the_maps_once_and_evenly(threads, images):
    visits, work = np.zeros((images, 56, 56, 128), np.int8), np.zeros(threads)
    with replay.record(threads):
        for part in parallel_strips(visits.shape):
            visits[part] += 1
            work[tape.worker()] += visits[part].size
    assert (visits == 1).all()
    assert work.max() <= 1.2 * work.mean()


@pytest.mark.parametrize("threads", [3, 8, 64])
@pytest.mark.parametrize("batch, side, filters", [(2, 56, 128), (16, 14, 256), (64, 32, 32)])
def test_a_convolution_divides_evenly(threads, batch, side, filters, monkeypatch):
    from darkpy.engine.kernels.convolution import correlate
    from darkpy.network import Network

    work, run_strip = np.zeros(threads), correlate.Correlation._run_strip

    def counted(self, team, member, images, rows):
        work[tape.worker()] += np.prod(
            [s.stop - s.start for s in (images, rows, team.channels.outputs)]
        )
        run_strip(self, team, member, images, rows)

    monkeypatch.setattr(correlate.Correlation, "_run_strip", counted)
    text = (
        f"[net]\nwidth={side}\nheight={side}\nchannels=32\n[conv]\nfilters={filters}\nsize=3\npad=1"
    )
    Network(parse_config(text), threads=threads).inference.compile(batch)
    assert work.max() <= 1.35 * work.mean()


@vector_code
def result_of(function):
    return Int(emit().call(emit().inttoptr(function.ir, ir.FunctionType(I64, []).as_pointer()), []))


@pytest.mark.skipif(os.name == "nt" or default_threads() < 2, reason="needs two POSIX threads")
def test_threads_trade_work_and_the_result_stays_the_same():
    """Worker 1's calls are slow, so the other thread comes to run the rest of its list."""
    thread_id = ctypes.CDLL(None).pthread_self

    @kernel
    def count(state, runners, i, rounds, function):
        for _ in range(rounds):
            state[0] = (state[0] * 3 + i) % 1_000_003
        runners[i] = result_of(function)

    address, outcomes, traded = ctypes.cast(thread_id, ctypes.c_void_p).value, set(), False
    states, runners = np.zeros((2, 16), np.int64), np.zeros((2, 60), np.int64)
    with replay.record(2) as recording:
        for worker in tape.each_worker():
            for i in range(60):
                count(states[worker], runners[worker], i, 5000 * (1 + 5 * worker), address)
    deadline = time.monotonic() + 30
    for_at_least = iter(range(5))
    while next(for_at_least, None) is not None or (not traded and time.monotonic() < deadline):
        states[:] = 0
        recording.run()
        outcomes.add(states.tobytes())
        traded |= len(set(runners[1])) > 1
    assert traded and len(outcomes) == 1


@pytest.mark.parametrize("usable, physical, threads", [(16, 8, 8), (2, 8, 2), (4, None, 4)])
def test_hyperthreads_get_no_thread_of_their_own(usable, physical, threads, monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: usable)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: physical)
    assert default_threads.__wrapped__() == threads


def test_a_thread_that_only_started_later_does_not_trade():
    from darkpy.engine.runtime.threads import is_worth_trading

    call = 400  # bytes
    assert not is_worth_trading(3 * call, 0, call, 2 * call)
    assert is_worth_trading(60 * call, 30 * call, 30 * call, 60 * call)
