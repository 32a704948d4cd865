"""Quotes that are only text, as in TSV whose writer never quotes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import chain, islice

from ferrule.tables.cells import is_missing, is_value
from ferrule.tables.files.splitting import Splitter
from ferrule.tables.limits import MAX_RECORD

_LINE = re.compile(r"[^\r\n]+")


class Quoting(Enum):
    """How a file uses quotes."""

    NEVER = auto()  # they are only text
    TIDY = auto()  # around plain cells alone, so every line is a record
    ANY = auto()


class _Verdict(Enum):
    """On a record whose quotes do more than enclose plain cells."""

    STRAY = auto()  # its lines are rows
    QUOTED = auto()
    EITHER = auto()  # it is well quoted, but its lines could be rows whose values are missing
    UNKNOWN = auto()


class StrayQuotes:
    """For rows of `count` cells, of which those at `valued` hold numbers or vectors."""

    def __init__(self, separator: str, count: int, valued: Sequence[int]) -> None:
        self._quoting, self._plain = Splitter(separator), Splitter(separator, quoting=False)
        self._count, self._valued = count, valued
        sep = re.escape(separator)
        # A quote within quotes is doubled, or has a backslash as R writes it.
        enclosed = r' *"(?:(?:[^"]++|"")*+|(?:[^"\\]++|\\.)*+)" *'
        cell = rf'(?>(?:{enclosed}|(?! *")[^{sep}]*+)(?={sep}|\Z))'
        self._well_quoted = re.compile(rf"{cell}(?:{sep}{cell})*+").fullmatch

    def quoting(self, pieces: Iterable[str], complete: bool = True) -> Quoting:
        """The first record that tells the two readings apart decides."""
        rest, found = "", Quoting.TIDY
        for piece in chain(pieces, [None] * complete):
            text, end = rest + ("\n" if piece is None else piece), 0
            for start, end, record in self._untidy(text):
                verdict = self._judge(record, start < end, start < end or piece is None)
                if verdict in (_Verdict.STRAY, _Verdict.QUOTED):
                    return Quoting.NEVER if verdict is _Verdict.STRAY else Quoting.ANY
                found = Quoting.ANY if record else found
            if len(rest := text[end:]) > MAX_RECORD:
                return Quoting.ANY
        return found

    def scan(self, text: str) -> tuple[int, int | None]:
        """Where the last whole record ends, and where the first begins that may join rows."""
        # Only TSV is commonly written without quoting.
        doubtful = [_Verdict.STRAY] + [_Verdict.EITHER] * (self._plain.separator == "\t")
        end, joined = 0, None
        for start, end, record in self._untidy(text):
            several = start < end and ("\n" in record or "\r" in record)
            if several and joined is None and self._judge(record, True, True) in doubtful:
                joined = start
        return end, joined

    def _untidy(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Each record that needs a look, with its span. Last, with no span, the lines left over."""
        start = self._quoting.skip_tidy(text, 0)
        while untidy := next(self._quoting.records(text, start), None):
            yield start, *untidy
            start = self._quoting.skip_tidy(text, untidy[0])
        yield start, start, text[start : max(text.rfind("\n"), text.rfind("\r"), 0)]

    def _judge(self, record: str, closed: bool, ended: bool) -> _Verdict:
        """A record is `closed` if its quotes are, and `ended` if no more text can belong to it."""

        def lines() -> Iterator[list[str]]:
            return (self._plain.cells(line[0]) for line in _LINE.finditer(record))

        if _has_two(filter(self._is_row, lines())):
            return _Verdict.STRAY
        if not ended:
            return _Verdict.UNKNOWN
        if closed and self._well_quoted(record) and len(self._quoting.cells(record)) == self._count:
            either = _has_two(lines()) and all(map(self._may_be_row, lines()))
            return _Verdict.EITHER if either else _Verdict.QUOTED
        return _Verdict.STRAY if self._may_be_row(next(lines(), [])) else _Verdict.UNKNOWN

    def _is_row(self, cells: list[str]) -> bool:
        if len(cells) != self._count:
            return False
        return 2 * sum(_is_bare_value(cells[at]) for at in self._valued) > len(self._valued)

    def _may_be_row(self, cells: list[str]) -> bool:
        """Also one whose values are missing."""
        if len(cells) != self._count or not self._valued:
            return False
        values = (cells[at] for at in self._valued)
        return self._is_row(cells) or all(is_missing(v) or _is_bare_value(v) for v in values)


def _has_two(lines: Iterable[list[str]]) -> bool:
    return any(islice(lines, 1, 2))


def _is_bare_value(cell: str) -> bool:
    return '"' not in cell and is_value(cell)
