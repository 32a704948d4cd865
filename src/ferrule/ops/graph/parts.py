"""What a graph consists of on its device."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, on_gpu, run_on_cpu
from ferrule.ops.exact.batch import QuantParams
from ferrule.runtime import Array, Stream


class Codes(NamedTuple):
    """Vectors rounded to int8, and the step and bias of each (NodeTerms in walker.cuh)."""

    codes: Array
    terms: Array


class Members(NamedTuple):
    """The identical rows that each node stands for: a start and a count within `rows`."""

    spans: Array
    rows: Array

    @classmethod
    def of(cls, stream: Stream, node_of: RowIds) -> tuple["Members", RowIds]:
        """From each row's node, or -1. Also returns each node's lowest row."""
        usable = np.flatnonzero(node_of >= 0)
        counts = np.bincount(node_of[usable])
        rows = np.sort(node_of[usable].astype(np.int64) << 32 | usable).astype(np.int32)
        spans = np.stack([np.cumsum(counts) - counts, counts], axis=1).astype(np.int32)
        return cls(stream.upload(spans), stream.upload(rows)), rows[spans[:, 0]]

    def passing(self, stream: Stream, allowed: Array) -> "Members":
        """Only the rows that are `allowed`. A node may be left with none."""
        kept = Members(*(stream.empty(part.shape, np.int32) for part in self))

        def filter_members(
            spans: HostArray,
            rows: HostArray,
            allowed: HostArray,
            kept_spans: HostArray,
            kept_rows: HostArray,
        ) -> None:
            passes = allowed[rows].view(bool)
            kept_spans[:, 1] = counts = np.add.reduceat(passes, spans[:, 0], dtype=np.int32)
            kept_spans[:, 0] = np.cumsum(counts) - counts
            kept_rows[: counts.sum()] = rows[passes]

        if on_gpu(stream):
            kernel, nodes = gpu_kernel("filter_members"), len(self.spans)
            stream.launch(kernel, ceil_div(nodes, 8), 256, *self, nodes, allowed, *kept)
        else:
            run_on_cpu(stream, filter_members, reads=[*self, allowed], writes=kept)
        return kept


@dataclass(frozen=True, slots=True)
class Graph:
    """Nodes are the distinct rows. Walks start from the best of the `entries`."""

    edges: Array  # nodes x degree; -1 pads where there are too few nodes
    entries: Array
    node_of: Array  # by row; -1 for a skipped row
    members: Members
    params: QuantParams
    nodes: Codes
    entry_nodes: Codes

    @property
    def degree(self) -> int:
        return self.edges.shape[1]

    @property
    def nbytes(self) -> int:
        parts = self.edges, self.entries, self.node_of, self.params.centre
        return sum(part.nbytes for part in (*parts, *self.members, *self.nodes, *self.entry_nodes))


class Rows(NamedTuple):
    """The stored rows, and the lengths that kernels need under cosine."""

    values: Array
    lengths: Array | None
