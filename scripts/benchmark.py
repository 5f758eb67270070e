#!/usr/bin/env python3
"""Time darkpy beside its peers, and print Markdown tables.

Needs `pip install -e '.[all,peers]'`, `pip install --no-deps openvino`, and an idle machine.
"""

import random
import sys
import tempfile
from pathlib import Path

import click
from benchmarks import commands, cores, detectors, scaling, steps
from benchmarks.race import Settings
from benchmarks.tables import describe_machine

from darkpy.engine.runtime.threads import default_threads
from darkpy.errors import DarkpyError

SUITES = {
    "gemm": steps.gemm,
    "train": steps.train,
    "random": steps.train_random,
    "whole": commands.whole_training,
    "forward": steps.forward,
    "pretrained": steps.forward_pretrained,
    "convnext": steps.convnext,
    "detect": detectors.detect,
    "cores": cores.estimate,
    "threads": steps.thread_scaling,
    "memory": steps.memory,
    "startup": commands.startup,
    "stock": steps.train_stock,
    "augment": steps.augmentation,
    "predict": commands.predict,
    "folder": commands.folders,
    "ranks": scaling.ranks,
    "growth": scaling.growth,
}


@click.command()
@click.argument("cfgs", nargs=-1)
@click.option("--suite", "-s", "suites", multiple=True, type=click.Choice([*SUITES, "all"]))
@click.option("--quick", is_flag=True, help="Skip torch.compile and bfloat16; take fewer turns.")
@click.option("--avx2", is_flag=True, help="Hold darkpy, PyTorch and OpenBLAS to AVX2.")
@click.option("--threads", type=click.IntRange(1), help="Default: all cores.")
@click.option("--seed", type=int, help="For the random cfgs. Default: a new one.")
@click.option("--count", default=12, show_default=True, help="How many random cfgs to draw.")
@click.option("--keep", type=Path, help="A folder in which to leave the cfgs that were timed.")
def main(cfgs, suites, quick, avx2, threads, seed, count, keep):
    """Time darkpy beside PyTorch, ONNX Runtime, OpenVINO and OpenBLAS, by default in training.

    CFGS are paths, or names of workloads, of bundled cfgs or of Darknet's stock cfgs. They take
    the place of the cfgs that a suite would use.
    """
    with tempfile.TemporaryDirectory() as scratch:
        settings = Settings(
            cfgs=cfgs,
            quick=quick,
            avx2=avx2,
            threads=threads or default_threads(),
            seed=random.randrange(1_000_000) if seed is None else seed,
            count=count,
            scratch=Path(scratch),
            cfg_folder=keep or Path(scratch),
        )
        print(f"`scripts/benchmark.py {' '.join(sys.argv[1:])}`\n\n{describe_machine(settings)}")
        try:
            for name in SUITES if "all" in suites else suites or ["train"]:
                SUITES[name](settings)
        except DarkpyError as error:
            raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
