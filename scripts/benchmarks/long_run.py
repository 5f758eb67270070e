"""Train once, and print the time and the heap memory that it took:  long_run.py CFG DATA ITERATIONS

The heap is what the system cannot drop, which leaves out mapped files. Linux only.
"""

import json
import sys
import threading
import time
from pathlib import Path

import darkpy


def heap_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


def main(cfg: str, data: str, iterations: str) -> None:
    peak, by_epoch = 0, []

    def watch() -> None:
        nonlocal peak
        while True:
            peak = max(peak, heap_bytes())
            time.sleep(0.02)

    def on_epoch(epoch) -> None:
        by_epoch.append((epoch.iteration, heap_bytes()))

    train, keys = darkpy.train, {"max_batches": iterations}  # imports, before the clock starts
    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    run = train(cfg, data, overrides=keys, on_epoch=on_epoch, quiet=True)
    seconds, rate = time.perf_counter() - start, run.images_per_second
    print(json.dumps({"seconds": seconds, "rate": rate, "peak": peak, "heap": by_epoch}))


if __name__ == "__main__":
    main(*sys.argv[1:])
