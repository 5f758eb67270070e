"""Whether a trace of a layer would do just what the layer does. If in doubt, it runs eagerly.

A trace holds the operations of one pass. It would freeze a random number or a counter, it cannot
print, and the engine reorders its reads and writes.
"""

import dis
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from darkpy.engine.trace import Node, Shape, Symbol, Trace
from darkpy.errors import DarkpyError
from darkpy.layers.layer import Layer, LossLayer
from darkpy.layers.optimiser import Optimiser
from darkpy.layers.table import KINDS
from darkpy.network.eager import detached

OUTSIDE_WORLD = {"print", "breakpoint", "set_trace", "input", "open", "random", "time"}
CHANGEABLE = list | dict | set | np.random.Generator


def can_be_traced(
    layer: Layer, shapes: list[Shape], training: bool, optimiser: Optimiser | None
) -> bool:
    """`shapes` are those of its inputs. With an optimiser, its update must be traceable too."""
    own = [value for name, value in vars(layer).items() if name not in ("params", "arrays")]
    functions = map(inspect.unwrap, layer.functions[1:])
    if any(isinstance(value, CHANGEABLE) for value in own) or any(map(_reaches_out, functions)):
        return False
    trace = Trace()
    probe, outcomes = layer.copy(trace.array), []
    optimiser = optimiser and replace(optimiser, schedule=trace.array(optimiser.schedule))
    for _ in range(2):
        start = len(trace.nodes)
        try:
            results = _run(probe, trace.images, shapes, training)
            passes = trace.nodes[start:]
            if optimiser:
                probe.update(optimiser)
        except DarkpyError as error:
            if error.__cause__ is None:  # a fault in the cfg, not an exception in a user's function
                raise
            return False
        except Exception:  # if the function is at fault, it will fail on real arrays too
            return False
        update = trace.nodes[start + len(passes) :]
        if not all(isinstance(x, Symbol) for x in results) or _depends_on_order(
            probe, passes, update
        ):
            return False
        numbers = [x for x in vars(probe).values() if isinstance(x, int | float | np.number)]
        outcomes.append((numbers, [_constants(node) for node in trace.nodes[start:]]))
    if outcomes[0] == outcomes[1] and layer.kind not in KINDS:
        with np.errstate(all="ignore"):  # on arrays, operations refuse what does not fit
            _run(detached(layer), lambda shape: np.ones(shape, np.float32), shapes, training)
    return outcomes[0] == outcomes[1]


def _run(
    layer: Layer, make: Callable[[Shape], Any], shapes: list[Shape], training: bool
) -> list[Any]:
    y = layer.forward(*map(make, shapes), training=training)
    if not training:
        return [y]
    return [y, *layer.backward(1.0 if isinstance(layer, LossLayer) else make(y.shape))]


def _constants(node: Node) -> tuple[Any, ...]:
    return node.op, node.shape, [x for x in node.args if not isinstance(x, Node | np.ndarray)]


def _depends_on_order(probe: Layer, passes: list[Node], update: list[Node]) -> bool:
    """Whether the passes change a parameter, or read an array that they write or that is a
    gradient; or the update does more than call the optimiser."""
    written = {node.args[0] for node in passes if node.has_effect}
    read = {x for node in passes for x in (node.inputs[1:] if node.has_effect else node.inputs)}
    arrays: dict[str, Any] = probe.arrays
    trained = {arrays[name].node for name, param in probe.params.items() if param.trainable}
    gradients = {symbol.node for name, symbol in arrays.items() if name.startswith("d_")}
    is_own_update = any(node.op == "store" for node in update)
    return bool(written & (read | trained) or read & gradients or is_own_update)


@lru_cache(maxsize=256)
def _reaches_out(function: Any, seen: tuple[Any, ...] = ()) -> bool:
    """Whether a function, or one that it calls, uses something outside that may change."""
    if not inspect.isfunction(function):
        return True
    if function in seen or function.__module__.startswith("darkpy.ops"):
        return False
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    names = {name for code in codes for name in code.co_names}
    used = [function.__globals__[name] for name in names & function.__globals__.keys()]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    used += function.__defaults__ or ()
    free = function.__code__.co_freevars
    rebinds = any(
        step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and step.argval in free)
        for code in codes
        for step in dis.get_instructions(code)
    )
    if rebinds or names & OUTSIDE_WORLD:
        return True
    constants = int | float | str | tuple | type | np.generic | None
    unknown = (x for x in used if not (isinstance(x, constants) or inspect.ismodule(x)))
    return any(not inspect.isfunction(x) or _reaches_out(x, (*seen, function)) for x in unknown)
