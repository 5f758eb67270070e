"""The learning rate of each iteration, by Darknet's policies."""

import math
import random

from darkpy.config.options import ScheduleOptions


def rate_at(schedule: ScheduleOptions, iteration: int, seed: int = 0) -> float:
    """The rate of update number `iteration`, counted from 1."""
    rate = schedule.learning_rate
    if iteration < schedule.burn_in:
        return rate * math.pow(iteration / schedule.burn_in, schedule.power)
    # A run of unknown length stays at its start.
    progress = min(iteration / schedule.max_batches, 1) if schedule.max_batches else 0
    match schedule.policy:
        case "step":
            return rate * power(schedule.scale, iteration // schedule.step)
        case "steps":
            for step, scale in zip(schedule.steps, schedule.scales, strict=False):
                if step > iteration:
                    break
                rate *= scale
        case "exp":
            return rate * power(schedule.gamma, iteration)
        case "poly":
            return rate * math.pow(1 - progress, schedule.power)
        case "sigmoid":
            return rate / (1 + power(math.e, schedule.gamma * (iteration - schedule.step)))
        case "random":
            return rate * math.pow(random.Random(f"{seed} {iteration}").random(), schedule.power)
        case "cosine":
            return rate * half_cosine(progress)
        case "sgdr":
            floor = schedule.learning_rate_min
            return floor + (rate - floor) * half_cosine(cycle_progress(schedule, iteration))
    return rate


def half_cosine(progress: float) -> float:
    """Falls from 1 to 0 as progress goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


def cycle_progress(schedule: ScheduleOptions, iteration: int) -> float:
    """How far the current cycle has come, when each is sgdr_mult times as long as the last."""
    length = schedule.sgdr_cycle or schedule.max_batches
    if not length:
        return 0
    if schedule.sgdr_mult == 1:
        return ((iteration - 1) % length + 1) / length
    while iteration > length:
        iteration -= length
        length *= schedule.sgdr_mult
    return iteration / length


def power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return math.inf
