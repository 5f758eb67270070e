"""An estimate of training on more cores than this machine has.

A step is recorded for that many workers, and each of its kernel calls is timed on one core. The
calls are then replayed on paper, with the threads' own rule for trading work. That counts what is
serial, uneven or done twice. It does not count a memory bus that the cores have to share.
"""

import heapq
import time
from unittest.mock import patch

import numpy as np

from benchmarks import cfgs
from benchmarks.race import Settings
from benchmarks.tables import Table
from darkpy.engine.runtime import memory
from darkpy.engine.runtime.jit import kernel, vector_code
from darkpy.engine.runtime.simd import I64, Int, call_intrinsic
from darkpy.engine.runtime.threads import (
    FLUSH_DENORMALS,
    call,
    change_float_mode,
    is_worth_trading,
    word_at,
)
from darkpy.network import Network

SLOW = 0.46  # the speed of an efficiency core
MACHINES = {"8": [1] * 8, "16": [1] * 16, "64": [1] * 64, "4 fast, 4 slow": [1] * 4 + [SLOW] * 4}
BARRIER, TRADE = 2e-6, 20e-6  # seconds: assumed for a parallel stage, and to refill a cache


@vector_code
def clock(_):
    return Int(call_intrinsic("llvm.readcyclecounter", I64))


@kernel
def time_calls(addresses, ticks):
    mode = change_float_mode(-1, FLUSH_DENORMALS)
    for i in range(len(addresses)):
        start = clock(0)
        call(word_at(addresses[i]), addresses[i] + 16)
        ticks[i] = clock(0) - start
    change_float_mode(0, mode)


class SharedScratch(dict):
    """Each real core would find its scratch in its own cache, so here all workers use the same."""

    def get(self, key):
        return super().get(key[1])

    def __setitem__(self, key, space):
        super().__setitem__(key[1], space)


def measure(config, workers: int) -> list[list[list[tuple[int, float]]]]:
    """For each stage and worker, the (bytes, seconds) of each call."""
    net = Network(config, threads=workers)
    with patch.object(memory, "_scratch", SharedScratch()):
        passes = net.trainer.prepare()
    passes.program.feeder.maps[:] = np.random.default_rng(0).random(
        passes.program.feeder.maps.shape
    )
    tape = passes.program.tape
    starts, lists = (tape.native.bounds - tape.code.ctypes.data) // 8, []
    for at, stop in zip(starts, starts[1:]):
        lists.append([])
        while at < stop:
            lists[-1].append(at)
            at += 2 + tape.code[at + 1]
    places = np.array([at for calls in lists for at in calls])
    ticks = np.zeros((4, len(places)), np.int64)
    for row in ticks:
        start = time.perf_counter()
        time_calls.run_now(tape.code.ctypes.data + 8 * places, row)
        tick = (time.perf_counter() - start) / row.sum()
    seconds = dict(zip(places, tick * ticks[1:].min(axis=0)))
    lists = [[(16 + 8 * int(tape.code[at + 1]), seconds[at]) for at in calls] for calls in lists]
    return [lists[first : first + workers] for first in range(0, len(lists), workers)]


def stage_seconds(lists: list[list[tuple[int, float]]], speeds: list[float]) -> float:
    if not any(lists[1:]):
        return sum(seconds for _, seconds in lists[0])
    left = [calls[::-1] for calls in lists]
    rest, done = [sum(size for size, _ in calls) for calls in lists], [0] * len(lists)
    events, end = [(0.0, thread) for thread, calls in enumerate(lists) if calls], 0.0
    free_at = {thread: now for now, thread in events}
    while events:
        now, me = heapq.heappop(events)
        for other in free_at if done[me] else ():
            fast, slow = (other, me) if rest[me] else (me, other)
            if speeds[fast] > speeds[slow] and is_worth_trading(
                done[fast], rest[fast], done[slow], rest[slow]
            ):
                left[me], left[other], rest[me], rest[other] = (
                    left[other],
                    left[me],
                    rest[other],
                    rest[me],
                )
                now = max(now, free_at[other]) + TRADE
                break
        if left[me]:
            size, seconds = left[me].pop()
            rest[me], done[me] = rest[me] - size, done[me] + size
            free_at[me] = now + seconds / speeds[me]
            heapq.heappush(events, (free_at[me], me))
        else:
            end = max(end, now)
            del free_at[me]
    return end + BARRIER


def step_seconds(config, speeds: list[float]) -> float:
    return sum(stage_seconds(stage, speeds) for stage in measure(config, len(speeds)))


def estimate(settings: Settings) -> None:
    table = Table("Estimated efficiency of train_step, by cores", "cfg", *MACHINES)
    for config in cfgs.chosen(settings, ["vgg-small", "residual", "resnet18"]):
        alone = step_seconds(config, [1])
        shares = [alone / sum(cores) / step_seconds(config, cores) for cores in MACHINES.values()]
        table.add(cfgs.title(config), ratio=shares)
    table.summarise()
