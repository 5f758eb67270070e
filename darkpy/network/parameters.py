"""All of a network's parameters, as views of a few flat arrays."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from darkpy.engine.runtime.memory import LINE, Floats, zeros
from darkpy.engine.runtime.target import round_up, whole_vectors
from darkpy.errors import DarkpyError
from darkpy.layers import Layer, Param
from darkpy.layers.param import Version


class Parameters:
    def __init__(self, layers: list[Layer], seed: int, state_names: tuple[str, ...]) -> None:
        self.all = [(layer, *named) for layer in layers for named in layer.params.items()]
        self.state_names = state_names  # the optimiser keeps these for each trainable parameter
        self.seen = 0  # the training images that they have seen, as a .weights file counts them
        self.version = Version()
        self.gradients: Floats | None = None
        self.values, views = _flat_views([param for _, _, param in self.all])
        for number, ((layer, name, param), view) in enumerate(zip(self.all, views)):
            layer.arrays[name] = param.array = view
            param.seed, param.version = (seed, number), self.version

    def note_change(self) -> None:
        self.version.number += 1

    def initialise(self) -> None:
        for _, _, param in self.all:
            param.initialise()

    def allocate_for_training(self) -> Floats:
        """Make room for gradients and the optimiser's state, once. Returns the gradients."""
        if self.gradients is None:
            trained = [(layer, name, param) for layer, name, param in self.all if param.trainable]
            params = [param for _, _, param in trained]
            self.gradients, views = _flat_views(params)
            for (layer, name, param), view in zip(trained, views):
                layer.arrays[f"d_{name}"] = param.d_array = view
            for state in self.state_names:
                for (layer, name, _), view in zip(trained, _flat_views(params)[1]):
                    layer.arrays[f"{name}.{state}"] = view
        return self.gradients

    def state(self) -> dict[str, np.ndarray]:
        """Copies of the values and of the optimiser's state, in an order that suits any machine."""
        self.initialise()
        return {key: param.read(array) for key, param, array in self._arrays()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        for key, param, array in self._arrays():
            if key not in state:
                raise DarkpyError(f"the saved state has no `{key}`: it is that of another net")
            param.write(array, state[key])
            param.seed, param.is_drawn = None, False
        self.note_change()

    def _arrays(self) -> Iterator[tuple[str, Param, Floats]]:
        self.allocate_for_training()
        for layer, name, param in self.all:
            learns = param.trainable and not layer.frozen
            states = [f"{name}.{state}" for state in self.state_names if learns]
            for key in (name, *states):
                yield f"{layer.index}.{key}", param, layer.arrays[key]


def padded_shape(param: Param) -> tuple[int, ...]:
    """Each row is followed by zeros up to whole vectors, so that the engine can use it in place."""
    return *param.array_shape[:-1], whole_vectors(param.array_shape[-1])


def _flat_views(params: list[Param]) -> tuple[Floats, list[Floats]]:
    sizes = [math.prod(padded_shape(param)) for param in params]
    starts = np.cumsum([0, *(round_up(size, LINE) for size in sizes)])
    flat = zeros(int(starts[-1]) + LINE)  # in the spare line, MPI ranks send their loss along
    return flat, [
        flat[at : at + size].reshape(padded_shape(param))[..., : param.array_shape[-1]]
        for param, at, size in zip(params, starts, sizes)
    ]


def detached(layer: Layer, dtype: Any = np.float32) -> Layer:
    """A copy of the layer with values and gradients of its own. In float64 it is the oracle."""
    for param in layer.params.values():
        param.initialise()
    twin = layer.copy(lambda array: array.astype(dtype) if array.dtype.kind == "f" else array)
    trained = {name: param for name, param in layer.params.items() if param.trainable}
    twin.arrays |= {f"d_{name}": np.zeros(x.array_shape, dtype) for name, x in trained.items()}
    return twin
