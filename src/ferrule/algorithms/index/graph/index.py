"""An approximate index that walks a graph of near neighbours."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ferrule.algorithms.index.approximate import ApproximateIndex, Request
from ferrule.algorithms.index.graph.build import assemble, build_graph, graph_bytes
from ferrule.algorithms.index.graph.extend import extend_graph
from ferrule.algorithms.index.recall_tuning import ladder
from ferrule.algorithms.index.rows import StoredRows, check_row_count, indexing, own_rows
from ferrule.algorithms.index.segment import Segment
from ferrule.algorithms.index.snapshot import Snapshot
from ferrule.algorithms.index.storage.contents import Contents
from ferrule.algorithms.index.storage.saving import Sections
from ferrule.core.arguments import whole_number
from ferrule.core.context import CallContext, DeviceSpec, Memory
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.results import Neighbors
from ferrule.core.sizing import require_memory
from ferrule.errors import InputError
from ferrule.ops.common.best import Best
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.metrics import parse_metric
from ferrule.ops.common.refine import PreparedSearch
from ferrule.ops.graph import beam_search, plan, widest_useful_beam
from ferrule.ops.graph.cpu import prepare_search
from ferrule.ops.graph.structure import Graph
from ferrule.runtime import Stream


class GraphIndex(ApproximateIndex[Graph]):
    """Links each row to its near neighbours, and searches by following the links. See `build`."""

    _KIND = "graph"
    _KNOB = "beam"

    @classmethod
    def build(
        cls,
        data: Any,
        *,
        metric: str = "euclidean",
        degree: int = 32,
        seed: int = 0,
        device: DeviceSpec = "auto",
        memory: Memory = None,
        progress: Progress = False,
        stream: Stream | None = None,
    ) -> Self:
        """Copies `data` to the device, and gives each distinct row `degree` links (4 to 128).

        `memory` limits the index and its searches together.
        """
        kind, seed = parse_metric(metric), whole_number(seed, "seed", least=0)
        degree = whole_number(degree, "degree")
        if not plan.LEAST_DEGREE <= degree <= plan.MOST_DEGREE:
            raise InputError(
                f"degree is {degree}, but must be from {plan.LEAST_DEGREE} to {plan.MOST_DEGREE}. "
                "The default, 32, suits most data."
            )
        with CallContext(
            data, device=device, memory=memory, progress=progress, stream=stream
        ) as call:
            loader = ChunkLoader(call, call.sources[0])
            check_row_count(loader)
            extra = graph_bytes(call.stream, loader.rows, loader.width, degree, building=True)
            rows = own_rows(loader, kind, extra)
            return cls._built(
                call, _segment(rows, build_graph(call, rows, degree, seed)), seed=seed
            )

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        where: Any = None,
        exclude: Any = None,
        beam: int | None = None,
        recall: float | None = None,
        device: DeviceSpec = "auto",
        memory: Memory = None,
        progress: Progress = False,
        stream: Stream | None = None,
    ) -> Neighbors:
        """About the `k` nearest rows to each query, with their true distances.

        Give the `recall` to reach (0.95 if neither is given), or the `beam`: how many of the best
        nodes a search keeps exploring, from `k` to 2,048. `where` and `exclude` are as in `knn`.
        """
        return self._search(
            queries, k, where, exclude, beam, recall,
            device=device, memory=memory, progress=progress, stream=stream,
        )  # fmt: skip

    def _find(
        self, call: CallContext, rows: StoredRows, structure: Graph, request: Request
    ) -> Best:
        return beam_search(call.stream, structure, rows.on_device, rows.lengths, *request)

    def _prepare(self, segment: Segment[Graph], k: int, effort: int) -> PreparedSearch:
        stream, values = self._device.streams[0], segment.rows.on_device
        return prepare_search(stream, segment.structure, values, k, effort, allowed=segment.allowed)

    def _bytes_per_query(self, structure: Graph, k: int, effort: int) -> int:
        return plan.walker_bytes(self.width) + k * Best.BYTES

    def _fixed_bytes(self, structure: Graph, filtered: bool) -> int:
        return filtered * structure.groups.filter_bytes

    def _efforts(self, stream: Stream, structure: Graph, k: int, passing: int) -> Sequence[int]:
        widest = widest_useful_beam(stream, passing, structure.degree)
        return ladder(k + 1, widest) if k < widest else []

    def _largest_k(self, structure: Graph) -> int:
        return plan.MOST_K

    def _tail_share(self, stream: Stream, structure: Graph) -> float:
        return for_device(stream, cpu=0.02, gpu=0.08)

    def _extended(
        self, call: CallContext, rows: StoredRows, held: Snapshot[Graph]
    ) -> Segment[Graph]:
        _require_room(call, rows, held.main.structure.degree, building=False)
        return _segment(rows, extend_graph(call, rows, held.main.structure))

    def _rebuilt(
        self, call: CallContext, rows: StoredRows, held: Snapshot[Graph]
    ) -> Segment[Graph]:
        degree = held.main.structure.degree
        _require_room(call, rows, degree, building=True)
        return _segment(rows, build_graph(call, rows, degree, held.settings.get("seed", 0)))

    def _details(self, structure: Graph) -> list[str]:
        return [f"degree {structure.degree}"]

    def _export(self, stream: Stream, main: Segment[Graph]) -> tuple[dict[str, int], Sections]:
        structure = main.structure
        sections: Sections = {"node_of": structure.node_of, "edges": structure.edges}
        return {"degree": structure.degree}, {**sections, "entries": structure.entries}

    @classmethod
    def _restore(cls, call: CallContext, contents: Contents) -> Segment[Graph]:
        degree = contents.setting("degree", plan.LEAST_DEGREE, plan.MOST_DEGREE)
        node_of = contents.array("node_of", np.int32, (contents.count,), (-1, contents.count))
        valid, sizes = contents.host_rows.valid, np.bincount(node_of[node_of >= 0])
        if ((node_of >= 0) != (True if valid is None else valid)).any() or not sizes.all():
            raise contents.damaged("section node_of does not pair the valid rows with the nodes")
        nodes = len(sizes)
        edges = contents.array("edges", np.int32, (nodes, degree), (-1, nodes))
        entries = contents.array("entries", np.int32, (None,), (0, nodes))
        if not min(nodes, 1) <= len(entries) <= nodes:
            raise contents.damaged(f"it has {len(entries):,} entries for {nodes:,} nodes")
        extra = graph_bytes(call.stream, contents.count, contents.width, degree, building=False)
        rows, stream = contents.rows(call, extra), call.stream
        return _segment(rows, assemble(stream, rows, node_of, stream.upload(edges), entries))


def _segment(rows: StoredRows, graph: Graph) -> Segment[Graph]:
    return Segment.over(rows, graph, graph.nbytes)


def _require_room(call: CallContext, rows: StoredRows, degree: int, building: bool) -> None:
    size = graph_bytes(call.stream, rows.count, rows.width, degree, building)
    require_memory(call, size, indexing(rows.loader(call)))
