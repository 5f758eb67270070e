"""The learning rate of each iteration, by Darknet's policies."""

import math
import random

from darkpy.config.net import NetOptions


def rate_at(net: NetOptions, iteration: int, seed: int = 0) -> float:
    """The rate of update number `iteration`, counted from 1."""
    rate = net.learning_rate
    if iteration < net.burn_in:
        return rate * math.pow(iteration / net.burn_in, net.power)
    # A run of unknown length stays at its start.
    progress = min(iteration / net.max_batches, 1) if net.max_batches else 0
    match net.policy:
        case "step":
            return rate * power(net.scale, iteration // net.step)
        case "steps":
            for step, scale in zip(net.steps, net.scales, strict=False):
                if step > iteration:
                    break
                rate *= scale
        case "exp":
            return rate * power(net.gamma, iteration)
        case "poly":
            return rate * math.pow(1 - progress, net.power)
        case "sigmoid":
            return rate / (1 + power(math.e, net.gamma * (iteration - net.step)))
        case "random":
            return rate * math.pow(random.Random(f"{seed} {iteration}").random(), net.power)
        case "cosine":
            return rate * half_cosine(progress)
        case "sgdr":
            floor = net.learning_rate_min
            return floor + (rate - floor) * half_cosine(cycle_progress(net, iteration))
    return rate


def half_cosine(progress: float) -> float:
    """Falls from 1 to 0 as progress goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


def cycle_progress(net: NetOptions, iteration: int) -> float:
    """How far the current cycle has come, when each is sgdr_mult times as long as the last."""
    length = net.sgdr_cycle or net.max_batches
    if not length:
        return 0
    if net.sgdr_mult == 1:
        return ((iteration - 1) % length + 1) / length
    while iteration > length:
        iteration -= length
        length *= net.sgdr_mult
    return iteration / length


def power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return math.inf
