"""Step two of a search: an inexact product that drops only rows which provably cannot matter."""

from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.float64 import float64_cost
from ferrule.ops.exact.batch import Precision
from ferrule.ops.exact.scan import cpu_plan
from ferrule.ops.exact.scan.candidates import Candidates
from ferrule.ops.exact.scan.gpu import GpuCandidates
from ferrule.ops.exact.scan.plan import ScanShape
from ferrule.runtime import Stream

_PAIR_OVERHEAD = 64  # listing and merging a pair costs about as much as reading this many elements


def candidates_for(stream: Stream) -> type[Candidates]:
    return GpuCandidates


def shape_for(stream: Stream, tiles: int, width: int, precision: Precision, k: int) -> ScanShape:
    blocks = for_device(stream, cpu=lambda _: 0, gpu=GpuCandidates.resident_blocks)(stream)
    return ScanShape(blocks, tiles, width, precision, k)


def most_working_bytes(stream: Stream) -> int:
    return for_device(stream, cpu=cpu_plan.MOST_WORKING_BYTES, gpu=GpuCandidates.MOST_WORKING_BYTES)


def rescan_pairs(stream: Stream, width: int) -> int:
    """How many pairs a GPU can refine in the time that a rescan takes."""
    kind = GpuCandidates
    elements = (width + -width % kind.WIDTH_STEP) * float64_cost(stream)
    return kind.RESCAN_ELEMENTS // (elements + _PAIR_OVERHEAD)
