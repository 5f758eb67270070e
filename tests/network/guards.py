"""Run nets against the oracle with every buffer between guards:  guards.py [FIRST] STOP

    | no access | NaN | the buffer | NaN | no access |

A stray read of NaN spoils a result, a stray write changes the NaN, and whatever goes further stops
the process. Each net runs twice: with its buffers against the lower page, and against the upper.
"""

import ctypes
import faulthandler
import math
import mmap
import random
import sys
from functools import partial

import numpy as np
from test_against_oracle import ENDINGS, MIXED, SQUEEZE, check, draw_cfg
from test_detectors import check_detector

from darkpy.engine.lowering import products
from darkpy.engine.runtime import memory, tape
from darkpy.network import inputs, parameters

PAGE, LINE_BYTES = mmap.PAGESIZE, 4 * memory.LINE
FILLING = 0xFF  # as float32 and as float64, these bytes are NaN
libc = ctypes.CDLL(None)


class Guards:
    def start(self, upper):
        self.upper, self.regions, self.spaces = upper, [], {}

    def allocate(self, shape, dtype=np.float32, slack=0, writable_slack=False):
        """Full of NaN. Reads may run `slack` bytes over the end."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        room = (size + slack) // PAGE * PAGE + 2 * PAGE
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
        for edge in (0, PAGE + room):
            assert libc.mprotect(ctypes.c_void_p(pages.ctypes.data + edge), PAGE, 0) == 0
        inside, start = pages[PAGE:-PAGE], room - size - slack if self.upper else 0
        inside[:] = FILLING
        after = inside[start + size + slack * writable_slack :]
        self.regions += [(shape, inside[:start]), (shape, after)]
        return inside[start : start + size].view(dtype).reshape(shape)

    def zeros(self, *shape, dtype=np.float32, slack=0):
        buffer = self.allocate(shape, dtype, slack)
        buffer[...] = 0
        return buffer

    def borrow(self, *shape):
        return self.allocate(shape)

    def scratch(self, name, *shape):
        key = tape.worker(), name, math.prod(shape)
        if key not in self.spaces:  # clear_border stores whole vectors
            self.spaces[key] = self.allocate(key[2:], slack=LINE_BYTES, writable_slack=True)
        return self.spaces[key].reshape(shape)

    def separate_parameters(self, params):
        return self.zeros(0), [memory.padded_zeros(*param.array_shape) for param in params]

    def callers_images(self, input, x):
        guarded = self.allocate(x.shape)
        guarded[:] = x
        return inputs.Images(guarded, True, input.normalisations["f"])

    def install(self):
        """Modules import the allocator's functions by name, so each gets the new ones."""
        for name in ("zeros", "borrow", "scratch"):
            old = getattr(memory, name)
            for title, module in list(sys.modules.items()):
                if title.startswith("darkpy.") and getattr(module, name, None) == old:
                    setattr(module, name, getattr(self, name))
        # An image's few channels are not padded, and are read in whole vectors.
        products.zeros = partial(self.zeros, slack=LINE_BYTES)
        inputs.Input.planar = lambda input, x: self.callers_images(input, x)
        parameters._flat_views = self.separate_parameters

    def verify(self):
        for shape, region in self.regions:
            assert (region == FILLING).all(), f"a stray write beside a buffer of {shape}"


def odd_cfg(rng):
    """Geometry that people seldom ask for: uneven strides, wide padding, maps of a pixel or two."""
    size = rng.choice([1, 2, 3, 4, 7])
    padding = rng.randint(0, size)
    height, width = (rng.randint(max(1, size - 2 * padding), 11) for _ in range(2))
    groups, pool = rng.choice([1, 1, 3]), rng.choice(["maxpool", "local_avgpool"])
    first = rng.choice(["", "[conv] filters=33"]) if groups == 1 else "[conv] filters=3"
    return f"""
        [net] batch={rng.randint(1, 3)} height={height} width={width} channels={rng.choice([1, 5])}
        {first}
        [conv] filters={rng.choice([3, 18, 51])} size={size} padding={padding} groups={groups}
            stride_x={rng.randint(1, 3)} stride_y={rng.randint(1, 3)} activation=tanh
        [{pool}] size={rng.choice([2, 3])} stride={rng.randint(1, 3)}
        [connected] output={rng.choice([2, 17])} activation=linear
        [softmax]"""


def cases(seeds):
    yield MIXED, 2, False
    yield MIXED, 3, True
    yield from ((SQUEEZE + ending, 2, False) for ending in ENDINGS[::2])
    for seed in seeds:
        rng = random.Random(f"guards {seed}")
        yield (odd_cfg if seed % 2 else draw_cfg)(rng), rng.randint(1, 4), rng.random() < 0.2


def main(seeds):
    faulthandler.enable()
    guards = Guards()
    guards.install()
    for text, threads, plain in cases(seeds):
        print(" ".join(text.split()), f"threads={threads} plain={plain}", flush=True)
        for upper in (False, True):
            guards.start(upper)
            check(text, threads, plain)
            guards.verify()
    for upper in (False, True):
        guards.start(upper)
        check_detector("own", plain=False)
        guards.verify()


if __name__ == "__main__":
    main(range(*map(int, sys.argv[1:])))
