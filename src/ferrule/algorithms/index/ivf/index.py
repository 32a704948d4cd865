"""An inverted-file index, flat or product-quantized."""

from collections.abc import Sequence
from typing import Any, Self

from ferrule.algorithms.index.approximate import ApproximateIndex, Request
from ferrule.algorithms.index.ivf import sections
from ferrule.algorithms.index.ivf.build import build_lists, rebuild_lists
from ferrule.algorithms.index.ivf.extend import extend_lists
from ferrule.algorithms.index.recall_tuning import ladder
from ferrule.algorithms.index.rows import StoredRows, check_row_count
from ferrule.algorithms.index.segment import Segment
from ferrule.algorithms.index.snapshot import Snapshot
from ferrule.algorithms.index.storage.contents import Contents
from ferrule.algorithms.index.storage.saving import Sections
from ferrule.core.arguments import whole_number
from ferrule.core.context import CallContext, DeviceSpec, Memory
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.results import Neighbors
from ferrule.errors import InputError
from ferrule.ops import ivf
from ferrule.ops.common.best import Best
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.gather import SHARING_BYTES
from ferrule.ops.common.metrics import parse_metric
from ferrule.ops.common.refine import PreparedSearch
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.cpu import prepare_search
from ferrule.ops.ivf.lists import InvertedLists
from ferrule.runtime import Stream


class IVFIndex(ApproximateIndex[InvertedLists]):
    """Sorts the rows into lists by k-means, and searches the lists nearest a query. See `build`."""

    _KIND, _KNOB = "ivf", "probes"

    @classmethod
    def build(
        cls,
        data: Any,
        *,
        metric: str = "euclidean",
        lists: int | None = None,
        code_bytes: int | None = None,
        seed: int = 0,
        device: DeviceSpec = "auto",
        memory: Memory = None,
        progress: Progress = False,
        stream: Stream | None = None,
    ) -> Self:
        """Indexes a copy of `data` in up to `lists` lists: by default, 4 x the root of its rows.

        With `code_bytes`, the device holds only a code of that size for each row, and the rows stay
        on the host. `memory` limits the index and its searches together.
        """
        kind, seed = parse_metric(metric), whole_number(seed, "seed", 0)
        lists = None if lists is None else whole_number(lists, "lists")
        parts = 0 if code_bytes is None else whole_number(code_bytes, "code_bytes")
        with CallContext(
            data, device=device, memory=memory, progress=progress, stream=stream
        ) as call:
            loader = ChunkLoader(call, call.sources[0])
            check_row_count(loader)
            if lists is not None and lists > (most := min(loader.rows, plan.MOST_LISTS)):
                raise InputError(
                    f"lists is {lists:,}, but {loader.rows:,} rows can have at most {most:,}. "
                    "Leave it out to let ferrule choose."
                )
            if parts > loader.width:
                raise InputError(
                    f"code_bytes is {parts}, but rows of width {loader.width} can have at most "
                    f"{loader.width}. An eighth of the width is a good start."
                )
            if loader.width > plan.MOST_WIDTH:
                raise InputError(
                    f"{loader.source.name} has width {loader.width:,}, but an IVFIndex takes at "
                    f"most {plan.MOST_WIDTH:,}. Use ExactIndex, or shorten the rows with pca."
                )
            main = _segment(*build_lists(loader, kind, lists, parts, seed))
            return cls._built(call, main, lists=lists or 0, seed=seed)

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        where: Any = None,
        exclude: Any = None,
        probes: int | None = None,
        recall: float | None = None,
        device: DeviceSpec = "auto",
        memory: Memory = None,
        progress: Progress = False,
        stream: Stream | None = None,
    ) -> Neighbors:
        """Most of the `k` nearest rows to each query, with their true distances.

        Give the share of true neighbours to find (`recall`, 0.95 by default) or the number of lists
        to visit (`probes`). The result's `tuning` tells what was used.
        `where` and `exclude` are as in `knn`.
        """
        return self._search(
            queries, k, where, exclude, probes, recall,
            device=device, memory=memory, progress=progress, stream=stream,
        )  # fmt: skip

    @property
    def lists(self) -> int:
        """The number of lists. Empty ones are dropped, so it can be lower than was asked for."""
        return self._open("lists").main.structure.count

    def _find(
        self, call: CallContext, rows: StoredRows, structure: InvertedLists, request: Request
    ) -> Best:
        return ivf.search(
            call.stream, structure, rows.values, rows.lengths, request.queries, request.k,
            min(request.effort, structure.count), request.allowed, request.pinned,
        )  # fmt: skip

    def _prepare(self, segment: Segment[InvertedLists], k: int, effort: int) -> PreparedSearch:
        stream, lists, values = self._device.streams[0], segment.structure, segment.rows.values
        probes = min(effort, lists.count)
        return prepare_search(stream, lists, values, k, probes, allowed=segment.allowed)

    def _bytes_per_query(self, structure: InvertedLists, k: int, effort: int) -> int:
        probes = min(effort, structure.count)
        capacity, candidates = structure.capacity(probes), structure.candidates(k, probes)
        row_bytes = self.width * self._outline.dtype.itemsize
        fetched = candidates * (row_bytes + SHARING_BYTES) if structure.parts else 0
        return plan.bytes_per_query(self.width, k, probes, capacity, candidates) + fetched

    def _fixed_bytes(self, structure: InvertedLists, filtered: bool) -> int:
        for_filter = structure.residuals.terms.nbytes + structure.groups.filter_bytes
        return plan.SCHEDULE_BYTES * structure.count + filtered * for_filter

    def _efforts(
        self, stream: Stream, structure: InvertedLists, k: int, passing: int
    ) -> Sequence[int]:
        scanned = ivf.sizes(stream).most_scanned(passing, structure.parts)
        most = min(int(scanned / structure.typical_size), structure.count)
        return ladder(1, most) if most else []

    def _largest_k(self, structure: InvertedLists) -> int:
        return plan.MOST_K

    def _tail_share(self, stream: Stream, structure: InvertedLists) -> float:
        if structure.parts:
            return 0.03  # a tail's rows are on the device, whole
        return for_device(stream, cpu=0.04, gpu=0.1)

    def _extended(
        self, call: CallContext, rows: StoredRows, held: Snapshot[InvertedLists]
    ) -> Segment[InvertedLists]:
        return _segment(rows, extend_lists(call, rows, held.main.structure, held.main.rows.count))

    def _rebuilt(
        self, call: CallContext, rows: StoredRows, held: Snapshot[InvertedLists]
    ) -> Segment[InvertedLists]:
        lists = min(held.settings.get("lists", 0), rows.count, plan.MOST_LISTS) or None
        parts, seed = held.main.structure.parts, held.settings.get("seed", 0)
        return _segment(rows, rebuild_lists(call, rows, lists, parts, seed))

    def _details(self, structure: InvertedLists) -> list[str]:
        codes = [f"{structure.parts} code bytes"] if structure.parts else []
        return [f"{structure.count:,} list{'s' * (structure.count != 1)}", *codes]

    def _export(
        self, stream: Stream, main: Segment[InvertedLists]
    ) -> tuple[dict[str, int], Sections]:
        return sections.export(stream, main.structure, main.rows.count)

    @classmethod
    def _restore(cls, call: CallContext, contents: Contents) -> Segment[InvertedLists]:
        return _segment(*sections.restore(call, contents))


def _segment(rows: StoredRows, lists: InvertedLists) -> Segment[InvertedLists]:
    return Segment.over(rows, lists, lists.nbytes)
