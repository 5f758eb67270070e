"""A convolution's three products, each put as a correlation."""

from dataclasses import replace

from darkpy.engine.kernels.convolution import subconvolutions
from darkpy.engine.kernels.convolution.correlate import Correlation
from darkpy.engine.kernels.convolution.filters import Filters
from darkpy.engine.kernels.strips import Sink, Source
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime.memory import Floats


def convolution(
    x: Source, filters: Filters, window: Window, z: Floats | None, sink: Sink
) -> Correlation:
    """Once recorded, it fills z, if that is given, and hands each strip to the sink."""
    shape = (x.shape[0], *window.output(*x.shape[1:3]), filters.weights.shape[3])
    return Correlation(x, filters, subconvolutions.forward(window), shape, sink, z)


def convolve_backward(
    x: Source, filters: Filters, window: Window, dz: Source, sink: Sink | None
) -> None:
    """Find the gradient of the weights, and hand each strip of dx to the sink, if there is one.

    Convolving dz with the flipped weights gives dx. Seen that way round, x takes the place of the
    output's gradient, so one strip of dz, read and transformed once, serves both products.
    """
    if sink is None:
        forward = subconvolutions.forward(window)
        Correlation(x, filters, forward, dz.shape, partner=dz).record()
        return
    flipped, backward = replace(filters, backward=True), subconvolutions.backward(window)
    Correlation(dz, flipped, backward, x.shape, sink, partner=x).record()
