"""When numbers stop being finite: where it began, and what to try."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darkpy.config.options import StartOptions
from darkpy.errors import DarkpyError
from darkpy.layers import Layer


class OutputStatistics(NamedTuple):
    """Of one layer's output. The last four describe its finite values, if it has any."""

    layer: int
    kind: str
    not_finite: int
    minimum: float | None = None
    maximum: float | None = None
    mean: float | None = None
    std: float | None = None


class Diverged(DarkpyError):
    """The loss, an output or a parameter is no longer a finite number."""

    statistics: Sequence[OutputStatistics] = ()  # of the training pass, if it happened in one


def output_statistics(layer: Layer) -> OutputStatistics:
    output = layer.output
    finite = output[np.isfinite(output)].astype(np.float64)
    measures = (np.min, np.max, np.mean, np.std) if finite.size else ()
    figures = (float(measure(finite)) for measure in measures)
    return OutputStatistics(layer.index, layer.kind, output.size - finite.size, *figures)


def explain(layers: list[Layer], start: StartOptions, x: np.ndarray, iteration: int) -> Diverged:
    """The error for a training pass on `x` whose loss was not finite."""
    statistics = [output_statistics(layer) for layer in layers]
    bad = next((layer for layer, row in zip(layers, statistics) if row.not_finite), layers[-1])
    help = "lower `learning_rate`, add `burn_in`, or set `batch_normalize=1`"
    if not np.isfinite(x).all():
        help = "the input itself holds NaN or infinity"
    elif start.init_scale > 1:
        help = "set `init_scale` back to 1, or " + help
    message = (
        f"training diverged in iteration {iteration}: the loss is not finite, and "
        f"layer {bad.index}, [{bad.kind}], is the first whose output went bad"
    )
    error = Diverged(str(bad.section.error(message, help=help)))
    error.statistics = statistics
    return error
