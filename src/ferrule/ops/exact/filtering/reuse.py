"""An index's quantized rows remember how the last filter readied them, for the next on its keys."""

from dataclasses import replace

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.pair_filter import PairFilter
from ferrule.ops.exact.batch import QuantizedRows
from ferrule.ops.exact.filtering.plan import Layout


def remember(rows: QuantizedRows, pairs: PairFilter, readied: QuantizedRows) -> None:
    """One copy in the order of the keys is kept, and one set of keys in the rows' own order."""
    if readied.keys is not None:
        keys = [test.keys for test in pairs.tests]
        rows.readied[readied.keys.lead is not None] = keys, replace(readied, readied={})


def recall(
    rows: QuantizedRows, pairs: PairFilter, layout: Layout, in_order: bool
) -> QuantizedRows | None:
    """Rows that serve this filter. `in_order` says that it would pay to order them anew."""
    for keys, readied in filter(None, (rows.readied.get(True), rows.readied.get(False))):
        old = readied.keys
        if old is None or [*map(_identity, keys)] != [_identity(t.keys) for t in pairs.tests]:
            continue
        alike = len(old.edges) <= 4 * len(layout.edges) and len(layout.edges) <= 4 * len(old.edges)
        if not in_order if old.lead is None else old.lead == layout.lead and alike:
            return replace(readied, keys=old._replace(share=layout.share, rest=layout.rest))
    return None


def held_bytes(rows: QuantizedRows) -> int:
    """The device memory of what the rows remember."""
    total = 0
    for ordered, (_, own) in list(rows.readied.items()):
        copy = (own.codes, own.terms, own.tile_terms, own.lengths) if ordered else ()
        parts = (own.keys and own.keys.by_position, *copy)
        total += sum(part.nbytes for part in parts if part is not None)
    return total


def _identity(keys: HostArray) -> object:
    """An index never changes a column, and no address is used again while its keys are held."""
    return keys.__array_interface__["data"][0], keys.shape, keys.dtype
