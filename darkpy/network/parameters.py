"""All of a network's parameters, as views of a few flat arrays."""

import math
from collections.abc import Iterator

import numpy as np

from darkpy.engine.runtime.memory import LINE, Floats, zeros
from darkpy.engine.runtime.target import round_up
from darkpy.errors import DarkpyError
from darkpy.layers import Layer, Param


class Parameters:
    def __init__(self, layers: list[Layer], seed: int, state_names: tuple[str, ...]) -> None:
        self.named = {
            f"{layer.index}.{name}": param
            for layer in layers
            for name, param in layer.params.items()
        }
        self.trained = [param for param in self.named.values() if param.trainable]
        self.state_names = state_names
        self.version = 0  # grows with every change, so that rearranged copies can be kept
        self.gradients: Floats | None = None
        self.values, views = _flat_views(list(self.named.values()))
        for number, (param, view) in enumerate(zip(self.named.values(), views)):
            param.value, param.seed, param.changed = view, (seed, number), self.note_change

    def note_change(self) -> None:
        self.version += 1

    def initialise(self) -> None:
        for param in self.named.values():
            param.initialise()

    def allocate_for_training(self) -> Floats:
        """Make room for gradients and the optimiser's state, once. Returns the gradients."""
        if self.gradients is None:
            self.gradients, views = _flat_views(self.trained)
            states = [_flat_views(self.trained)[1] for _ in self.state_names]
            for param, view, *state in zip(self.trained, views, *states):
                param.grad, param.state = view, state
        return self.gradients

    def state(self) -> dict[str, np.ndarray]:
        self.initialise()
        return {key: param.read(stored) for key, param, stored in self._arrays()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.initialise()
        for key, param, stored in self._arrays():
            if key not in state:
                raise DarkpyError(f"the saved state has no `{key}`: it is that of another net")
            param.write(stored, state[key])
        self.note_change()

    def _arrays(self) -> Iterator[tuple[str, Param, Floats]]:
        self.allocate_for_training()
        for key, param in self.named.items():
            yield key, param, param.value
            for name, stored in zip(self.state_names, param.state):
                yield f"{key}.{name}", param, stored


def _flat_views(params: list[Param]) -> tuple[Floats, list[Floats]]:
    sizes = [math.prod(param.stored_shape) for param in params]
    starts = np.cumsum([0, *(round_up(size, LINE) for size in sizes)])
    flat = zeros(int(starts[-1]) + LINE)  # in the spare line, MPI ranks send their loss along
    return flat, [
        flat[at : at + size].reshape(p.stored_shape) for p, at, size in zip(params, starts, sizes)
    ]
