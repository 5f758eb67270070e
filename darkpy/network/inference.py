"""From images to a net's output, a few images at a time; and to any layer's output, on request."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from darkpy.config import NetOptions
from darkpy.engine.checked import edited
from darkpy.engine.program import Program, Workspace
from darkpy.engine.runtime.target import round_up
from darkpy.engine.trace import Trace
from darkpy.errors import DarkpyError
from darkpy.layers.layer import Heads, Layer
from darkpy.layers.param import Version
from darkpy.layers.table import KINDS
from darkpy.network.inputs import Images, input_of, normalisations, normalise_images
from darkpy.network.loops import forward_network, running_eagerly
from darkpy.network.parameters import Parameters
from darkpy.network.tracing import stand_in
from darkpy.ops import Tensor

FLOATS_AT_ONCE = 1 << 21  # of one layer's maps
MOST_IMAGES_AT_ONCE = 256
MOST_BYTES = 1 << 27  # of the latest images that are kept


def images_at_once(layers: list[Layer], threads: int) -> int:
    fit = FLOATS_AT_ONCE // max(layer.shape.size for layer in layers)
    return min(MOST_IMAGES_AT_ONCE, 1 << max(fit, threads, 4).bit_length() - 1)


class Inference:
    """Runs the layers of `heads`, which may be only a part of the net."""

    def __init__(
        self, heads: Heads, net: NetOptions, parameters: Parameters, threads: int, plain: bool
    ) -> None:
        self.heads, self.layers, self.ends, self.shape = heads, heads.net, heads.layers, heads.shape
        self.parameters, self.threads, self.plain = parameters, threads, plain
        self.input = input_of(self.layers[0], net.input)
        self.normalisations = normalisations(self.input)
        self.workspace, self.precision = Workspace(), net.engine.precision
        self.is_stock = not edited() and all(layer.kind in KINDS for layer in self.layers)
        self.settings = parameters.version.settings  # those that the programs hold
        self.programs: dict[int, Program] = {}  # by the number of images
        self.set_up_for: dict[int, int] = {}  # the version of the weights that each has packed

    def output(self, images: Images, at_once: int, mirror_too: bool = False) -> Tensor:
        count, run = len(images.array), self.run_eagerly if self.plain else self.run_compiled
        result = np.empty((count, *self.shape), np.float32)
        for first in range(0, count, at_once):
            rows = np.arange(first, min(first + at_once, count))
            mine = result[first : first + at_once]
            self.heads.join(run(images, rows), mine)
            if mirror_too:
                mirrored = np.empty_like(mine)
                self.heads.join(run(images.mirrored(rows), rows - first), mirrored)
                mine[:] = (mine + mirrored) / 2
        return result

    def maps(self, images: Images, at_once: int) -> Tensor:
        """The last layer's output as (n, C, H, W), even if it is one pixel."""
        return self.output(images, at_once).reshape(len(images.array), *self.layers[-1].shape)

    def run_eagerly(self, images: Images, rows: np.ndarray) -> list[Tensor]:
        """The maps of each end, for images[rows]."""
        self.parameters.initialise()
        layers = [layer.copy() for layer in self.layers]  # a backward pass may still be due
        with running_eagerly(self.threads):
            x = normalise_images(images, rows, self.input)
            outputs = forward_network(layers, x, training=False)
        return [outputs[end.index] for end in self.ends]

    def run_compiled(self, images: Images, rows: np.ndarray) -> list[Tensor]:
        """The same maps, which the next run overwrites."""
        version = self.parameters.version
        # Rounding up by at most a quarter keeps the programs few, whatever the caller asks for.
        count = round_up(len(rows), 1 << max(len(rows).bit_length() - 3, 0))
        count = count if self.is_stock else len(rows)  # other code might notice further images
        if self.settings != version.settings:
            self.settings, self.programs, self.set_up_for = version.settings, {}, {}
        program = self.programs.get(count) or self.compile(count)
        if self.set_up_for.get(count) != version.number:
            self.parameters.initialise()
            program.setup.run()
            self.set_up_for[count] = version.number
        program.feeder.fill(*images, rows, self.normalisations[images.array.dtype.char])
        program.tape.run()
        return [result[: len(rows)] for result in program.results]

    def compile(self, count: int) -> Program:
        trace = Trace()
        layers = [stand_in(layer, trace, self.threads) for layer in self.layers]
        x = trace.images(layers[0].input_shape.for_batch(count))
        outputs = forward_network(layers, x, training=False)
        results = [outputs[end.index] for end in self.ends]
        self.programs[count] = Program(
            trace, self.threads, results, workspace=self.workspace, precision=self.precision
        )
        return self.programs[count]


class LatestImages:
    """The images of the latest inference, from which `layer.output` is worked out on request.

    Inference itself keeps no layer's output, since that would take memory and time.
    """

    def __init__(self, version: Version) -> None:
        self.version = version
        self._is_joining = False
        self._parts: list[Images] = []
        self.forget()

    def forget(self) -> None:
        self._spare, self._parts, self._bytes = self._parts[:1], [], 0

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Count all passes in the block as one."""
        self.forget()
        self._is_joining = True
        try:
            yield
        finally:
            self._is_joining = False

    def add(self, images: Images) -> None:
        """Keep a copy, since the caller may refill the array."""
        if not self._is_joining:
            self.forget()
        self._bytes, self._seen_version = self._bytes + images.array.nbytes, self.version.number
        if self._bytes <= MOST_BYTES:
            new, spare = images.array, self._spare.pop().array if self._spare else np.empty(0)
            if (spare.shape, spare.dtype) != (new.shape, new.dtype):
                spare = np.empty_like(new)  # New memory costs more than the copying does.
            spare[...] = new
            self._parts.append(Images(spare, images.planar))

    def parts(self) -> list[Images]:
        if self._bytes > MOST_BYTES:
            raise DarkpyError(
                f"the latest pass had more than {MOST_BYTES >> 20} MB of images, so they were not "
                "kept\nhelp: to look at a layer's output, run fewer at once"
            )
        if not self._parts:
            raise DarkpyError("a layer has no output until the network has been run")
        if self._seen_version != self.version.number:
            raise DarkpyError("the weights have changed since the latest pass\nhelp: run it again")
        return self._parts
