"""The threads that run a tape's stages. They are Python's own, and live in machine code.

Each thread has a mailbox. The leading thread posts each worker's list of calls, runs its own, and
takes back any that nobody has picked up. So a helper that is asleep or has no core delays nothing.
A helper that finds no work for about a millisecond goes to sleep, and uses no CPU.

Cores are seldom equally fast. A list owns all that it works on, so any thread can go on with it
between two calls, and the result is the same. A slow thread therefore trades the rest of its list
for the shorter rest of a fast one, at the moment when both will then end together. And a thread
that has finished takes over the rest of a slower one.

A change of a mailbox's state hands over its list, and all that the calls have written so far. Arm
may reorder memory accesses, so every write to a mailbox releases, and every read of another
thread's acquires. A thread reads plainly only what nobody else may write at that time.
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
from darkpy.engine.runtime.memory import zeros
from darkpy.engine.runtime.simd import I32, I64, Int, View, call_intrinsic, emit
from darkpy.engine.runtime.target import ARM, X86

MAX_THREADS = 1024
MAILBOX = 16  # words, so that no two mailboxes share a cache line
# A mailbox has its state, the addresses of the calls left, the bytes of those run, and the threads.
STATE, NEXT, END, DONE, THREADS = range(5)
EMPTY, POSTED, RUNNING, TRADING, OFFERED = range(5)  # OFFERED is added to the offering mailbox
LOOKS = 32  # at other threads, in the length of a list
# Bytes of calls, or about four calls. A thread that is less far behind may only have started later,
# and would wait out a whole call of the other for nothing.
LEAST_GAP = 1536
PEERS = 7  # that a thread looks at each time
SPINS_PER_YIELD, SPINS_BEFORE_SLEEP = 1 << 10, 1 << 16
FLUSH_DENORMALS = 0x8040  # x86's FTZ and DAZ flags: denormal floats can slow a step many times

if sys.platform == "win32":
    _OS_YIELD = ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value
else:
    _OS_YIELD = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value


# Single instructions that numba has no words for


@vector_code
def read(words: View, index: Int) -> Int:
    return Int(emit().load_atomic(words.skip(index).pointer, "acquire", 8))


@vector_code
def write(words: View, index: Int, value: Int) -> None:
    emit().store_atomic(value.ir, words.skip(index).pointer, "release", 8)


@vector_code
def exchange_if(words: View, index: Int, old: Int, new: Int) -> Int:
    outcome = emit().cmpxchg(words.skip(index).pointer, old.ir, new.ir, "acq_rel", "acquire")
    return Int(emit().zext(emit().extract_value(outcome, 1), I64))


@vector_code
def word_at(address: Int) -> Int:
    return Int(emit().load(emit().inttoptr(address.ir, I64.as_pointer())))


@vector_code
def call(function: Int, arguments: Int) -> None:
    words = emit().inttoptr(arguments.ir, I64.as_pointer())
    emit().call(emit().inttoptr(function.ir, ENTRY.as_pointer()), [words])


@vector_code
def pause(_: Int) -> None:
    if X86:
        call_intrinsic("llvm.x86.sse2.pause", ir.VoidType())
    elif ARM:  # its `yield` does nothing on most cores, while this barrier rests for some cycles
        call_intrinsic("llvm.aarch64.isb", ir.VoidType(), I32(15))


@vector_code
def change_float_mode(keep: Int, add: Int) -> Int | None:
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


# The mailboxes, in machine code


@inline
def is_worth_trading(fast_done: int, fast_rest: int, slow_done: int, slow_rest: int) -> bool:
    """What a thread has done in this stage shows its speed."""
    is_faster = 5 * fast_done > 6 * slow_done and slow_rest > fast_rest + LEAST_GAP
    return is_faster and fast_rest * fast_done <= slow_rest * slow_done


@inline
def _wait(spins: int, os_yield: int) -> int:
    pause(0)
    if spins % SPINS_PER_YIELD == SPINS_PER_YIELD - 1:
        call(os_yield, 0)  # there may be more threads than cores
    return spins + 1


@inline
def _offer_trade(mail: Any, box: int, os_yield: int) -> None:
    """Look for a thread to trade with, and wait for it. The slow one waits, unless this is idle."""
    done, rest, threads = mail[box + DONE], mail[box + END] - mail[box + NEXT], mail[box + THREADS]
    partner, widest = -1, 0
    for step in range(1, min(threads, PEERS + 1)):
        peer = (box + step * MAILBOX) % (threads * MAILBOX)
        its_done, its_rest = (
            read(mail, peer + DONE),
            read(mail, peer + END) - read(mail, peer + NEXT),
        )
        if rest:
            pays = is_worth_trading(its_done, its_rest, done, rest)
        else:
            pays = is_worth_trading(done, rest, its_done, its_rest)
        if pays and abs(rest - its_rest) > widest and read(mail, peer + STATE) == RUNNING:
            partner, widest = peer, abs(rest - its_rest)
    if partner >= 0 and exchange_if(mail, box + STATE, RUNNING, TRADING):
        if not exchange_if(mail, partner + STATE, RUNNING, OFFERED + box):
            write(mail, box + STATE, RUNNING)
        spins = 0
        while read(mail, box + STATE) == TRADING:
            spins = _wait(spins, os_yield)


@inline
def _answer_offer(mail: Any, box: int) -> None:
    other = read(mail, box + STATE) - OFFERED
    if other >= 0:
        is_behind = mail[box + END] - mail[box + NEXT] > mail[other + END] - mail[other + NEXT]
        if is_behind == (mail[box + DONE] < mail[other + DONE]):  # the trade still pays
            for field in (NEXT, END):
                mine = mail[box + field]
                write(mail, box + field, mail[other + field])
                write(mail, other + field, mine)
        write(mail, box + STATE, RUNNING)
        write(mail, other + STATE, RUNNING)


@inline
def _run_if_posted(mail: Any, box: int, os_yield: int) -> bool:
    if read(mail, box + STATE) != POSTED or not exchange_if(mail, box + STATE, POSTED, RUNNING):
        return False
    length = mail[box + END] - mail[box + NEXT]
    look_at = length // 5  # by then, a thread of a quarter the speed has to trade
    while True:
        at = mail[box + NEXT]
        if at < mail[box + END]:
            size = 16 + 8 * word_at(at + 8)
            write(mail, box + NEXT, at + size)
            call(word_at(at), at + 16)
            write(mail, box + DONE, mail[box + DONE] + size)
            if mail[box + DONE] >= look_at or at + size == mail[box + END]:
                look_at = mail[box + DONE] + length // LOOKS
                _offer_trade(mail, box, os_yield)
        elif exchange_if(mail, box + STATE, RUNNING, EMPTY):
            return True
        _answer_offer(mail, box)


@kernel
def lead(mail: Any, starts: Any, threads: int, os_yield: int, start: int, stop: int) -> None:
    """Run stages `start` to `stop`. List i of the tape lies from starts[i] to starts[i + 1]."""
    mode = change_float_mode(-1, FLUSH_DENORMALS)
    for first in range(start * threads, stop * threads, threads):
        at = starts[first]
        if starts[first + 1] == starts[first + threads]:  # only this thread has work
            while at < starts[first + 1]:
                call(word_at(at), at + 16)
                at += 16 + 8 * word_at(at + 8)
            continue
        for worker in range(threads - 1, -1, -1):
            box = worker * MAILBOX
            if starts[first + worker] < starts[first + worker + 1]:
                write(mail, box + NEXT, starts[first + worker])
                write(mail, box + END, starts[first + worker + 1])
                write(mail, box + DONE, 0)
                write(mail, box + THREADS, threads)
                write(mail, box + STATE, POSTED)
        for box in range(0, threads * MAILBOX, MAILBOX):
            _run_if_posted(mail, box, os_yield)
        for box in range(0, threads * MAILBOX, MAILBOX):
            spins = 0
            while read(mail, box + STATE) != EMPTY:
                spins = _wait(spins, os_yield)
    change_float_mode(0, mode)


@kernel
def assist(mail: Any, worker: int, os_yield: int) -> None:
    """Run what is posted to one mailbox, until nothing has come for about a millisecond."""
    mode = change_float_mode(-1, FLUSH_DENORMALS)
    spins = 0
    while spins < SPINS_BEFORE_SLEEP:
        spins = 0 if _run_if_posted(mail, worker * MAILBOX, os_yield) else _wait(spins, os_yield)
    change_float_mode(0, mode)


# The threads, in Python


class _Crew:
    """One process's helpers. They serve one tape at a time."""

    def __init__(self) -> None:
        self.mail = zeros(MAX_THREADS * MAILBOX, dtype=np.int64)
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
                self.words = (ctypes.c_int64 * len(words))(*words)
                self.lead, self.crew = NativeFunction(address), crew
            self.words[-2], self.words[-1] = start, stop
            try:
                if self.threads > 1:
                    crew.wake(self.threads)
                self.lead(self.words)
            finally:
                crew.wanted = 0


_asked_threads: ContextVar[int | None] = ContextVar("_asked_threads", default=None)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Have the eager operations in this block use so many threads, and not all cores."""
    token = _asked_threads.set(count)
    try:
        yield
    finally:
        _asked_threads.reset(token)


def eager_threads() -> int:
    return _asked_threads.get() or default_threads()


@cache
def default_threads() -> int:
    """One for each core that this process may use, by its affinity and its container's quota.

    Hyperthreads share their core's arithmetic units, which one thread keeps busy, so they do not
    count. Efficiency cores do count: threads trade work, so a slow core still helps.
    """
    import psutil
    from loky import cpu_count

    return min(cpu_count(), psutil.cpu_count(logical=False) or MAX_THREADS, MAX_THREADS)
