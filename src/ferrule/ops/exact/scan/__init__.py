"""Step two of a search: an inexact product that drops only rows which provably cannot matter."""

from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.float64 import float64_cost
from ferrule.ops.common.kernels import padded_width
from ferrule.ops.exact.batch import Precision
from ferrule.ops.exact.scan import cpu_plan, gpu
from ferrule.ops.exact.scan.plan import ScanShape
from ferrule.runtime import Stream

_PAIR_OVERHEAD = 64  # listing and merging a pair costs about as much as reading this many elements


def shape_for(stream: Stream, tiles: int, width: int, precision: Precision, k: int) -> ScanShape:
    blocks = for_device(stream, cpu=lambda _: 0, gpu=gpu.resident_blocks)(stream)
    return ScanShape(blocks, tiles, width, precision, k)


def most_working_bytes(stream: Stream) -> int:
    return for_device(stream, cpu=cpu_plan.MOST_WORKING_BYTES, gpu=gpu.MOST_WORKING_BYTES)


def rescan_pairs(stream: Stream, width: int) -> int:
    """How many pairs a GPU can refine in the time that a rescan takes."""
    elements = padded_width(width) * float64_cost(stream)
    return gpu.RESCAN_ELEMENTS // (elements + _PAIR_OVERHEAD)
