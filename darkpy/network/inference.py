"""From images to a net's output, a few images at a time; and to any layer's output, on request."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from darkpy.config import NetOptions
from darkpy.engine.checked import edited
from darkpy.engine.program import Program, Workspace
from darkpy.engine.runtime.target import round_up
from darkpy.errors import DarkpyError
from darkpy.layers.layer import Heads, Layer
from darkpy.layers.param import Version
from darkpy.layers.table import KINDS
from darkpy.network.inputs import Images, Input, normalise_images
from darkpy.network.loops import forward_network, running_eagerly
from darkpy.network.parameters import Parameters
from darkpy.network.tracing import trace_forward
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
        self, heads: Heads, net: NetOptions, parameters: Parameters, threads: int, plain: bool,
        at_once: int,
    ) -> None:  # fmt: skip
        self.heads, self.layers, self.shape = heads, heads.net, heads.shape
        self.parameters, self.threads, self.plain = parameters, threads, plain
        self.input, self.at_once = Input(self.layers[0], net.input), at_once
        self.workspace, self.precision = Workspace(), net.engine.precision
        self.rows = np.arange(at_once)
        self.programs: dict[int, Program] = {}  # by the images that they have room for
        self.ready: dict[int, Program] = {}  # by any number of images; their weights are packed
        self.version = Version(-1, -1)  # the net's, as those two know it

    def output(self, images: Images) -> Tensor:
        count, run = len(images.array), self.run_eagerly if self.plain else self.run_compiled
        result = np.empty((count, *self.shape), np.float32)
        if 0 < count <= self.at_once:  # For a small net, the loop below would add a twentieth.
            self.heads.join(run(images, self.rows[:count]), result)
            return result
        for first in range(0, count, self.at_once):
            part = result[first : first + self.at_once]
            self.heads.join(run(images, first + self.rows[: len(part)]), part)
        return result

    def maps(self, images: Images) -> Tensor:
        """The last layer's output as (n, C, H, W), even if it is one pixel."""
        return self.output(images).reshape(len(images.array), *self.layers[-1].shape)

    def run_eagerly(self, images: Images, rows: np.ndarray) -> list[Tensor]:
        """The maps of each head, for images[rows]."""
        self.parameters.initialise()
        layers = [layer.copy() for layer in self.layers]  # a backward pass may still be due
        with running_eagerly(self.threads):
            outputs = forward_network(layers, normalise_images(images, rows), training=False)
        return [outputs[head.index] for head in self.heads.layers]

    def run_compiled(self, images: Images, rows: np.ndarray) -> list[Tensor]:
        """The same maps, which the next run overwrites."""
        count, version = len(rows), self.parameters.version
        if self.version.number != version.number:
            if self.version.settings != version.settings:
                self.programs = {}
            self.version, self.ready = Version(version.number, version.settings), {}
        program = self.ready.get(count) or self.prepare(count)
        program.feeder.fill(images.array, images.planar, rows, images.normalisation)
        program.tape.run()
        results = program.results
        return results if len(results[0]) == count else [maps[:count] for maps in results]

    def prepare(self, count: int) -> Program:
        """A program with room for so many images, and with its weights packed."""
        room = count
        if not edited() and all(x.kind in KINDS for x in self.layers):  # Other code might notice.
            # Rounding up by at most a quarter keeps the programs few, whatever callers ask for.
            room = round_up(count, 1 << max(count.bit_length() - 3, 0))
        if room not in self.ready:
            program = self.programs[room] = self.programs.get(room) or self.compile(room)
            self.parameters.initialise()
            program.setup.run()
            self.ready[room] = program
        return self.ready.setdefault(count, self.ready[room])

    def compile(self, count: int) -> Program:
        trace, _, outputs = trace_forward(self.layers, count, self.threads)
        results = [outputs[head.index] for head in self.heads.layers]
        return Program(
            trace, self.threads, results, workspace=self.workspace, precision=self.precision
        )


class LatestImages:
    """The images of the latest inference, from which `layer.output` is worked out on request.

    Inference itself keeps no layer's output, since that would take memory and time.
    """

    def __init__(self, version: Version) -> None:
        self.version, self._is_joining = version, False
        self.forget()

    def forget(self) -> None:
        self._parts: list[Images] = []
        self._bytes = 0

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
        if not self._is_joining:
            self.forget()
        self._bytes, self._seen_version = self._bytes + images.array.nbytes, self.version.number
        if self._bytes <= MOST_BYTES:  # It keeps a copy, since the caller may refill the array.
            self._parts.append(Images(images.array.copy(), images.planar, images.normalisation))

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
