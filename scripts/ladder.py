"""Time each rung of docs/why-it-is-fast.md on this machine: python scripts/ladder.py

Every rung computes the same thing, max_pool(leaky(convolution(x))), and is checked against the
eager operations in float64 before it is timed. The slow ones get less of the input, so all are
given in GFLOP/s.
"""

import argparse
import time
from unittest.mock import patch

import numpy as np

from darkpy import ops
from darkpy.engine.kernels.convolution import correlate
from darkpy.engine.kernels.convolution.filters import Filters
from darkpy.engine.kernels.convolution.method import Direct
from darkpy.engine.kernels.convolution.winograd import Winograd
from darkpy.engine.kernels.gemm import record_gemm
from darkpy.engine.kernels.maps import Maps, Sink
from darkpy.engine.kernels.pooling import max_pool, pooled_part, pooling_strips
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime import replay, tape, target
from darkpy.engine.runtime.jit import kernel
from darkpy.engine.runtime.memory import zeros
from darkpy.engine.runtime.threads import default_threads

IMAGES, SIDE, CHANNELS, FILTERS = 32, 64, 32, 32
WINDOW = Window(size=3, stride_y=1, stride_x=1, padding=2)
POOL = Window(size=2, stride_y=2, stride_x=2, padding=0)
DEPTH = 3 * 3 * CHANNELS  # the products in one output


@kernel
def seven_loops(x, w, z):
    """x (images, H, W, channels) and w (3, 3, channels, filters) give z (images, H, W, filters)."""
    images, height, width, channels = x.shape
    for n in range(images):
        for y in range(height):
            for across in range(width):
                for f in range(z.shape[3]):
                    total = np.float32(0)
                    for ky in range(max(1 - y, 0), min(height + 1 - y, 3)):
                        for kx in range(max(1 - across, 0), min(width + 1 - across, 3)):
                            for c in range(channels):
                                total += x[n, y + ky - 1, across + kx - 1, c] * w[ky, kx, c, f]
                    z[n, y, across, f] = total


@kernel
def three_loops(a, b, c):
    """c = a @ b. The inner loop walks along rows, so the compiler can use vectors."""
    for m in range(c.shape[0]):
        for n in range(c.shape[1]):
            c[m, n] = 0
        for k in range(a.shape[1]):
            element = a[m, k]
            for n in range(c.shape[1]):
                c[m, n] += element * b[k, n]


im2col = ops.windows._im2col.args[0]  # the kernel behind ops.im2col, to be recorded

# Each rung records its kernel calls, and returns the array that running them will fill.


def activate_and_pool(z):
    """Two more passes over all of z."""
    y, out = Maps(z, None, "leaky").values(), pooled_like(z)
    for whole, pooled in pooling_strips(z.shape, POOL):
        max_pool(y[whole], None, out[pooled], 0, window=POOL)
    return out


def pooled_like(z):
    return zeros(len(z), *POOL.output(*z.shape[1:3]), FILTERS)


def loops(x, w, z):
    seven_loops(x, w, z)
    return activate_and_pool(z)


def with_im2col(multiply):
    def rung(x, w, z):
        bordered = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        rows = bordered.reshape(len(x), 1, bordered.shape[1], -1)
        for mine in tape.parallel_slices(len(x)):  # each thread has its images, and its columns
            cols = zeros(1, *x.shape[1:3], 1, 3, 3 * CHANNELS)
            for n in range(mine.start, mine.stop):
                im2col(rows[n : n + 1], 1, CHANNELS, cols)
                multiply(cols.reshape(-1, DEPTH), w.reshape(DEPTH, -1), z[n].reshape(-1, FILTERS))
        return activate_and_pool(z)

    return rung


def convolve(method, x, w, z, each_strip=lambda part, values: None):
    """darkpy's own convolution, by this method and not the one that it would choose."""
    filters = Filters(w, None, FILTERS, 1)
    with patch.object(correlate, "choose_methods", return_value=[method]):
        correlate.convolution(
            Maps(x), filters, WINDOW, z, Sink(each_strip, row_step=POOL.size)
        ).record()


def direct(x, w, z):
    convolve(Direct(3, 3), x, w, z)
    return activate_and_pool(z)


def winograd(x, w, z):
    convolve(Winograd(3, 3, tile=4), x, w, z)
    return activate_and_pool(z)


def fused(x, w, z):
    """z is never stored: each strip is pooled in cache, and only the winners are activated."""
    winners = pooled_like(z)

    def pool(part, values):
        max_pool(values, None, winners[pooled_part(part, POOL)], 0, window=POOL)

    convolve(Winograd(3, 3, tile=4), x, w, None, pool)
    return Maps(winners, None, "leaky").values()


def measure(rung, images, side, threads, seconds):
    """GFLOP/s in the best round, counting the multiplications that seven loops would make."""
    rng = np.random.default_rng(0)
    x, w = zeros(images, side, side, CHANNELS), zeros(3, 3, CHANNELS, FILTERS)
    x[:], w[:] = rng.standard_normal(x.shape, np.float32), rng.standard_normal(w.shape)
    z = zeros(images, side, side, FILTERS)
    with replay.record(threads) as recorded:
        out = rung(x, w, z) if rung else activate_and_pool(z)

    def run():
        start = time.perf_counter()
        if not rung:
            seven_loops.function(x, w, z)  # the same source, not compiled
        recorded.run()
        return time.perf_counter() - start

    times = [run()]
    check(x[-1:], w, out[-1:])
    while sum(times) < seconds:
        times.append(run())
    return 2 * z.size * DEPTH / min(times) / 1e9


def check(x, w, out):
    z = (ops.im2col(x.astype(float), WINDOW) @ w.reshape(DEPTH, -1)).reshape(*x.shape[:3], -1)
    truth = ops.max_pool(ops.activate(z, "leaky"), POOL)
    np.testing.assert_allclose(out, truth, atol=1e-4 * np.abs(truth).max())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each rung; default: 1")
    parser.add_argument("--threads", type=int, default=default_threads(), help="default: all cores")
    options = parser.parse_args()
    cores = options.threads
    rungs = [  # name, function, images, their side, threads
        ("seven loops in Python", None, 1, 6, 1),
        ("seven loops, compiled", loops, 1, SIDE, 1),
        ("im2col and three loops", with_im2col(three_loops), 4, SIDE, 1),
        ("the register tile", with_im2col(record_gemm), IMAGES, SIDE, 1),
        (f"threads ({cores})", with_im2col(record_gemm), IMAGES, SIDE, cores),
        ("no column matrix", direct, IMAGES, SIDE, cores),
        ("Winograd", winograd, IMAGES, SIDE, cores),
        ("fusion", fused, IMAGES, SIDE, cores),
    ]
    print(f"{target.CPU}, with vectors of {target.LANES} floats\n")
    print(f"{'rung':26}{'GFLOP/s':>10}{'step up':>10}")
    below = None
    for number, (name, *arguments) in enumerate(rungs, start=1):
        rate = measure(*arguments, options.seconds)
        step = f"{rate / below:,.2f}x" if below else ""
        print(f"{number} {name:24}{rate:10,.3f}{step:>10}".rstrip(), flush=True)
        below = rate


if __name__ == "__main__":
    main()
