"""Fetching the next strip from memory while this one is being multiplied.

Left alone, a thread takes turns: it waits for memory with idle arithmetic units, then computes
with an idle memory bus. So each thread keeps a list of the address ranges that it will need next,
and the kernels that compute ask for a few of those cache lines with every tile.
"""

import numpy as np

from darkpy.engine.runtime.jit import vector_kernel
from darkpy.engine.runtime.memory import Floats, scratch
from darkpy.engine.runtime.simd import View, loop, prefetch, when

MOST_RANGES = 8
# A range is so many runs of addresses, at an even pitch. NEXT and END are within its current run.
NEXT, END, RUNS_LEFT, LENGTH, PITCH = FIELDS = range(5)
WAITING, STACK = 5, 6  # the list has the current range, the words on a stack of others, and those
LINE_BYTES = 64


def prefetch_queue() -> np.ndarray:
    """The current thread's. A stale one does no harm, since a prefetch cannot fault."""
    return scratch("queue", 2 * (STACK + len(FIELDS) * MOST_RANGES)).view(np.int64)


@vector_kernel
def _replace(queue: View, new: View) -> None:
    """queue[: len(new)] = new."""
    for i in loop(new.shape[0]):
        queue.store_integer(i, new.integer(i))


def queue_prefetch(strips: list[Floats]) -> None:
    """Have the kernels that follow fetch these strips, in this order. Each is whole rows of maps,
    or some channels of them."""
    stack: list[int] = []
    for strip in reversed(strips[:MOST_RANGES]):
        start, length, pitch = strip.ctypes.data, strip[0, 0, 0].nbytes, strip.strides[2]
        if strip.flags.c_contiguous:
            length = strip.nbytes
        stack += start, start + length, strip.nbytes // length - 1, length, pitch
    _replace(prefetch_queue(), np.array([0] * len(FIELDS) + [len(stack), *stack], np.int64))


def write_fetch(queue: View, lines: int) -> None:
    """Emit code that asks for the next few lines on the list."""
    address, end = queue.integer(NEXT), queue.integer(END)
    with when(address < end):
        for line in range(lines):
            prefetch(address + line * LINE_BYTES)
        queue.store_integer(NEXT, address + lines * LINE_BYTES)
    with when(~(queue.integer(NEXT) < end)):
        runs, waiting = queue.integer(RUNS_LEFT), queue.integer(WAITING)
        with when(runs > 0):
            end += queue.integer(PITCH)
            queue.store_integer(NEXT, end - queue.integer(LENGTH))
            queue.store_integer(END, end)
            queue.store_integer(RUNS_LEFT, runs - 1)
        with when(runs.equals(0) & (waiting > 0)):
            for field in FIELDS:
                queue.store_integer(field, queue.integer(waiting + (STACK - len(FIELDS) + field)))
            queue.store_integer(WAITING, waiting - len(FIELDS))
