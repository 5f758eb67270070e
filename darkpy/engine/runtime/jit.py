"""Two decorators that turn a Python function into a native kernel.

`@kernel` has numba compile the function as it stands; `@vector_kernel` runs it on the types of
simd.py. Calling either one does no arithmetic: it adds the call to the tape being recorded. A
kernel is compiled anew for each mix of argument types, and for each value of its keyword
arguments, which are constants. Natively all have one form: `void kernel(int64 *arguments)`.
"""

import ctypes
import inspect
import itertools
import pickle
import re
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core.registry import cpu_target
from numba.extending import intrinsic, register_jitable

from darkpy.engine import sources
from darkpy.engine.runtime import cache, simd, tape
from darkpy.engine.runtime.simd import F32, F64, I64, Int, View
from darkpy.errors import DarkpyError

# No allocation and no exceptions, so the code runs without numba's runtime or the interpreter.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "boundscheck": False}
_ELEMENTS = {"f": F32, "d": F64, "l": I64, "q": I64}
_ARRAY_FIELDS = ["meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides"]
ENTRY = ir.FunctionType(ir.VoidType(), [I64.as_pointer()])
NativeFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # a call releases the interpreter's lock

inline = register_jitable(forceinline=True, **_OPTIONS)  # for helpers that a @kernel calls


class Kernel:
    """A function that is compiled on first use, and recorded when called."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.__doc__ = function.__doc__
        self._sources = sources.beside(Path(inspect.getfile(function)))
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
                repr((_describe(self.function, set()), key)),
                lambda symbol: cache.optimise(self._build(symbol, kinds, constants)),
            )
        return self._addresses[key], words

    def _add(self, arg: Any, words: list[int]) -> Any:
        """Append an argument's words, and return its kind."""
        if isinstance(arg, np.ndarray):
            return self._add_array(arg, words)
        if isinstance(arg, tuple):
            return type(arg), *(self._add(field, words) for field in arg)
        if isinstance(arg, float | np.floating):
            words += struct.unpack("q", struct.pack("d", arg))
            return "float"
        if arg is None:
            return None
        words.append(arg)
        return "int"

    def _add_array(self, array: np.ndarray, words: list[int]) -> tuple[Any, ...]:
        raise NotImplementedError

    def _build(self, symbol: str, kinds: list[Any], constants: dict[str, Any]) -> binding.ModuleRef:
        raise NotImplementedError


class kernel(Kernel):
    """A numba function of arrays, ints, floats and named tuples of those. Its constants are ints,
    and come last."""

    def _add_array(self, array: np.ndarray, words: list[int]) -> tuple[Any, ...]:
        # numba's array: two owners (none here), size, item size, data, shape, strides
        words += (0, 0, array.size, array.itemsize, array.ctypes.data, *array.shape, *array.strides)
        return array.dtype.char, array.ndim, "C" if array.flags.c_contiguous else "A"

    def _build(self, symbol: str, kinds: list[Any], constants: dict[str, Any]) -> binding.ModuleRef:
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
        body = module.get_function(compiled.fndesc.mangled_name)
        check_convention(signature, body)

        # numba's functions take a result slot and an error slot, then their arguments, flattened.
        known = {"i64": I64, "double": F64}
        types = [known.get(str(arg.type), I64.as_pointer()) for arg in body.arguments]
        builder, next_word = _start_entry(symbol)
        slots = [builder.alloca(I64), builder.alloca(I64)]
        passed = [next_word(kind) for kind in types[2 : len(types) - len(constants)]]
        callee = ir.Function(builder.module, ir.FunctionType(ir.IntType(32), types), body.name)
        builder.call(callee, [*slots, *passed, *map(I64, constants.values())])
        builder.ret_void()
        module.link_in(binding.parse_assembly(str(builder.module)))
        for function in module.functions:
            if not function.is_declaration and function.name != symbol:
                function.linkage = "internal"
        return module


def check_convention(signature: tuple[Any, ...], body: binding.ValueRef) -> None:
    """Refuse a numba that passes arguments differently from `kernel`, before it corrupts memory."""
    expected, is_known = ["ptr", "ptr"], True  # the slots for a result and for an error
    fields = (getattr(kind, "types", [kind]) for kind in signature)  # a tuple goes field by field
    for kind in itertools.chain(*fields):
        if isinstance(kind, numba.types.Array):
            model = cpu_target.target_context.data_model_manager[kind]
            is_known &= list(model._fields) == _ARRAY_FIELDS
            expected += ["ptr", "ptr", "i64", "i64", "ptr", *["i64"] * (2 * kind.ndim)]
        else:
            expected.append("double" if kind == numba.float64 else "i64")
    found = ["ptr" if arg.type.is_pointer else str(arg.type) for arg in body.arguments]
    if not (is_known and found == expected and str(body.global_value_type).startswith("i32 (")):
        raise DarkpyError(
            f"numba {numba.__version__} passes arguments in a way that darkpy does not know\n"
            "help: install darkpy again with pip, which picks a numba that fits"
        )


class vector_kernel(Kernel):
    """A function of Views, Ints and Vecs. None stays None, and constants may be anything."""

    def _add_array(self, array: np.ndarray, words: list[int]) -> tuple[Any, ...]:
        words += (array.ctypes.data, *array.shape, *array.strides)
        return (
            array.dtype.char,
            array.ndim,
            array.strides[-1] == array.itemsize or array.shape[-1] == 1,
        )

    def _build(self, symbol: str, kinds: list[Any], constants: dict[str, Any]) -> binding.ModuleRef:
        builder, next_word = _start_entry(symbol)

        def argument(kind: Any) -> Any:
            if kind is None:
                return None
            if kind == "int":
                return Int(next_word(I64))
            if kind == "float":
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
    if isinstance(kind, str):
        return {"int": numba.int64, "float": numba.float64}[kind]
    if isinstance(kind[0], type):
        return numba.types.BaseTuple.from_types(list(map(_numba_type, kind[1:])), kind[0])
    return numba.types.Array(numba.from_dtype(np.dtype(kind[0])), *kind[1:])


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
    if inspect.isfunction(value) or inspect.iscode(value) or inspect.ismodule(value):
        return type(value).__name__
    return pickle.dumps(value)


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
