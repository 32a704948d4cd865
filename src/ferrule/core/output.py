"""A search's table, written while the search goes on."""

import copy
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, cast

from ferrule.core.kept import NOTHING_KEPT, Kept, Sink, pair_columns
from ferrule.core.results import Matches, Neighbors
from ferrule.errors import InputError
from ferrule.ops.common.metrics import counts_bits
from ferrule.tables import Source, open_source, open_writer
from ferrule.tables.blocks import blocks
from ferrule.tables.notices import warn
from ferrule.tables.stores import is_url, locate
from ferrule.tables.writers.writer import writes_cells

OutputPath = str | os.PathLike[str]

_BLOCK_LINES, _BLOCK_BYTES = 1 << 21, 256 << 20


def write_results(results: Iterator[Neighbors | Matches], sink: Sink, kept: Kept) -> int:
    """Returns the number of lines. `kept` joins the columns that the results keep themselves."""
    count = 0
    with closing(cast(Generator[Neighbors | Matches, None, None], results)) as found:
        for result in found:
            own, bare = result._ids.kept, copy.copy(result)
            bare._ids = result._ids._replace(kept=NOTHING_KEPT)
            table = bare.to_arrow()
            kept.followed_by(own).write(table, sink)
            count += table.num_rows
    return count


def block_by_block(
    search: Callable[[Source], Neighbors], queries: Source, k: int
) -> Iterator[Neighbors]:
    """`search` of a few queries at a time. Its results number them as the whole source does."""
    row_bytes = queries.width * queries.dtype.itemsize
    for block in blocks(queries, max(1, min(_BLOCK_LINES // max(k, 1), _BLOCK_BYTES // row_bytes))):
        result = search(block)
        result._first_query = block.first_row
        result._ids = result._ids._replace(queries=queries.ids())
        yield result


def as_returned(output: OutputPath) -> Path | str:
    """A URL stays text, because a `Path` would lose one of its slashes."""
    if not isinstance(output, str | os.PathLike):
        raise InputError(f"output is a {type(output).__name__}, but must be a path or a URL.")
    return output if isinstance(output, str) and is_url(output) else Path(output).expanduser()


def search_to_file(
    search: Callable[..., Iterator[Neighbors | Matches]],
    data: Any,
    queries: Any,
    output: OutputPath,
    **how: Any,
) -> Path | str:
    path = as_returned(output)
    with ExitStack() as resources:
        rows = asked = resources.enter_context(open_source(data, packed=counts_bits(how["metric"])))
        if queries is not None:
            asked = resources.enter_context(open_source(queries, like=rows))
        kept = pair_columns(asked, rows, writes_cells(output))
        rows.keep = asked.keep = ()  # They are read once, in the form that suits the file.
        inputs = [*rows.files, *asked.files]
        if isinstance(excluded := how.get("exclude"), str | os.PathLike):
            inputs.append(locate(excluded))
        count = asked.rows if asked.resident is not None else asked.count_rows()
        with open_writer(output, inputs=inputs, queries=count) as writer:
            write_results(search(rows, None if queries is None else asked, **how), writer, kept)
    for notice in writer.notices:
        warn(notice.replace("; --raw writes text unchanged", ""), UserWarning)
    return path
