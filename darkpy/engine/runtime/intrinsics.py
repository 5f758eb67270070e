"""Single instructions that the threads need, and that numba has no words for."""

from llvmlite import ir

from darkpy.engine.runtime.jit import ENTRY, vector_code
from darkpy.engine.runtime.simd import I32, I64, Int, View, call_intrinsic, emit
from darkpy.engine.runtime.target import ARM, X86


@vector_code
def read(words: View, index: Int) -> Int:
    return Int(emit().load_atomic(words.skip(index).pointer, "acquire", 8))


@vector_code
def write(words: View, index: Int, value: Int) -> None:
    emit().store_atomic(value.ir, words.skip(index).pointer, "release", 8)


@vector_code
def exchange_if(words: View, index: Int, old: Int, new: Int) -> Int:
    outcome = emit().cmpxchg(words.skip(index).pointer, old.ir, new.ir, "acquire", "acquire")
    return Int(emit().zext(emit().extract_value(outcome, 1), I64))


@vector_code
def word_at(address: Int) -> Int:
    return Int(emit().load(emit().inttoptr(address.ir, I64.as_pointer())))


@vector_code
def call(function: Int, arguments: Int) -> None:
    words = emit().inttoptr(arguments.ir, I64.as_pointer())
    emit().call(emit().inttoptr(function.ir, ENTRY.as_pointer()), [words])


@vector_code
def pause(_: Int) -> None:
    if X86:
        call_intrinsic("llvm.x86.sse2.pause", ir.VoidType())
    elif ARM:  # its `yield` does nothing on most cores, while this barrier rests for some cycles
        call_intrinsic("llvm.aarch64.isb", ir.VoidType(), I32(15))


@vector_code
def change_float_mode(keep: Int, add: Int) -> Int | None:
    """Set the x86 control register to (old & keep) | add, and return the old value."""
    if not X86:
        return None
    with emit().goto_entry_block():
        slot = emit().alloca(I32)
    call_intrinsic("llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
    old = emit().zext(emit().load(slot), I64)
    emit().store(emit().trunc(emit().or_(emit().and_(old, keep.ir), add.ir), I32), slot)
    call_intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)
    return Int(old)
