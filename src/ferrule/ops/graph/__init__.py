"""A fixed-degree neighbour graph over distinct rows: linking its nodes, and searching it."""

from ferrule.ops.common.dispatch import dispatch, for_device
from ferrule.ops.graph import cpu, gpu, plan
from ferrule.runtime import Stream

# The codes of the `chosen` rows, which must be valid. No returned distance comes from them.
quantize_nodes = dispatch(cpu=cpu.quantize_nodes, gpu=gpu.quantize_nodes)

# The graph with what its device scans in place of many entries. A GPU scans them whole.
sketch_entries = dispatch(cpu=cpu.sketch_entries, gpu=lambda stream, graph: graph)

# The best `k` rows that each query's walk meets. An invalid query gets only padding.
# `allowed` is a byte for each row. `hidden` names a row for each query, whose node is treated as
# absent unless it has other rows. With `pinned`, a GPU writes its answer to host memory.
beam_search = dispatch(cpu=cpu.beam_search, gpu=gpu.beam_search)


def widest_useful_beam(stream: Stream, rows: int, degree: int) -> int:
    """The beam at which a walk costs about as much as an exact search of so many rows."""
    rows_per_edge = for_device(stream, cpu=cpu.ROWS_PER_EDGE, gpu=gpu.ROWS_PER_EDGE)
    return min(plan.MOST_BEAM, rows // (rows_per_edge * degree))
