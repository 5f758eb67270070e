"""LLVM modules become machine code, which is kept on disk and loaded into this process.

A file's name is a digest of all that went into it: the kernel's source and the engine's, its
argument types and constants, the values that it closes over, the CPU, and the compilers' versions.
So a stale kernel has no name to be found under, and processes that compile at once write one file.
"""

import contextlib
import hashlib
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from llvmlite import binding

from darkpy.engine.runtime import target
from darkpy.engine.sources import ENGINE, Sources
from darkpy.errors import DarkpyError, log
from darkpy.files import remove_leftovers, write_atomically
from darkpy.forks import fork_safe_lock

_SETTINGS: Any = numba.config
CACHE = Path(_SETTINGS.CACHE_DIR or platformdirs.user_cache_dir("darkpy")) / "kernels"
DAY, UNUSED_DAYS = 24 * 3600, 14
_lock = fork_safe_lock()


def load(
    name: str, sources: Sources, variant: str, build: Callable[[str], binding.ModuleRef]
) -> int:
    """The address of a kernel. On a cache miss, `build(symbol)` supplies its optimised module."""
    cacheable = sources.are_unchanged() and ENGINE.are_unchanged()
    parts = _toolchain(), ENGINE.digest, sources.digest, variant, str(cacheable)
    symbol = f"{name}_{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}"
    path = CACHE / f"{symbol}.o"
    with _lock:
        if not _engine().get_function_address(symbol):
            if not (code := cacheable and _read(path)):
                _before_compiling()
                code = _machine().emit_object(build(symbol))
                if cacheable:
                    _write(path, code)
            _engine().add_object_file(binding.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _note_use(path)
        return _engine().get_function_address(symbol)


def optimise(module: binding.ModuleRef) -> binding.ModuleRef:
    """Clean a module up. Its loops are vectorised and unrolled already, so they are left alone."""
    module.triple, module.data_layout = target.TRIPLE, str(_machine().target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(_machine(), options)
    passes.getModulePassManager().run(module, passes)
    return module


def _read(path: Path) -> bytes | None:
    """The code in a cache file, if the file is there and whole."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        checksum, code = content[:32], content[32:]
        if checksum == hashlib.sha256(code).digest():
            return code
    return None


def _write(path: Path, code: bytes) -> None:
    with contextlib.suppress(OSError, DarkpyError):  # without a cache, every run compiles
        CACHE.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as file:
            file.write(hashlib.sha256(code).digest() + code)


def _note_use(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.stat().st_mtime < time.time() - DAY:
            path.touch()


@cache
def _before_compiling() -> None:
    """The cache grows only by compiling, so that is when kernels that nobody uses are deleted."""
    log.info("compiling kernels for this CPU; later runs reuse them")
    remove_leftovers(CACHE)
    for path in CACHE.glob("*_*.o"):
        with contextlib.suppress(OSError):
            # Only a file that darkpy wrote begins with its own checksum.
            if path.stat().st_mtime < time.time() - UNUSED_DAYS * DAY and _read(path):
                path.unlink()


def _toolchain() -> tuple[object, ...]:
    machine = (target.TRIPLE, target.CPU, target.FEATURES, target.LANES, target.REGISTERS)
    return *machine, numba.__version__, llvmlite.__version__, _SETTINGS.OPT, _SETTINGS.BOUNDSCHECK


def _new_machine() -> binding.TargetMachine:
    return binding.Target.from_triple(target.TRIPLE).create_target_machine(
        cpu=target.CPU,
        features=target.FEATURES,
        opt=3,
        reloc="static" if target.X86 else "default",  # numba's own choice for jitted code
        codemodel="jitdefault",
        jit=True,
    )


_machine = cache(_new_machine)


@cache
def _engine() -> binding.ExecutionEngine:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _new_machine())
