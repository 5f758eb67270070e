"""Two decorators that turn a Python function into a native kernel.

`@kernel` has numba compile the function as it stands; `@vector_kernel` runs it on the types of
simd.py. Calling either one does no arithmetic: it adds the call to the tape being recorded. A
kernel is compiled anew for each mix of argument types, and for each value of its constants: the
keyword arguments, and strings. Natively all have one form: `void kernel(int64 *arguments)`.
"""

import ctypes
import inspect
import itertools
import pickle
import re
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core.registry import cpu_target
from numba.extending import intrinsic, register_jitable

from darkpy.engine import sources
from darkpy.engine.runtime import cache, simd, tape
from darkpy.engine.runtime.simd import F32, F64, I64, Int, View

# No allocation and no exceptions, so the code runs without numba's runtime or the interpreter.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "boundscheck": False}
_ELEMENTS = {"f": F32, "d": F64, "l": I64, "q": I64}
ENTRY = ir.FunctionType(ir.VoidType(), [I64.as_pointer()])
NativeFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # a call releases the interpreter's lock
_helper_digests: dict[str, set[str]] = {}  # by module, of the sources that its helpers are made of


def inline(helper: Any) -> Any:
    """For helpers that a @kernel calls, which may lie in another folder."""
    _helper_digests[helper.__module__] = {sources.beside(helper).digest, *_helpers_of(helper)}
    return register_jitable(forceinline=True, **_OPTIONS)(helper)


def _helpers_of(function: Any) -> list[str]:
    """The digests of all helpers that a function's module has imported, by name or by module."""
    homes = filter(None, map(inspect.getmodule, filter(_is_code, function.__globals__.values())))
    return sorted({digest for home in homes for digest in _helper_digests.get(home.__name__, ())})


def _is_code(value: Any) -> bool:
    return inspect.isfunction(value) or inspect.iscode(value) or inspect.ismodule(value)


class Kernel:
    """A function that is compiled on first use, and recorded when called."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.__doc__ = function.__doc__
        self._sources, self._helpers = sources.beside(function), _helpers_of(function)
        self._addresses: dict[Any, int] = {}

    def __call__(self, *args: Any, **constants: Any) -> None:
        fields = (field for arg in args if isinstance(arg, tuple) for field in arg)
        tape.current().add(*self.bind(*args, **constants), (*args, *fields))

    def run_now(self, *args: Any) -> None:
        """Call the kernel at once, on this thread, and not by way of a tape."""
        address, words = self.bind(*args)
        NativeFunction(address)((ctypes.c_int64 * len(words))(*words))

    def bind(self, *args: Any, **constants: Any) -> tuple[int, list[int]]:
        """The address of the variant for these arguments, and the arguments as 64-bit words."""
        words: list[int] = []
        kinds = [self._add(arg, words) for arg in args]
        key = (*kinds, *constants.items())
        if key not in self._addresses:
            self._addresses[key] = cache.load(
                re.sub(r"\W", "", self.function.__name__),
                self._sources,
                repr((_describe(self.function, set()), self._helpers, key)),
                lambda symbol: cache.optimise(self._build(symbol, kinds, constants)),
            )
        return self._addresses[key], words

    def _add(self, arg: Any, words: list[int]) -> Any:
        """Append an argument's words, and return its kind."""
        if isinstance(arg, np.ndarray):
            words += (arg.ctypes.data, *arg.shape, *arg.strides)
            has_rows = arg.strides[-1:] == (arg.itemsize,) or arg.shape[-1:] == (1,)
            is_contiguous = has_rows if isinstance(self, vector_kernel) else arg.flags.c_contiguous
            return arg.dtype.char, arg.ndim, is_contiguous
        if isinstance(arg, tuple):
            return type(arg), *(self._add(field, words) for field in arg)
        if isinstance(arg, float | np.floating):
            words += struct.unpack("q", struct.pack("d", arg))
            return float
        if arg is None or isinstance(arg, str):
            return arg
        words.append(arg)
        return int

    def _build(self, symbol: str, kinds: list[Any], constants: dict[str, Any]) -> binding.ModuleRef:
        raise NotImplementedError


class kernel(Kernel):
    """A numba function of arrays, ints, floats and named tuples of those. Its constants are ints,
    and come last."""

    def _build(self, symbol: str, kinds: list[Any], constants: dict[str, Any]) -> binding.ModuleRef:
        from numba.np.arrayobj import populate_array  # only compiling needs it, and it loads slowly

        signature = (*map(_numba_type, kinds), *map(numba.types.literal, constants.values()))
        options: Any = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        # NUMBA_DISABLE_JIT is for the simple kernels of darkpy.ops. A tape needs machine code.
        settings: Any = numba.config
        disabled, settings.DISABLE_JIT = settings.DISABLE_JIT, False
        try:
            jitted = numba.njit(signature, **options)(self.function)
        finally:
            settings.DISABLE_JIT = disabled
        module = binding.parse_assembly(jitted.inspect_llvm(signature))
        compiled: Any = jitted.overloads[signature]
        (builder, next_word), context = _start_entry(symbol), cpu_target.target_context

        def argument(kind: Any) -> ir.Value:
            if isinstance(kind, numba.types.Literal):
                return I64(kind.literal_value)
            if isinstance(kind, numba.types.BaseTuple):
                return context.make_tuple(builder, kind, [argument(x) for x in kind])  # type: ignore[attr-defined]
            if not isinstance(kind, numba.types.Array):
                return next_word(context.get_value_type(kind))
            array = context.make_array(kind)(context, builder)
            data = next_word(array.data.type)
            shape, strides = ([next_word(I64) for _ in range(kind.ndim)] for _ in range(2))
            size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
            populate_array(array, data, shape, strides, size, meminfo=None)
            return array._getvalue()

        passed = list(map(argument, signature))
        context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, passed)
        builder.ret_void()
        module.link_in(binding.parse_assembly(str(builder.module)))
        for function in module.functions:
            if not function.is_declaration and function.name != symbol:
                function.linkage = "internal"
        return module


class vector_kernel(Kernel):
    """A function of Views, Ints and Vecs. None stays None, and constants may be anything."""

    def _build(self, symbol: str, kinds: list[Any], constants: dict[str, Any]) -> binding.ModuleRef:
        builder, next_word = _start_entry(symbol)

        def argument(kind: Any) -> Any:
            if kind is None or isinstance(kind, str):
                return kind
            if kind is int:
                return Int(next_word(I64))
            if kind is float:
                return simd.spread(builder.fptrunc(next_word(F64), F32))
            code, ndim, contiguous = kind
            pointer = next_word(_ELEMENTS[code].as_pointer())
            shape = tuple(Int(next_word(I64)) for _ in range(ndim))
            size = I64(np.dtype(code).itemsize)
            strides = tuple(
                Int(builder.sdiv(next_word(I64), size, flags=["exact"])) for _ in range(ndim)
            )
            return View(pointer, shape, (*strides[:-1], Int.like(1)) if contiguous else strides)

        with simd.writing_to(builder):
            self.function(*map(argument, kinds), **constants)
        builder.ret_void()
        return binding.parse_assembly(str(builder.module))


def _numba_type(kind: Any) -> Any:
    if kind in (int, float):
        return numba.int64 if kind is int else numba.float64
    if isinstance(kind[0], type):
        return numba.types.BaseTuple.from_types(list(map(_numba_type, kind[1:])), kind[0])
    return numba.types.Array(numba.from_dtype(np.dtype(kind[0])), kind[1], "C" if kind[2] else "A")


def _describe(value: Any, seen: set[int]) -> object:
    """What source files do not tell of a function: which one it is, and the values it refers to."""
    if isinstance(value, Kernel | partial):
        parts = vars(value).get("function") or (value.func, value.args, value.keywords)  # type: ignore[union-attr]
        return _describe(parts, seen)
    if inspect.isfunction(value) and id(value) not in seen:
        seen.add(id(value))
        code, names = value.__code__, value.__globals__
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        numbers = [names[n] for n in code.co_names if isinstance(names.get(n), int | float)]
        values = closure, value.__defaults__, value.__kwdefaults__, numbers, code.co_consts
        return value.__module__, code.co_firstlineno, code.co_code, _describe(values, seen)
    if isinstance(value, tuple | list | dict):
        items = value.items() if isinstance(value, dict) else value
        return [_describe(item, seen) for item in items]
    return type(value).__name__ if _is_code(value) else pickle.dumps(value)


def _start_entry(symbol: str) -> tuple[ir.IRBuilder, Callable[[ir.Type], ir.Value]]:
    """An empty entry function, and a function that loads its next argument word."""
    function = ir.Function(ir.Module(symbol), ENTRY, symbol)
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block("entry"))
    positions = itertools.count()

    def next_word(kind: ir.Type) -> ir.Value:
        word = builder.gep(function.args[0], [I64(next(positions))])
        return builder.load(builder.bitcast(word, kind.as_pointer()))

    return builder, next_word


def vector_code(function: Callable[..., Int | None]) -> Any:
    """Let a @kernel call simd.py code. Arrays arrive as bare pointers, the rest as Ints."""

    @intrinsic
    def call(_: Any, *types: Any) -> Any:
        def write(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> ir.Value:
            def argument(kind: Any, value: ir.Value) -> View | Int:
                if isinstance(kind, numba.types.Array):
                    data = context.make_array(kind)(context, builder, value).data
                    return View(data, (), (Int.like(1),))
                return Int(context.cast(builder, value, kind, numba.int64))

            values = numba.core.cgutils.unpack_tuple(builder, packed[0])
            with simd.writing_to(builder):
                result = function(*map(argument, types, values))
            return I64(0) if result is None else result.ir

        return numba.int64(numba.types.StarArgTuple.from_types(types)), write

    return call
