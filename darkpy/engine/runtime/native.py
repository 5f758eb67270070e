"""LLVM modules become machine code, which is kept on disk and loaded into this process.

A file's name is a digest of all that went into it: the kernel's source and that of this folder,
its argument types and constants, the CPU, and the compilers' versions. So a stale or wrong kernel
has no name to be found under, and two processes that compile at once write the same file.
"""

import contextlib
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from llvmlite import binding

from darkpy.engine.runtime import target
from darkpy.errors import DarkpyError, log
from darkpy.files import write_atomically
from darkpy.forks import fork_safe_lock

_SETTINGS: Any = numba.config
CACHE = Path(_SETTINGS.CACHE_DIR or platformdirs.user_cache_dir("darkpy")) / "kernels"
_lock = fork_safe_lock()


def load(name: str, source: Path, variant: str, build: Callable[[str], binding.ModuleRef]) -> int:
    """The address of a kernel. On a cache miss, `build(symbol)` supplies its optimised module."""
    symbol = f"{name}_{_digest(_build_digest(source.parent), str(source.name), variant)}"
    path = CACHE / f"{symbol}.o"
    with _lock:
        if not _engine().get_function_address(symbol):
            code = _read(path) or _compile(build, symbol, path)
            _engine().add_object_file(binding.ObjectFileRef.from_data(code))
            _engine().finalize_object()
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


def _compile(build: Callable[[str], binding.ModuleRef], symbol: str, path: Path) -> bytes:
    _announce()
    code = _machine().emit_object(build(symbol))
    with contextlib.suppress(OSError, DarkpyError):  # without a cache, every run compiles
        CACHE.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as file:
            file.write(hashlib.sha256(code).digest() + code)
    return code


@cache
def _announce() -> None:
    log.info("compiling kernels for this CPU; later runs reuse them")


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


@cache
def _build_digest(folder: Path) -> str:
    files = sorted({*folder.glob("*.py"), *Path(__file__).parents[1].glob("[kr]*/*.py")})
    machine = (target.TRIPLE, target.CPU, target.FEATURES, target.LANES, target.REGISTERS)
    tools = (numba.__version__, llvmlite.__version__, _SETTINGS.OPT, _SETTINGS.BOUNDSCHECK)
    return _digest(repr(machine), repr(tools), *(file.read_text("utf-8") for file in files))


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
