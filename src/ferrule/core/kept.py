"""`keep=`: columns of the input, carried into a result's table by row number."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from ferrule.tables import Source, take

Columns = Mapping[str, pa.ChunkedArray]


class Kept:
    """Each keyword is a result's column of row numbers, and gives the columns that they count in.

    Columns for `row` keep their names. Others are prefixed, as in `neighbor_title`.
    """

    def __init__(self, order: Sequence[str] = (), /, **sides: Columns) -> None:
        names = dict.fromkeys([*order, *(name for columns in sides.values() for name in columns)])
        self._columns = [
            (side, name if side == "row" else f"{side}_{name}", columns[name])
            for name in names
            for side, columns in sides.items()
            if name in columns
        ]

    def beside(self, names: Iterable[str]) -> Iterator[tuple[str, str, pa.ChunkedArray]]:
        """Each column's side, its label in a table that has these `names`, and its values."""
        taken = set(names)
        for side, label, column in self._columns:
            while label in taken:
                label += "_"
            taken.add(label)
            yield side, label, column

    def add_to(self, table: pa.Table) -> pa.Table:
        for side, label, column in self.beside(table.column_names):
            table = table.append_column(label, take(column, table[side]))
        return table


NOTHING_KEPT = Kept()


def pair_columns(queries: Source, rows: Source) -> Kept:
    """What both sides of a search keep."""
    if not queries.keep and not rows.keep:
        return NOTHING_KEPT
    of_rows = rows.kept()
    return Kept(query=of_rows if queries is rows else queries.kept(), neighbor=of_rows)
