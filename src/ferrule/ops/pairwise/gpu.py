"""Launches widen.cu, pairwise.cu and bits.cu."""

from ferrule.ops.common.kernels import ceil_div, gpu_kernel, subwarp_kernel, subwarp_lanes
from ferrule.ops.common.metrics import Metric
from ferrule.ops.pairwise.widened import TILE, Widened
from ferrule.runtime import Array, Stream

TERMS_PER_BLOCK = 1 << 36


def stored_width(stream: Stream, width: int) -> int:
    step = 4 * subwarp_lanes(width)
    return ceil_div(width, step) * step


def widen(stream: Stream, values: Array, metric: Metric, invalid: Array, wide: Array) -> None:
    rows, width = values.shape
    kernel = subwarp_kernel("widen", values.dtype, width)
    grid = len(wide) * subwarp_lanes(width) // 256  # whole tiles fill whole blocks
    stream.launch(kernel, grid, 256, metric, values, rows, width, invalid, wide)


def all_distances(stream: Stream, a: Widened, b: Widened, out: Array, first_column: int) -> None:
    own: dict[str, object]
    if a.metric.counts_bits:
        kernel = gpu_kernel("all_bit_distances")
        own = {"a_invalid": a.invalid, "b_invalid": b.invalid}
    else:
        defines = {"LANES": subwarp_lanes(a.width), "PRODUCT": int(a.metric.is_product)}
        kernel, own = gpu_kernel("all_distances", **defines), {"metric": a.metric}
    kernel(
        stream, ceil_div(a.rows, TILE) * ceil_div(b.rows, TILE), 256, 0, **own,
        a=a.values, a_count=a.rows, b=b.values, b_count=b.rows, width=a.width,
        distances=out, stride=out.shape[1], first_column=first_column,
    )  # fmt: skip
