"""A trace made ready to run: rewritten, lowered, and recorded on a tape."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from darkpy.engine import rewrite
from darkpy.engine.kernels import quantise
from darkpy.engine.kernels.feed import Feeder
from darkpy.engine.lowering import Lowering
from darkpy.engine.lowering.context import as_array
from darkpy.engine.runtime import replay
from darkpy.engine.trace import Trace


@dataclass
class Workspace:
    """What the inference programs of one net share: they never run at the same time."""

    buffers: list[Any] = field(default_factory=list)
    packed_weights: dict[Hashable, Any] = field(default_factory=dict)


class Program:
    def __init__(
        self,
        trace: Trace,
        threads: int,
        results: Sequence[Any] = (),
        kept: Sequence[Any] = (),
        workspace: Workspace | None = None,
        precision: int = 32,
    ) -> None:
        """Each run fills the symbols in `results`. `look_at` gives those that are `kept`.

        With a workspace the program is for inference: all that depends on the weights alone goes on
        the `setup` tape, which must be run again when they have changed.
        """
        graph = rewrite.Graph(trace.nodes, [x.read() for x in results], [x.read() for x in kept])
        rewrite.simplify(graph)
        precision = precision if quantise.IS_FASTER else 32
        rewrite.fuse(graph, workspace is not None, precision, threads)
        lowering = Lowering(graph)
        with replay.record(threads) as self.setup, replay.record(threads) as self.tape:
            self.tape.precision = precision
            if workspace:
                self.tape.buffers, self.tape.packed = workspace.buffers, workspace.packed_weights
                self.tape.setup = None if any(n.op == "store" for n in graph.nodes) else self.setup
            lowering.record()
        self.methods = lowering.methods
        self.results = [self.tape.unleased(lowering.values[node]) for node in graph.results]
        self._kept = {symbol.node: lowering.values[symbol.node] for symbol in kept}
        images = next((node for node in graph.nodes if node.op == "images"), None)
        self.feeder = Feeder(lowering.notes[images] if images else None, threads)

    def look_at(self, symbol: Any) -> np.ndarray:
        """A copy of the numbers that a kept symbol had in the latest run."""
        with replay.run_now():
            values = self._kept[symbol.node].values()
        return as_array(values, symbol.shape).copy()
