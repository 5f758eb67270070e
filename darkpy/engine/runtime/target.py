"""The CPU that kernels are compiled for. It is numba's, so NUMBA_CPU_NAME picks another."""

from numba.core.registry import cpu_target

TRIPLE, CPU, FEATURES = cpu_target.target_context.codegen().magic_tuple()
_HAS = FEATURES.split(",")

X86, ARM = TRIPLE.startswith("x86_64"), TRIPLE.startswith(("aarch64", "arm64"))
LANES = 16 if "+avx512f" in _HAS else 8 if "+avx" in _HAS else 4  # floats in a vector
WIDEST = LANES  # that fit one register. A test may ask for more lanes, and LLVM then splits them
REGISTERS = 16 if X86 and LANES < 16 else 32  # vector registers


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def whole_vectors(channels: int) -> int:
    """The floats that a pixel of `channels` takes up, so that no kernel needs a ragged edge."""
    return round_up(channels, LANES)
