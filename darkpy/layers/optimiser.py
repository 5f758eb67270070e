"""Darknet's two update rules, AdamW and Muon, as the layers' `update_` functions use them."""

from dataclasses import dataclass

from darkpy.config.options import OptimiserOptions
from darkpy.layers.layer import Layer
from darkpy.ops import Tensor, adam_step, adamw_step, muon_step, sgd_step


def state_names(options: OptimiserOptions) -> tuple[str, ...]:
    """The running averages that the optimiser keeps for each parameter."""
    return ("mean", "square") if options.adam else ("velocity",)


@dataclass(frozen=True)
class Optimiser:
    options: OptimiserOptions
    schedule: Tensor  # this update's learning rate, and Adam's two corrections

    def set_rate(self, rate: float, update: int) -> None:
        """Get ready for an update. They are counted from 1, since the running averages were 0."""
        b1, b2 = self.options.b1, self.options.b2
        self.schedule[:] = rate, 1 / (1 - b1**update), 1 / (1 - b2**update)

    def step(self, layer: Layer, name: str, decays: bool = False, factor: float = 1) -> None:
        """Move one of a layer's parameters against its gradient, at `factor` times its rate."""
        options, factor = self.options, factor * layer.learning_rate
        w, dw, schedule = layer.arrays[name], layer.arrays[f"d_{name}"], self.schedule
        state = [layer.arrays[f"{name}.{average}"] for average in state_names(options)]
        decay, b1, b2 = options.decay if decays else 0, options.b1, options.b2
        if options.muon and name == "weights" and suits_muon(layer):
            muon_step(w, dw, state[0], schedule, factor * options.muon)
        elif options.adamw:
            adamw_step(w, dw, state[0], state[1], schedule, factor, b1, b2, options.eps, decay)
        elif options.adam:  # Darknet's decays everything, and sees the batch's sum, not its mean
            eps = options.eps / options.batch
            adam_step(w, dw, state[0], state[1], schedule, factor, b1, b2, eps, options.decay)
        else:
            sgd_step(w, dw, state[0], schedule, factor, options.momentum, decay, options.nesterov)


def suits_muon(layer: Layer) -> bool:
    """Muon resets the size of the weights, which only the batch's own statistics make up for."""
    is_dense_convolution = layer.kind == "convolutional" and layer.groups == 1
    return is_dense_convolution and layer.batch_normalize and not layer.keep_statistics


def update_every_param(layer: Layer, optimiser: Optimiser) -> None:
    """The update of a layer type that has no `update_` function of its own."""
    for name, param in layer.params.items():
        if param.trainable:
            optimiser.step(layer, name, decays=name == "weights")
