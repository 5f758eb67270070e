"""Timing contenders fairly: each in a process of its own, and in turns.

Turns spread the machine's slow moments over everyone. Separate processes, and a pause between
turns, keep one library's spinning threads from taking a core from the next.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[1]
PAUSE = 0.15  # seconds
NO_PAGE_FAULTS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


@dataclass(frozen=True)
class Settings:
    cfgs: tuple[str, ...]
    quick: bool
    avx2: bool
    threads: int
    seed: int
    count: int
    scratch: Path
    cfg_folder: Path

    @property
    def turns(self) -> int:
        return 3 if self.quick else 7

    def environment(self, **extra: str) -> dict[str, str]:
        variables = dict(os.environ)
        for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they can halve numpy's speed
            variables.pop(name, None)
        variables["DARKPY_CACHE_DIR"] = str(self.scratch / "cache")
        variables["ORT_DISABLE_TELEMETRY"] = "1"
        return variables | (AVX2 if self.avx2 else {}) | extra


class Contender:
    """A process that runs one function of jobs.py."""

    def __init__(self, settings: Settings, job: str, environment=None, **arguments) -> None:
        self.job = job
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.jobs", job],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=SCRIPTS,
            env=settings.environment(**environment or {}),
        )
        self.ask({"threads": settings.threads} | arguments)

    def ask(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"the {self.job} job failed")
        return json.loads(answer)

    def run(self, seconds: float) -> dict:
        """Repeat the step for about that long. Returns `seconds` a step, and `peak_bytes`."""
        time.sleep(PAUSE)
        return self.ask(seconds)

    def __enter__(self) -> "Contender":
        return self

    def __exit__(self, *_) -> None:
        self.process.communicate()


def race(settings: Settings, entries: dict[str, dict], turn: float = 0.5) -> dict[str, float]:
    """Each entry's median seconds a step. An entry holds the arguments of a Contender."""
    with ExitStack() as stack:
        contenders = {
            name: stack.enter_context(Contender(settings, **entry))
            for name, entry in entries.items()
        }
        return in_turns(
            settings,
            {name: lambda c=c: c.run(turn)["seconds"] for name, c in contenders.items()},
        )


def in_turns(settings: Settings, measurements: dict) -> dict[str, float]:
    """The median of each measurement, which is a function that returns a number."""
    turns = [
        {name: measure() for name, measure in measurements.items()} for _ in range(settings.turns)
    ]
    return {name: statistics.median(turn[name] for turn in turns) for name in measurements}
