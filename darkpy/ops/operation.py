"""The decorators that make a function an operation, and that have numba compile its loops."""

import inspect
from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np

from darkpy.engine.runtime.jit import kernel
from darkpy.engine.runtime.replay import run_by_image
from darkpy.engine.trace import Symbol, Unchecked
from darkpy.errors import DarkpyError

Tensor = np.ndarray  # or, while the engine traces a layer, a symbol that stands for one
Patchable = dict | float | int | FunctionType
Function = TypeVar("Function", bound=Callable[..., Any])


def operation(shape: Callable[..., Any] = lambda x, *_: x.shape) -> Callable[[Function], Function]:
    """Given arrays, an operation runs as it is written. Given symbols, it is noted in their trace.

    `shape` takes the same arguments, and gives the shape of the result: by default that of the
    first argument, and None for an operation that changes its arguments in place.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        tensors = [name for name, x in signature.parameters.items() if x.annotation is Tensor]

        names = function.__globals__  # with the tables and helpers that stand before the function
        own = (x for x in names if isinstance(names[x], Patchable) and not x.startswith("__"))
        at_import = {x: copy(names[x]) for x in own}

        @wraps(function)
        def run_or_trace(*args: Any, **keywords: Any) -> Any:
            symbol = next((x for x in (*args, *keywords.values()) if isinstance(x, Symbol)), None)
            if symbol is None:
                return function(*args, **keywords)
            if any(names.get(x) != old for x, old in at_import.items()):  # as a notebook may do
                raise Unchecked(function.__name__)
            bound = signature.bind(*args, **keywords)
            bound.apply_defaults()
            if any(isinstance(bound.arguments[name], int | float) for name in tensors):
                return function(*args, **keywords)  # as for `add(x, 1)`: its `+` can be traced
            return symbol.trace.note(function, bound.args, shape(*bound.args))

        return cast(Function, run_or_trace)

    return decorate


def jit(loops: Callable[..., None]) -> Callable[..., None]:
    """Compile loops that fill an array. They cannot allocate, and no bounds are checked.

    With NUMBA_DISABLE_JIT=1 they stay Python, so that a debugger can step through them.
    """
    return loops if is_interpreted() else kernel(loops).run_now


def jit_by_image(loops: Callable[..., None]) -> Callable[..., None]:
    """As `jit`, for loops in which no image affects another. Threads then share the images."""
    return loops if is_interpreted() else partial(run_by_image, kernel(loops))


def filling_by_image(shapes: Callable[..., Any], results: int) -> Callable[..., Any]:
    """Make an operation of loops, as for `jit_by_image`, whose last arguments are arrays to fill.

    The caller leaves those out: they start as zeros, and `shapes` gives their shapes. The first few
    are the results, and the rest is workspace. The engine runs the very same loops.
    """

    def decorate(loops: Callable[..., None]) -> Callable[..., list[Tensor]]:
        compiled = kernel(loops)
        run = loops if is_interpreted() else partial(run_by_image, compiled)

        @wraps(loops)
        def run_or_trace(x: Any, *args: Any) -> list[Tensor]:
            if isinstance(x, Symbol):
                return x.trace.fill(compiled, (x, *args), shapes(x, *args))[:results]
            arrays = [np.zeros(shape, x.dtype) for shape in shapes(x, *args)]
            run(x, *args, *arrays)
            return arrays[:results]

        return run_or_trace

    return decorate


def is_interpreted() -> bool:
    return bool(cast(Any, numba.config).DISABLE_JIT)


def check_alike(name: str, maps: list[Tensor], vectors: list[Tensor]) -> None:
    """Compiled loops check no bounds, so an operation first makes sure that its arrays fit."""
    shapes = [x.shape for x in (*maps, *vectors)]
    if shapes != [shapes[0]] * len(maps) + [shapes[0][-1:]] * len(vectors):
        raise DarkpyError(f"{name}: arrays of these shapes do not fit each other: {shapes}")


def rows(x: Tensor) -> Tensor:
    """x as a contiguous matrix, with a row for each pixel and a column for each channel."""
    return np.ascontiguousarray(x).reshape(-1, x.shape[-1])


@operation(shape=lambda shape, like: tuple(shape))
def empty(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """An array of the same type as `like`, for gemm to fill."""
    return np.empty(shape, like.dtype)
