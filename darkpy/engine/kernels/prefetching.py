"""Fetching the next strip from memory while this one is being multiplied.

Left alone, a thread takes turns: it waits for memory with idle arithmetic units, then computes
with an idle memory bus. So each worker keeps a queue of the address ranges that it will need next,
and the kernels that multiply ask for them a line at a time, evenly spread over their work.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from darkpy.engine.runtime import tape
from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import Floats, scratch
from darkpy.engine.runtime.simd import Int, View, at_most, loop, when, where

MOST_RANGES = 8
# The queue has the current range, the bytes to fetch for UNIT multiply-adds of vectors, the words
# on a stack of further ranges, and that stack.
NEXT, END, PACE, WAITING, STACK = range(5)
UNIT, LINE_BYTES = 256, 64


def prefetch_queue() -> np.ndarray:
    """The current worker's. A stale one does no harm, since a prefetch cannot fault."""
    return scratch("queue", 2 * (STACK + 2 * MOST_RANGES)).view(np.int64)


@vector_kernel
def _replace(queue: View, new: View) -> None:
    for i in loop(new.shape[0]):
        queue.store_integer(i, new.integer(i))


@contextmanager
def prefetching(strips: list[Floats]) -> Iterator[None]:
    """Have the kernels in the block fetch these strips, in this order, if they are contiguous."""
    strips = [strip for strip in strips if strip.flags.c_contiguous][:MOST_RANGES]
    if not strips:
        yield
        return
    stack = [x.ctypes.data + offset for x in reversed(strips) for offset in (0, x.nbytes)]
    queue, before = np.array([0, 0, 0, len(stack), *stack], np.int64), tape.current().multiply_adds
    _replace(prefetch_queue(), queue)
    yield
    work = max(tape.current().multiply_adds - before, 1)
    queue[PACE] = -(-UNIT * sum(strip.nbytes for strip in strips) * 5 // (4 * work))


def write_reservation(
    queue: View, steps: Int, multiply_adds: int, lines: int, idle: Int
) -> tuple[Int, Int]:
    """Emit code that takes a stretch off the queue, for a loop of so many steps to fetch.

    Returns its first address, and its bytes a step, which are at most so many lines. If the queue
    is empty, the loop is left to fetch the address `idle` over and over.
    """
    waiting = queue.integer(WAITING)
    with when(~(queue.integer(NEXT) < queue.integer(END)) & (waiting > 0)):
        for field in (NEXT, END):
            queue.store_integer(field, queue.integer(waiting + (STACK - 2 + field)))
        queue.store_integer(WAITING, waiting - 2)
    address = queue.integer(NEXT)
    is_left = address < queue.integer(END)
    pace = at_most((queue.integer(PACE) * multiply_adds + (UNIT - 1)) // UNIT, lines * LINE_BYTES)
    pace = where(is_left, pace, 0)
    queue.store_integer(NEXT, address + steps * pace)
    return where(is_left, address, idle), pace
