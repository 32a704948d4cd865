"""Quotes that are only text, as in TSV whose writer never quotes."""

import re
from collections.abc import Sequence

from ferrule.tables.cells import is_value
from ferrule.tables.files.splitting import Splitter

# A quote within quotes is doubled, or has a backslash as R writes it.
_WELL_QUOTED = re.compile(r' *"(?:(?:[^"]++|"")*+|(?:[^"\\]++|\\.)*+)" *').fullmatch
_LINE = re.compile(r"[^\r\n]+")


class StrayQuotes:
    """For rows of `count` cells, of which those at `valued` hold numbers or vectors."""

    def __init__(self, separator: str, count: int, valued: Sequence[int]) -> None:
        self._quoting, self._plain = Splitter(separator), Splitter(separator, quoting=False)
        self._count, self._valued = count, valued

    def _is_row(self, cells: list[str]) -> bool:
        if len(cells) != self._count:
            return False
        found = sum('"' not in cells[at] and is_value(cells[at]) for at in self._valued)
        return 2 * found > len(self._valued)

    def _is_stray(self, record: str, closed: bool) -> bool:
        """Whether the lines of what the quotes make one record are rows of their own."""
        lines = (self._plain.cells(line[0]) for line in _LINE.finditer(record))
        first = next(lines, [])
        if len(first) != self._count:
            return False
        if "\n" not in record and "\r" not in record:
            loose = any(c.lstrip(" ").startswith('"') and not _WELL_QUOTED(c) for c in first)
            return loose and self._plain.separator == "\t" and self._is_row(first)
        rows = filter(self._is_row, lines)
        if self._is_row(first):
            return any(rows) or (closed and not self._is_row(self._quoting.cells(record)))
        return any(rows) and (any(rows) or not self._is_row(self._quoting.cells(record)))

    def scan(self, text: str, final: bool) -> tuple[int, list[int]]:
        """Where the last whole record ends, and where those with stray quotes begin."""
        start, found = self._quoting.skip_tidy(text, 0), []
        while untidy := next(self._quoting.records(text, start), None):
            end, record = untidy
            if self._is_stray(record, True):
                found.append(start)
            start = self._quoting.skip_tidy(text, end)
        # A quote that is open here may yet be closed, unless whole rows follow it.
        rest = text[start : max(text.rfind("\n"), text.rfind("\r"), 0)].rstrip("\r\n")
        if (final or _LINE.fullmatch(rest) is None) and self._is_stray(rest, False):
            found.append(start)
        return start, found
