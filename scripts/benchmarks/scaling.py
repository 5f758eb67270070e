"""The suites on growing: to more ranks, more images and more iterations."""

import json
import shutil
import struct
import sys
from pathlib import Path

import numpy as np

from benchmarks.commands import TWO_ITERATIONS, empty_folder, python
from benchmarks.race import Settings, in_turns
from benchmarks.tables import Table

LONG_RUN = Path(__file__).with_name("long_run.py")
BATCH = 60
TINY = f"""
[net] width=28 height=28 channels=1 batch={BATCH} shift=1
[connected] output=16 activation=leaky
[connected] output=10 activation=linear
[softmax]"""


def ranks(settings: Settings) -> None:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"

    def images_per_second(count: int, length: list[str]) -> float:
        command = ["-m", "darkpy", "train", "mnist", *length, "--threads", 1, "--json"]
        _, output = python(settings, *command, launcher=[mpiexec, "-n", str(count)])
        return json.loads(output)["images_per_second"]

    counts = [1 << power for power in range(max(settings.threads, 2).bit_length())]
    for count in counts:
        images_per_second(count, TWO_ITERATIONS)  # fills the compile cache
    epoch = ["--set", "epochs=1"]
    rates = in_turns(settings, {n: lambda n=n: images_per_second(n, epoch) for n in counts})
    table = Table("An epoch of `mnist` on MPI ranks of one thread", "ranks", "images/s", "ratio")
    for count, rate in rates.items():
        table.add(str(count), rate, ratio=rate / rates[1])


def growth(settings: Settings) -> None:
    cfg = settings.scratch / "tiny.cfg"
    cfg.write_text("\n".join(TINY.split()))
    small, large = (write_idx(settings, count) for count in (60_000, 600_000))

    def run(data: Path, iterations: int) -> dict:
        return json.loads(python(settings, LONG_RUN, cfg, data, iterations)[1])

    def figures(data: Path, count: int) -> dict[str, float]:
        result = run(data, count // BATCH)
        return {
            "µs an image, whole run": 1e6 * result["seconds"] / count,
            "µs an image, training steps": 1e6 / result["rate"],
            "heap while training, MB": result["heap"][-1][1] / 1e6,
            "heap at its peak, MB": result["peak"] / 1e6,
        }

    run(small, 2)  # fills the compile cache
    few, many = figures(small, 60_000), figures(large, 600_000)
    table = Table("An epoch of a tiny net on IDX files", "images", "60,000", "600,000", "ratio")
    for name in few:
        table.add(name, few[name], many[name], ratio=many[name] / few[name])

    heap = run(small, 100_000)["heap"]
    table = Table("The same net over a long run", "iteration", "heap, MB", "ratio")
    shown = [heap[round(share * (len(heap) - 1))] for share in (0.05, 0.25, 0.5, 0.75, 1)]
    for iteration, size in shown:
        table.add(iteration, f"{size / 1e6:.1f}", ratio=size / shown[0][1])


def write_idx(settings: Settings, count: int) -> Path:
    """Noise in the shape of MNIST."""
    folder, rng = Path(empty_folder(settings)), np.random.default_rng(0)
    with (folder / "train-images-idx3-ubyte").open("wb") as file:
        file.write(struct.pack(">4I", 0x803, count, 28, 28))
        file.writelines(rng.bytes(1000 * 28 * 28) for _ in range(count // 1000))
    labels = rng.integers(10, size=count, dtype=np.uint8).tobytes()
    (folder / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels)
    return folder
