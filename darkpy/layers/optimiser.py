"""Darknet's two update rules, as the layers' `update_` functions use them."""

from darkpy.config import NetOptions
from darkpy.engine.kernels import optimisers
from darkpy.engine.runtime import tape
from darkpy.engine.runtime.memory import LINE, zeros
from darkpy.layers.param import Param


class Optimiser:
    def __init__(self, net: NetOptions) -> None:
        self.net = net
        self.state_names = ("mean", "square") if net.optimiser.adam else ("velocity",)
        self.numbers = zeros(3)  # read by the recorded kernels

    def set_rate(self, rate: float, updates: int) -> None:
        """Before update number `updates`, counted from 1 since the state was zero."""
        self.numbers[optimisers.RATE] = rate
        if self.net.optimiser.adam:
            self.numbers[optimisers.MEAN_CORRECTION] = 1 / (1 - self.net.optimiser.b1**updates)
            self.numbers[optimisers.SQUARE_CORRECTION] = 1 / (1 - self.net.optimiser.b2**updates)

    def step(self, param: Param, factor: float, decays: bool) -> None:
        """Record the current thread's share of one parameter's update."""
        net, threads = self.net, tape.current().threads
        mine = tape.share(range(0, param.value.size, LINE), tape.lane(), threads)
        arrays = [
            a.ravel()[mine.start : mine.stop] for a in (param.value, param.grad, *param.state)
        ]
        if not mine:
            return
        if (
            net.optimiser.adam
        ):  # Darknet's Adam decays everything, and sees the batch's sum, not its mean
            eps = net.optimiser.eps / net.optimiser.batch
            optimisers.adam_step(
                *arrays,
                self.numbers,
                factor,
                net.optimiser.b1,
                net.optimiser.b2,
                eps,
                net.optimiser.decay,
            )
        else:
            constants = factor, net.optimiser.momentum, net.optimiser.decay * decays
            optimisers.sgd_step(*arrays, self.numbers, *constants, nesterov=net.optimiser.nesterov)
