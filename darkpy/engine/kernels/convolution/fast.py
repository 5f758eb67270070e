"""A convolution's three products, each put as a correlation. Each returns its method's name."""

from dataclasses import replace

from darkpy.engine.kernels.convolution import subconvolutions
from darkpy.engine.kernels.convolution.correlate import Correlation
from darkpy.engine.kernels.convolution.filters import Filters
from darkpy.engine.kernels.strips import Sink, Source
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime.memory import Floats


def convolve(x: Source, filters: Filters, window: Window, z: Floats | None, sink: Sink) -> str:
    """Fill z, if it is given, and hand each strip of it to the sink while it is in cache."""
    shape = (x.shape[0], *window.output(*x.shape[1:3]), filters.weights.shape[3])
    return Correlation(x, filters, subconvolutions.forward(window), shape, sink, z).record()


def convolve_backward(
    x: Source, filters: Filters, window: Window, dz: Source, sink: Sink | None
) -> str:
    """Find the gradient of the weights, and hand each strip of dx to the sink, if there is one.

    Convolving dz with the flipped weights gives dx. Seen that way round, x takes the place of the
    output's gradient, so one strip of dz, read and transformed once, serves both products.
    """
    if sink is None:
        forward = subconvolutions.forward(window)
        return Correlation(x, filters, forward, dz.shape, partner=dz).record()
    flipped, backward = replace(filters, backward=True), subconvolutions.backward(window)
    return Correlation(dz, flipped, backward, x.shape, sink, partner=x).record()
