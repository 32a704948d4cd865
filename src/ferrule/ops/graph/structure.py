"""What a graph consists of on its device."""

from dataclasses import dataclass
from typing import NamedTuple

from ferrule.ops.common.identical.groups import Groups
from ferrule.ops.exact.batch import QuantParams
from ferrule.runtime import Array


class NodeCodes(NamedTuple):
    """The int8 codes that guide a walk, and each node's step and bias (NodeTerms in walker.cuh)."""

    codes: Array
    terms: Array


@dataclass(frozen=True, slots=True)
class Graph:
    """Nodes are the distinct rows. Walks start from the best of the `entries`."""

    edges: Array  # nodes x degree; -1 pads where there are too few nodes
    entries: Array
    node_of: Array  # by row; -1 for a skipped row
    groups: Groups  # the identical rows that each node stands for
    params: QuantParams
    nodes: NodeCodes
    entry_nodes: NodeCodes
    entry_sketches: NodeCodes | None = None  # on the CPU, where the entries are many

    @property
    def degree(self) -> int:
        return self.edges.shape[1]

    @property
    def nbytes(self) -> int:
        parts = [self.edges, self.entries, self.node_of, self.params.centre, *self.groups]
        parts += self.entry_sketches or ()
        return sum(p.nbytes for p in (*parts, *self.nodes, *self.entry_nodes) if p is not None)
