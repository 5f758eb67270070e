"""The threads that replay tapes. They need no threading library, only Python's own threads.

Each helper watches a mailbox. The calling thread posts each worker's calls, runs its own, then
takes back any that nobody has picked up. So a helper that is asleep or has no core delays nothing.
A helper that finds no work for about a millisecond goes to sleep, and uses no CPU.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from darkpy.engine.runtime.jit import ENTRY, NativeFunction, inline, kernel, vector_code
from darkpy.engine.runtime.simd import I32, I64, Int, View, call_intrinsic, emit
from darkpy.engine.runtime.target import X86

MAX_THREADS = 1024
MAILBOX = 16  # words, so that no two mailboxes share a cache line
STATE, BEGIN, END = 0, 1, 2  # a mailbox: its state, and the addresses of the worker's calls
EMPTY, POSTED, TAKEN = 0, 1, 2
SPINS_PER_YIELD, SPINS_BEFORE_SLEEP = 1 << 10, 1 << 16
FLUSH_DENORMALS = 0x8040  # x86's FTZ and DAZ flags: denormal floats can slow a step many times

if sys.platform == "win32":
    _OS_YIELD = ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value
else:
    _OS_YIELD = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value


@vector_code
def _read(words: View, index: Int) -> Int:
    return Int(emit().load_atomic(words.skip(index).pointer, "acquire", 8))


@vector_code
def _write(words: View, index: Int, value: Int) -> None:
    emit().store_atomic(value.ir, words.skip(index).pointer, "release", 8)


@vector_code
def _exchange_if(words: View, index: Int, old: Int, new: Int) -> Int:
    outcome = emit().cmpxchg(words.skip(index).pointer, old.ir, new.ir, "acquire", "acquire")
    return Int(emit().zext(emit().extract_value(outcome, 1), I64))


@vector_code
def _word_at(address: Int) -> Int:
    return Int(emit().load(emit().inttoptr(address.ir, I64.as_pointer())))


@vector_code
def _call(function: Int, arguments: Int) -> None:
    words = emit().inttoptr(arguments.ir, I64.as_pointer())
    emit().call(emit().inttoptr(function.ir, ENTRY.as_pointer()), [words])


@vector_code
def _pause(_: Int) -> None:
    if X86:
        call_intrinsic("llvm.x86.sse2.pause", ir.VoidType())


@vector_code
def _change_float_mode(keep: Int, add: Int) -> Int | None:
    """Set the x86 control register to (old & keep) | add, and return the old value."""
    if not X86:
        return None
    with emit().goto_entry_block():
        slot = emit().alloca(I32)
    call_intrinsic("llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
    old = emit().zext(emit().load(slot), I64)
    emit().store(emit().trunc(emit().or_(emit().and_(old, keep.ir), add.ir), I32), slot)
    call_intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)
    return Int(old)


@inline
def _run_worker(begin: int, end: int) -> None:
    while begin < end:
        _call(_word_at(begin), begin + 16)
        begin += 16 + 8 * _word_at(begin + 8)


@inline
def _run_if_posted(mail: Any, box: int) -> bool:
    if _read(mail, box + STATE) != POSTED or not _exchange_if(mail, box + STATE, POSTED, TAKEN):
        return False
    _run_worker(mail[box + BEGIN], mail[box + END])
    _write(mail, box + STATE, EMPTY)
    return True


@inline
def _wait(spins: int, os_yield: int) -> int:
    _pause(0)
    if spins % SPINS_PER_YIELD == SPINS_PER_YIELD - 1:
        _call(os_yield, 0)  # there may be more threads than cores
    return spins + 1


@kernel
def lead(mail: Any, bounds: Any, threads: int, os_yield: int, start: int, stop: int) -> None:
    """Run stages `start` to `stop`. List i of the tape lies from bounds[i] to bounds[i + 1]."""
    mode = _change_float_mode(-1, FLUSH_DENORMALS)
    for first in range(start * threads, stop * threads, threads):
        for worker in range(1, threads):
            if bounds[first + worker] < bounds[first + worker + 1]:
                mail[worker * MAILBOX + BEGIN] = bounds[first + worker]
                mail[worker * MAILBOX + END] = bounds[first + worker + 1]
                _write(mail, worker * MAILBOX + STATE, POSTED)
        _run_worker(bounds[first], bounds[first + 1])
        for worker in range(1, threads):
            _run_if_posted(mail, worker * MAILBOX)
        for worker in range(1, threads):
            spins = 0
            while _read(mail, worker * MAILBOX + STATE) != EMPTY:
                spins = _wait(spins, os_yield)
    _change_float_mode(0, mode)


@kernel
def assist(mail: Any, worker: int, os_yield: int) -> None:
    """Run what is posted to one mailbox, until nothing has come for a while."""
    mode = _change_float_mode(-1, FLUSH_DENORMALS)
    spins = 0
    while spins < SPINS_BEFORE_SLEEP:
        spins = 0 if _run_if_posted(mail, worker * MAILBOX) else _wait(spins, os_yield)
    _change_float_mode(0, mode)


class _Crew:
    """One process's helpers. They serve one tape at a time."""

    def __init__(self) -> None:
        self.mail = np.zeros(MAX_THREADS * MAILBOX, np.int64)
        self.lock = threading.Lock()
        self.wanted = 0  # the threads of the tape that is running
        self.alarms: list[threading.Event] = []  # one per helper; helper i serves worker i + 1

    def wake(self, threads: int) -> None:
        self.wanted = threads
        while len(self.alarms) < threads - 1:
            alarm, worker = threading.Event(), len(self.alarms) + 1
            call = assist.bind(self.mail, worker, _OS_YIELD)
            threading.Thread(target=self._serve, args=(worker, alarm, *call), daemon=True).start()
            self.alarms.append(alarm)
        for alarm in self.alarms[: threads - 1]:
            if not alarm.is_set():
                alarm.set()

    def _serve(self, worker: int, alarm: threading.Event, address: int, words: list[int]) -> None:
        arguments = (ctypes.c_int64 * len(words))(*words)
        while True:
            NativeFunction(address)(arguments)
            alarm.clear()
            if self.wanted <= worker:
                alarm.wait()


@cache
def _crew(process: int) -> _Crew:
    """A forked child inherits no threads, so each process gets a crew of its own."""
    return _Crew()


class NativeCalls:
    """The kernel calls of a sealed tape, ready to run."""

    def __init__(self, bounds: np.ndarray, threads: int) -> None:
        self.bounds, self.threads = bounds, threads
        self.crew: _Crew | None = None

    def run(self, start: int, stop: int) -> None:
        crew = _crew(os.getpid())
        with crew.lock:
            if crew is not self.crew:
                address, words = lead.bind(crew.mail, self.bounds, self.threads, _OS_YIELD, 0, 0)
                self.lead, self.words = (
                    NativeFunction(address),
                    (ctypes.c_int64 * len(words))(*words),
                )
                self.crew = crew
            self.words[-2], self.words[-1] = start, stop
            try:
                crew.wake(self.threads)
                self.lead(self.words)
            finally:
                crew.wanted = 0


asked_threads: ContextVar[int | None] = ContextVar("asked_threads", default=None)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Have the eager operations in this block use so many threads, and not all cores."""
    token = asked_threads.set(count)
    try:
        yield
    finally:
        asked_threads.reset(token)


@cache
def default_threads() -> int:
    """The cores that this process may really use, by its affinity and its container's quota."""
    from loky import cpu_count

    return min(cpu_count(), MAX_THREADS)
