"""Recorded passes over a fixed number of images: one kind for inference, one for training."""

import numpy as np

from darkpy.config import NetOptions
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.moves import copy
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import LINE, Floats, zeros
from darkpy.layers.layer import Layer, Pass
from darkpy.layers.optimiser import Optimiser
from darkpy.network import plan
from darkpy.network.inputs import Entrance, Images, options_for
from darkpy.network.parameters import Parameters
from darkpy.network.share import Share


class InferencePass:
    """Weights are rearranged for the kernels on a tape of their own, when they have changed."""

    def __init__(
        self, layers: list[Layer], net: NetOptions, parameters: Parameters, count: int,
        threads: int, plain: bool, keep: bool = False,
    ) -> None:  # fmt: skip
        self.parameters, self.version = parameters, -1
        self.entrance = Entrance(net, layers[0], count, threads)
        run = Pass(training=False, plain=plain, keep=keep)
        with tape.record(threads) as self.setup, tape.record(threads) as self.tape:
            self.tape.setup = self.setup
            self.outputs, self.stages = plan.record_forward(layers, run, self.entrance.maps)
            last = self.outputs[layers[-1].index]
            self.result = last.values()[..., : last.channels].transpose(0, 3, 1, 2)

    def run(self, images: Images, rows: np.ndarray) -> Floats:
        """Returns a view, which the next run overwrites."""
        if self.version != self.parameters.version:
            self.parameters.initialise()
            self.setup.run()
            self.version = self.parameters.version
        self.entrance.fill(images, rows)
        self.tape.run()
        return self.result


class TrainingPass:
    """Forward and backward for one mini-batch, and the update."""

    def __init__(
        self, layers: list[Layer], share: Share, parameters: Parameters, optimiser: Optimiser,
        threads: int, plain: bool,
    ) -> None:  # fmt: skip
        net, count, gradients = optimiser.net, share.mini_batch, parameters.allocate_for_training()
        self.entrance = Entrance(options_for(layers[0], net), layers[0], count, threads)
        self.targets = zeros(count, layers[-1].shape.size)
        self.losses, self.key = zeros(count, dtype=np.float64), zeros(1, dtype=np.int64)
        self.rolling_rates = zeros(layers[-1].index + 1)
        run = Pass(
            True,
            plain,
            True,
            net.optimiser.batch,
            self.targets,
            self.losses,
            self.key,
            self.rolling_rates,
        )
        with tape.record(threads) as self.tape:
            self.outputs, self.forward_stages = plan.record_forward(layers, run, self.entrance.maps)
            self.backward_start = len(self.tape)
            self.backward_stages = plan.record_backward(layers, run, self.outputs)
        with tape.record(threads) as self.update:
            plan.record_update(layers, optimiser)

        # Backward stores gradients. With subdivisions, the earlier ones wait in `carried`.
        carried = zeros(len(gradients) if share.subdivisions > 1 else 0)
        self.carry = _record_copy(gradients, carried, False, threads)
        self.add_carried = _record_copy(carried, gradients, True, threads)


def _record_copy(source: Floats, target: Floats, add: bool, threads: int) -> tape.Tape:
    with tape.record(threads) as recorded:
        for mine in tape.parallel_slices(min(len(source), len(target)), LINE):
            copy(source[mine], target[mine], add)
    return recorded


def output_of(layer: Layer, outputs: dict[int, Maps]) -> Floats:
    y = outputs[layer.index]
    if getattr(layer, "pool", None) and y.unpooled is not None:
        y = Maps(y.unpooled, y.channels, y.activation, y.affine)
    return y.to_nchw()
