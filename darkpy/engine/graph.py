"""A trace while it is rewritten: its nodes in order, and who reads each."""

from collections import defaultdict
from collections.abc import Sequence

from darkpy.engine.trace import Node


class Graph:
    def __init__(self, nodes: list[Node], results: Sequence[Node], kept: Sequence[Node]) -> None:
        """`results` are stored. What is `kept` can be looked at, and may be computed only then."""
        self.results = [
            Node("result", (node,), node.shape, node.label, None, True) for node in results
        ]
        self.nodes, self.kept = [*nodes, *self.results], set(kept)
        self.tidy()

    def tidy(self) -> None:
        """After a rewrite: skip nodes that became the `same` as another, drop those that nothing
        needs, and put each new node just before its first reader."""
        needed = {node for node in self.nodes if node.has_effect} | self.kept
        waiting = list(needed)
        while waiting:
            node = waiting.pop()
            node.args = tuple(map(original, node.args))
            waiting += set(node.inputs) - needed
            needed.update(node.inputs)
        self.kept |= set(map(original, self.kept))

        self.position: dict[Node, int] = {}
        self.readers: dict[Node, list[Node]] = defaultdict(list)
        for node in filter(needed.__contains__, self.nodes):
            self._place(node)
        self.nodes = list(self.position)

    def _place(self, node: Node) -> None:
        if node not in self.position:
            for source in node.inputs:
                self._place(source)
                self.readers[source].append(node)
            self.position[node] = len(self.position)

    def reader(self, node: Node, op: str) -> Node | None:
        """The first operation of this kind that reads the node."""
        return next((reader for reader in self.readers[node] if reader.op == op), None)

    def sole_reader(self, node: Node) -> Node | None:
        readers = self.readers[node]
        return readers[0] if len(readers) == 1 and node not in self.kept else None


def original(node: Node) -> Node:
    while isinstance(node, Node) and node.op == "same":
        node = node.args[0]
    return node
