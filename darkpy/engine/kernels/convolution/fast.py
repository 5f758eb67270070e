"""A convolutional layer's three products, each put as a correlation."""

from collections.abc import Callable
from dataclasses import replace

from darkpy.engine.kernels.convolution.correlate import Correlation
from darkpy.engine.kernels.convolution.filters import Filters
from darkpy.engine.kernels.convolution.phases import backward_phases, forward_phases
from darkpy.engine.kernels.maps import Maps
from darkpy.engine.kernels.strips import Part, Source
from darkpy.engine.kernels.window import Window
from darkpy.engine.runtime.memory import Floats


def convolve(
    x: Maps,
    filters: Filters,
    window: Window,
    training: bool,
    z: Floats | None,
    each_strip: Callable[[Part, Floats], None],
    row_step: int,
) -> str:
    """Fill z, if it is given, and show each strip of it to `each_strip` while it is in cache."""
    shape = (x.shape[0], *window.output(*x.shape[1:3]), filters.weights.shape[3])
    phases = forward_phases(window)
    return Correlation(x, filters, phases, shape, training, each_strip, z, None, row_step).record()


def convolve_backward(x: Maps, filters: Filters, window: Window, dz: Source) -> str:
    """Find the gradient of the weights, and send x its gradient if it wants one.

    Convolving dz with the flipped weights gives dx. Seen that way round, x takes the place of the
    output's gradient, so one strip of dz, read and transformed once, serves both products.
    """
    if not x.senders:
        return Correlation(x, filters, forward_phases(window), dz.shape, True, partner=dz).record()
    flipped, phases = replace(filters, backward=True), backward_phases(window)
    earlier, receive = x.gradient, x.receiver()
    touched = [x.gradient] if earlier is x.gradient else [earlier, x.gradient]
    return Correlation(
        dz, flipped, phases, x.shape, True, receive, partner=x, touched=touched
    ).record()
