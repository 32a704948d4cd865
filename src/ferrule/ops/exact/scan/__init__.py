"""Step two of a search: an inexact product that drops only rows which provably cannot matter."""

from ferrule.ops.common.kernels import on_gpu, padded_width
from ferrule.ops.common.mainloop import mainloop_for
from ferrule.ops.exact.batch import Precision
from ferrule.ops.exact.scan.candidates import Candidates
from ferrule.ops.exact.scan.cpu import CpuCandidates
from ferrule.ops.exact.scan.gpu import GpuCandidates
from ferrule.ops.exact.scan.plan import Shape
from ferrule.runtime import Stream


def candidates_for(stream: Stream) -> type[Candidates]:
    return GpuCandidates if on_gpu(stream) else CpuCandidates


def shape_for(stream: Stream, tiles: int, width: int, precision: Precision, k: int) -> Shape:
    blocks = mainloop_for(stream.device).blocks(stream.device) if on_gpu(stream) else 0
    return Shape(blocks, tiles, width, precision, k)


def most_working_bytes(stream: Stream) -> int:
    """More working memory than this makes no search faster."""
    return 1536 << 20 if on_gpu(stream) else 384 << 20


def rescan_pairs(stream: Stream, width: int) -> int:
    """How many pairs can be decided in the time it takes to round some rows anew."""
    # Listing and merging a pair costs about as much as reading 64 more elements.
    if on_gpu(stream):
        return 4_500_000_000 // (padded_width(width) + 64)
    return 20_000_000 // (width + 64)
