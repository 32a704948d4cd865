"""Step two of a search: an inexact product that drops only rows which provably cannot matter."""

from ferrule.ops.common.dispatch import for_device
from ferrule.ops.exact.batch import Precision
from ferrule.ops.exact.scan.candidates import Candidates
from ferrule.ops.exact.scan.cpu import CpuCandidates
from ferrule.ops.exact.scan.gpu import GpuCandidates
from ferrule.ops.exact.scan.plan import ScanShape
from ferrule.runtime import Stream

_PAIR_OVERHEAD = 64  # listing and merging a pair costs about as much as reading this many elements


def candidates_for(stream: Stream) -> type[Candidates]:
    return for_device(stream, cpu=CpuCandidates, gpu=GpuCandidates)


def shape_for(stream: Stream, tiles: int, width: int, precision: Precision, k: int) -> ScanShape:
    return ScanShape(candidates_for(stream).resident_blocks(stream), tiles, width, precision, k)


def most_working_bytes(stream: Stream) -> int:
    return candidates_for(stream).MOST_WORKING_BYTES


def rescan_pairs(stream: Stream, width: int) -> int:
    """How many pairs can be refined in the time that a rescan takes."""
    kind = candidates_for(stream)
    return kind.RESCAN_ELEMENTS // (width + -width % kind.WIDTH_STEP + _PAIR_OVERHEAD)
