"""Fetching the next strip from memory while this one is being multiplied.

Left alone, a thread takes turns: it waits for memory with idle arithmetic units, then computes
with an idle memory bus. So each thread keeps a list of the address ranges that it will need next,
and the kernels that compute ask for a few of those cache lines with every tile.
"""

import numpy as np

from darkpy.kernels.jit import vector_kernel
from darkpy.kernels.memory import Floats, scratch
from darkpy.kernels.simd import View, loop, prefetch, when

MOST_RANGES = 8
NEXT, END, WAITING, RANGES = 0, 1, 2, 3  # the list: the current range, then a stack of others
LINE_BYTES = 64


def wish_list() -> np.ndarray:
    """The current thread's. A stale one does no harm, since a prefetch cannot fault."""
    return scratch("wishes", 2 * (RANGES + 2 * MOST_RANGES)).view(np.int64)


@vector_kernel
def _replace(wishes: View, new: View) -> None:
    """wishes[: len(new)] = new."""
    for i in loop(new.shape[0]):
        wishes.store_integer(i, new.integer(i))


def wish_for(arrays: list[Floats]) -> None:
    """Have the kernels that follow fetch these contiguous arrays, in this order."""
    starts = [(array.ctypes.data, array.nbytes) for array in arrays[:MOST_RANGES]]
    stack = [address for start, size in starts[::-1] for address in (start, start + size)]
    _replace(wish_list(), np.array([0, 0, len(stack), *stack], np.int64))


def write_fetch(wishes: View, lines: int) -> None:
    """Emit code that asks for the next few lines on the list."""
    address, waiting = wishes.integer(NEXT), wishes.integer(WAITING)
    wanted = address < wishes.integer(END)
    with when(wanted):
        for line in range(lines):
            prefetch(address + line * LINE_BYTES)
        wishes.store_integer(NEXT, address + lines * LINE_BYTES)
    with when(~wanted & (waiting > 0)):
        wishes.store_integer(NEXT, wishes.integer(waiting + RANGES - 2))
        wishes.store_integer(END, wishes.integer(waiting + RANGES - 1))
        wishes.store_integer(WAITING, waiting - 2)
