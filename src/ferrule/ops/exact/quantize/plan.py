"""Chooses the scale and the precision from a sample. These choices only ever affect speed."""

import math
import os
from collections.abc import Sequence

from ferrule.errors import InputError
from ferrule.ops.common.kernels import padded_width
from ferrule.ops.exact.batch import Precision, code_bytes

MOST_SAMPLES = 512  # as in params.cu
PILOT_ROWS = 64  # the samples that stand in for queries

# Below this many rows a scan is so short that halving it cannot pay for more candidates.
_FEWEST_INT8_ROWS = 32768
# Refining one candidate takes about as long as int8 saves on this many rows. By their data
# sheets, so it does on cards with slow float64: their tensor cores are slower in like measure.
_ROWS_PER_CANDIDATE = 1100


def sample_size(count: int, width: int) -> int:
    return min(count, MOST_SAMPLES, max(16, (1 << 19) // padded_width(width)))


def scale_for(squared_norms: Sequence[float]) -> float:
    """A power of two that brings the typical centred norm near 1, far from float32's limits."""
    positive = sorted(square for square in squared_norms if square > 0)
    exponent = math.frexp(positive[len(positive) // 2])[1] // 2 if positive else 0
    return math.ldexp(1.0, min(-exponent, 400))


def forced_precision() -> str | None:
    """On the CPU, int16 stands in for float16."""
    forced = os.environ.get("FERRULE_SCAN_PRECISION")
    if forced and forced not in ("int8", "float16"):
        raise InputError(f"FERRULE_SCAN_PRECISION is {forced!r}: use int8 or float16, or unset it")
    return forced


def settled_precision(count: int, width: int, k: float) -> Precision | None:
    """The precision, where it needs no look at the data."""
    if (forced := forced_precision()) == "int8":
        return "int8"
    same_size = code_bytes(width, "int8") == code_bytes(width, "float16")
    few = count < _FEWEST_INT8_ROWS * min(k, 1)
    return "float16" if forced or same_size or few else None


def precision_for(
    reports: Sequence[Sequence[float]], samples: int, count: int, width: int, k: float
) -> Precision:
    """int8, unless its wider margin would leave most pilots with too many candidates.

    A pilot reports its squared norm, its largest element, and its squared distances to its nearest
    and eighth nearest sample. Those two fit a power law for the number of rows within a distance.
    """
    affordable = math.log1p(count / _ROWS_PER_CANDIDATE / k)
    votes = 0
    for squared_norm, peak, nearest, eighth in reports:
        if not 0 < nearest < eighth:
            continue
        power = math.log(8) / math.log(eighth / nearest)
        # A tile's largest element is some 1.4 times a row's; rounding errors are uniform.
        error = 1.4 * peak / 127 * math.sqrt(width / 12)
        margin = 4 * math.sqrt(squared_norm) * error
        shrink = math.exp(min(max(math.log(k * samples / count) / power, -100), 0))
        votes += power * math.log1p(margin / nearest / shrink) <= affordable
    voters = sum(0 < report[2] < report[3] for report in reports)
    return "int8" if 2 * votes > voters else "float16"
