"""Pure planning: how a search divides its memory between rows, queries and working lists."""

from typing import NamedTuple

from ferrule.ops.common.mainloop import TILE_ROWS

# A scan entry names its rows in 24 bits of chunks of eight.
MOST_ROWS_AT_ONCE = 1 << 27
# With all rows in memory, larger groups of queries gain nothing and delay the output.
_MOST_QUERIES_AT_ONCE = 1 << 17


class Needs(NamedTuple):
    """Sizes in bytes, and the counts they are multiplied by."""

    rows: int
    chosen: int  # rows that pass the filter
    stored_row: int  # 0 if the rows are on the device already
    quantized_row: int  # 0 if they are rounded already
    fixed: int
    queries: int
    stored_query: int
    answer: int  # per query
    least_work: int
    most_work: int
    queries_are_rows: bool = False

    @property
    def resident(self) -> int:
        """What it takes to hold all rows at once. Rounding keeps a length for every row."""
        unchosen = 8 * (self.rows - self.chosen) if self.quantized_row else 0
        return (
            self.fixed + self.rows * self.stored_row + self.chosen * self.quantized_row + unchosen
        )

    @property
    def wanted(self) -> int:
        return self.resident + self.most_work + self.queries * (self.stored_query + self.answer)

    def per_query(self, resident: bool) -> int:
        """Stored queries and rows count twice: one buffer fills while the other is used."""
        return self.answer + (0 if resident and self.queries_are_rows else 2 * self.stored_query)

    @property
    def least_streaming(self) -> int:
        chunk = min(self.rows, TILE_ROWS) * (2 * self.stored_row + self.quantized_row)
        return self.fixed + chunk + self.least_work + self.per_query(False)

    @property
    def least_resident(self) -> int:
        return self.resident + self.least_work + self.per_query(True)

    @property
    def least(self) -> int:
        if self.rows > MOST_ROWS_AT_ONCE:
            return self.least_streaming
        return min(self.least_streaming, self.least_resident)


class Division(NamedTuple):
    rows: int  # at a time
    queries: int  # at a time
    work: int  # bytes


def divide(needs: Needs, limit: int) -> Division:
    """Shares out `limit` bytes, which must be at least `needs.least`."""
    spare = limit - needs.least_resident
    # Holding all rows is not worth it if that leaves next to nothing to search them with.
    roomy = spare >= min(needs.most_work, limit // 8) or limit < needs.least_streaming
    resident = needs.rows <= MOST_ROWS_AT_ONCE and (roomy or not needs.quantized_row)
    rows = needs.rows
    if not resident:
        spare, per_row = limit - needs.least_streaming, 2 * needs.stored_row + needs.quantized_row
        others = needs.most_work + needs.queries * needs.per_query(False)
        more = min(max(spare // 2, spare - others) // per_row, MOST_ROWS_AT_ONCE - TILE_ROWS)
        rows = min(needs.rows, TILE_ROWS + more)
        spare -= more * per_row
    per_query = needs.per_query(resident)
    # Streamed rows are read again for every group of queries, so there large groups matter more.
    share = max(spare // (4 if resident else 2), spare - needs.most_work)
    queries = min(needs.queries, 1 + share // max(per_query, 1))
    queries = max(1, min(queries, _MOST_QUERIES_AT_ONCE if resident else MOST_ROWS_AT_ONCE))
    work = needs.least_work + spare - (queries - 1) * per_query
    return Division(max(rows, 1), queries, min(work, max(needs.most_work, needs.least_work)))
