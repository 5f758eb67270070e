"""How threads run a tape's stages, in machine code. Each thread has a mailbox.

The leading thread posts each worker's list of calls, runs its own, and takes back any that nobody
has picked up. So a helper that is asleep or has no core delays nothing.

Cores are seldom equally fast. A list owns all that it works on, so any thread can go on with it
between two calls, and the result is the same. A slow thread therefore trades the rest of its list
for the shorter rest of a fast one, at the moment when both will then end together. And a thread
that has finished takes over the rest of a slower one.
"""

from typing import Any

from darkpy.engine.runtime.intrinsics import (
    call,
    change_float_mode,
    exchange_if,
    pause,
    read,
    word_at,
    write,
)
from darkpy.engine.runtime.jit import inline, kernel

MAILBOX = 16  # words, so that no two mailboxes share a cache line
# A mailbox has its state, the addresses of the calls left, the bytes of those run, and the threads.
STATE, NEXT, END, DONE, THREADS = range(5)
EMPTY, POSTED, RUNNING, TRADING, OFFERED = range(5)  # OFFERED is added to the offering mailbox
LOOKS = 32  # at other threads, in the length of a list
PEERS = 7  # that a thread looks at each time
SPINS_PER_YIELD, SPINS_BEFORE_SLEEP = 1 << 10, 1 << 16
FLUSH_DENORMALS = 0x8040  # x86's FTZ and DAZ flags: denormal floats can slow a step many times


@inline
def is_worth_trading(fast_done: int, fast_rest: int, slow_done: int, slow_rest: int) -> bool:
    """What a thread has done in this stage shows its speed."""
    is_faster = 5 * fast_done > 6 * slow_done and slow_rest > fast_rest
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
                mail[box + field], mail[other + field] = mail[other + field], mail[box + field]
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
            mail[box + DONE] += size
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
                mail[box + NEXT], mail[box + END] = (
                    starts[first + worker],
                    starts[first + worker + 1],
                )
                mail[box + DONE], mail[box + THREADS] = 0, threads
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
