"""No emulator reorders memory as Arm does, so these tests read the instructions themselves."""

import inspect
import re

import pytest
from llvmlite import binding, ir

from darkpy.engine.runtime import simd, threads
from darkpy.engine.runtime.simd import I64, Int, View


def arm_instructions(operation, features):
    """The mnemonics of one atomic operation, compiled for 64-bit Arm."""
    write_code = inspect.getclosurevars(operation._defn).nonlocals["function"]
    numbers = len(inspect.signature(write_code).parameters) - 1
    signature = ir.FunctionType(I64, [I64.as_pointer(), *[I64] * numbers])
    function = ir.Function(ir.Module(), signature, "atomic")
    builder, (words, *others) = ir.IRBuilder(function.append_basic_block()), function.args
    with simd.writing_to(builder):
        result = write_code(View(words, (), (Int.like(1),)), *map(Int, others))
    builder.ret(I64(0) if result is None else result.ir)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple("aarch64-unknown-linux-gnu")
    machine = target.create_target_machine(features=features)
    assembly = machine.emit_assembly(binding.parse_assembly(str(function.module)))
    return set(re.findall(r"^\t([a-z]+)\t", assembly, re.MULTILINE))


@pytest.mark.parametrize(
    ("name", "features", "expected"),
    [
        ("read", "", {"ldar"}),
        ("write", "", {"stlr"}),
        ("exchange_if", "", {"ldaxr", "stlxr"}),
        ("exchange_if", "+lse", {"casal"}),  # as on Apple silicon
    ],
)
def test_reads_acquire_and_writes_release_on_arm(name, features, expected):
    assert expected <= arm_instructions(getattr(threads, name), features)


def test_every_write_to_a_mailbox_is_atomic():
    plain_write = r"^ *mail\[[^=\n]*\] [-+]?= "
    assert not re.findall(plain_write, inspect.getsource(threads), re.MULTILINE)
