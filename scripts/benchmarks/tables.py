"""Markdown tables, printed a row at a time because a row can take a minute."""

import platform
import statistics
from importlib.metadata import PackageNotFoundError, version

from llvmlite import binding

import darkpy
from benchmarks.race import Settings


class Table:
    """The last columns hold ratios, which `summarise` sums up."""

    def __init__(self, heading: str, *columns: str) -> None:
        self.ratios: list[list[float]] = []
        print(f"\n### {heading}\n\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")

    def add(self, *cells: str | float, ratio: float | list[float]) -> None:
        self.ratios.append(ratio if isinstance(ratio, list) else [ratio])
        texts = [cell if isinstance(cell, str) else figure(cell) for cell in cells]
        texts += [f"{value:#.3g}" for value in self.ratios[-1]]
        print(f"| {' | '.join(texts)} |", flush=True)

    def summarise(self) -> None:
        for column in zip(*self.ratios) if len(self.ratios) > 1 else ():
            mean, low, high = statistics.geometric_mean(column), min(column), max(column)
            print(f"\nGeometric mean **{mean:.2f}**, from {low:.2f} to {high:.2f}.", flush=True)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def has_bfloat16() -> bool:
    features = binding.get_host_cpu_features()
    return any(features.get(name) for name in ("avx512bf16", "amx-bf16", "bf16"))


def describe_machine(settings: Settings) -> str:
    versions = [f"darkpy {darkpy.__version__}", f"Python {platform.python_version()}"]
    for package in ("numba", "numpy", "torch", "onnxruntime", "openvino", "pillow"):
        try:
            versions.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            continue
    processor = f"{binding.get_host_cpu_name()} ({platform.machine()})"
    limit = ", held to AVX2" if settings.avx2 else ""
    return (
        f"Processor {processor}{limit}, {settings.threads} threads, {platform.system()}. "
        f"{', '.join(versions)}. Medians of {settings.turns} turns."
    )
