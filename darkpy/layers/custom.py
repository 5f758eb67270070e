"""The user's own layer types. Only the user names their file: a cfg or a run folder never does."""

import os
import re
import runpy
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from darkpy.config import Section
from darkpy.config.vocabulary import REFUSED_SECTIONS, SECTION_ALIASES
from darkpy.errors import DarkpyError, check_type
from darkpy.layers.layer import Layer, LayerType, Shape, Site
from darkpy.layers.optimiser import update_every_param
from darkpy.layers.param import Param
from darkpy.layers.table import KINDS, LAYER_TYPES, find_types
from darkpy.ops import Tensor

Function = Callable[..., Any]


def load_layers(path: str | os.PathLike[str]) -> list[str]:
    """Run a Python file, and register the type of each make_NAME_layer. Returns the NAMEs."""
    check_type("path", path, str | os.PathLike, "a path")
    file = Path(path).expanduser()
    if not file.is_file():
        raise DarkpyError(f"there is no file {file}")
    with _blaming(str(file)):
        names = runpy.run_path(str(file))
    for name in [x for x in names if re.fullmatch(r"make_\w+_layer", x)]:
        if names[name].__module__.startswith("darkpy."):  # The file only builds on that type.
            del names[name]
    try:
        types = find_types(names)
    except KeyError as missing:
        raise DarkpyError(f"{file} defines no function {missing}") from None
    if not types:
        raise DarkpyError(f"{file} defines no layer\nhelp: [prelu] needs `make_prelu_layer`")
    for kind, functions in types.items():
        register_layer(kind, *functions)
    return list(types)


def register_layer(
    kind: str, make: Function, forward: Function, backward: Function, update: Function | None = None
) -> None:
    """Let cfgs say [kind]. Without `update`, the optimiser moves every trainable parameter."""
    if not (isinstance(kind, str) and re.fullmatch("[a-z][a-z0-9_]*", kind)):
        raise DarkpyError(f"a layer's name has small letters, digits and _, unlike {kind!r}")
    if kind in (*KINDS, *SECTION_ALIASES, "net"):
        raise DarkpyError(f"[{kind}] is darkpy's own\nhelp: give your layer another name")
    own = LayerType(make, forward, backward, update or update_every_param)
    for verb, function in own._asdict().items():
        check_type(verb, function, Callable, "a function")
    REFUSED_SECTIONS.pop(kind, None)  # the user may supply one of Darknet's that darkpy lacks
    checked = _Checked(own)
    LAYER_TYPES[kind] = LayerType(checked.make, checked.forward, checked.backward, checked.update)


class _Checked:
    """Calls a user's functions, so that their mistakes are named and cannot harm other layers."""

    def __init__(self, own: LayerType) -> None:
        self.own = own

    def make(self, section: Section, site: Site) -> Layer:
        layer = _call(self.own.make, section, site)
        if not isinstance(layer, Layer):
            raise _error(self.own.make, f"it must return a Layer, not {type(layer).__name__}")
        if np.shape(layer.shape) != (3,) or min(layer.shape) < 1:
            raise _error(self.own.make, "the shape must be (channels, height, width), each from 1")
        for name, param in layer.params.items():
            if not isinstance(param, Param) or name in (*dir(layer), "seed", "targets", "losses"):
                raise _error(self.own.make, f"`{name}` must be a Param, under a name of its own")
        if not all(0 <= source < len(site.earlier) for source in layer.sources):
            raise _error(self.own.make, "`sources` must be the numbers of earlier layers, from 0")
        layer.shape = Shape(*map(int, layer.shape))
        return layer

    def forward(self, layer: Layer, *inputs: Tensor, training: bool) -> Tensor:
        layer.given_shapes = tuple(x.shape for x in inputs)
        with _contiguous_arrays(layer):
            y = _call(self.own.forward, layer, *map(_own_copy, inputs), training=training)
        return _fitted(self.own.forward, y, layer.shape.for_batch(len(inputs[0])), inputs[0])

    def backward(self, layer: Layer, dy: Any) -> list[Tensor]:
        for gradient in (layer.arrays.get(f"d_{name}") for name in layer.params):
            if isinstance(gradient, np.ndarray):
                gradient[:] = 0  # so that the function may add to it, as in Darknet
        with _contiguous_arrays(layer):
            dx = _call(self.own.backward, layer, _own_copy(dy))
        dx = dx if isinstance(dx, tuple | list) else [dx]
        if len(dx) != len(layer.given_shapes):
            raise _error(self.own.backward, "it must return one gradient for each input")
        return [_fitted(self.own.backward, *pair, dy) for pair in zip(dx, layer.given_shapes)]

    def update(self, layer: Layer, optimiser: Any) -> None:
        with _contiguous_arrays(layer):
            _call(self.own.update, layer, optimiser)


@contextmanager
def _contiguous_arrays(layer: Layer) -> Iterator[None]:
    """The engine leaves gaps between rows, and then a write through `reshape` would be lost."""
    arrays = {name: x for name, x in layer.arrays.items() if isinstance(x, np.ndarray)}
    with_gaps = {name: x for name, x in arrays.items() if not x.flags.c_contiguous}
    layer.arrays |= {name: x.copy() for name, x in with_gaps.items()}
    try:
        yield
    finally:
        for name, x in with_gaps.items():
            x[:], layer.arrays[name] = layer.arrays[name], x


def _own_copy(x: Any) -> Any:
    """The function may change its argument in place, while an earlier layer still needs it."""
    return x.copy() if isinstance(x, np.ndarray) else x


def _fitted(function: Function, result: Any, shape: tuple[int, ...], like: Any) -> Tensor:
    found = getattr(result, "shape", type(result).__name__)
    if found != shape:
        raise _error(
            function, f"it must return (images, height, width, channels) = {shape}, not {found}"
        )
    if isinstance(result, np.ndarray):
        return np.ascontiguousarray(result, getattr(like, "dtype", None))
    return result


def _call(function: Function, *args: Any, **keywords: Any) -> Any:
    with _blaming(_place(function)[0]):
        return function(*args, **keywords)


def _place(function: Function) -> tuple[str, int]:
    code = getattr(function, "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else (repr(function), 0)


def _error(function: Function, message: str) -> DarkpyError:
    file, line = _place(function)
    return DarkpyError(f"{file}:{line}: error: in {getattr(function, '__name__', '')}: {message}")


@contextmanager
def _blaming(file: str) -> Iterator[None]:
    """Turn an exception into a message about the last line of `file` that it passed."""
    try:
        yield
    except (DarkpyError, MemoryError):
        raise
    except Exception as error:
        frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename == file]
        place, line = file, ""
        if frames:
            place = f"{file}:{frames[-1].lineno}"
            line = f"\n{frames[-1].lineno:4} | {frames[-1].line}"
        raise DarkpyError(f"{place}: error: {type(error).__name__}: {error}{line}") from error
