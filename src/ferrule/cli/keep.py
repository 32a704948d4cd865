"""`--keep`: names that need only be columns of one side of a search."""

import contextlib
from collections.abc import Sequence

import pyarrow as pa

from ferrule.core import kept
from ferrule.errors import InputError
from ferrule.tables import Source
from ferrule.tables.writers.writer import writes_cells


class Kept(kept.Kept):
    """Reads the columns at once, so that a wrong name is refused before the work begins."""

    def __init__(self, names: Sequence[str] | None, output: str | None, **sources: Source) -> None:
        as_text = writes_cells(output)
        sides: dict[str, dict[str, pa.ChunkedArray]] = {side: {} for side in sources}
        for name in names or ():
            found = {}
            for source in set(sources.values()):
                with contextlib.suppress(InputError):
                    found[source] = source.kept([name], as_text)
            if not found:
                [*sources.values()][-1].kept([name])  # Its error lists the choices.
            for side, source in sources.items():
                sides[side] |= found.get(source, {})
        super().__init__(names or (), **sides)
