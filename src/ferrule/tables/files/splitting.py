"""Delimited text as records and cells."""

import re
from collections.abc import Iterator

from ferrule.tables.limits import MAX_COLUMNS


class Splitter:
    """Quotes count only where a cell begins. A separator of " " means any run of blanks.

    The csv module would do, were its limit on a cell's size not a setting of the whole process.
    All patterns are possessive, so that they take linear time.
    """

    def __init__(self, separator: str, quoting: bool = True, padded: bool = False) -> None:
        """In a `padded` file, spaces around a cell are only for looks."""
        self.separator, self.quoting, self.padded = separator, quoting, padded
        sep = re.escape(separator)
        blank = " " if separator == "\t" else " \t"
        between = r"[ \t]++" if separator == " " else sep
        ordinary = r"[^ \t\r\n]" if separator == " " else rf"[^{sep}\r\n]"
        inside = r'(?:[^"]++|"")*+'
        opening = rf'[{blank}]*+"'
        self._cell = re.compile(rf'(?:{opening}({inside})")?({ordinary}*+)({between})?')
        # Runs without quotes are skipped at once, which is what makes wide rows quick.
        last_cell = rf"(?:[^\r\n\"]*(?:{between}))?+[{blank}]*+"
        unquoted = r'[^\r\n"]*+(?!")'
        ends_cell = rf"(?=[ ]*(?:{between}|[\r\n]))"

        def record(closed: str) -> str:
            cell = rf'{last_cell}(?:{closed}|(?!")){ordinary}*+'
            return rf"(?:(?!{unquoted}){cell})*+{unquoted}" if quoting else r"[^\r\n]*+"

        # Quotes around a line break must end with the cell, or two stray ones would merge rows.
        any_record = record(rf'"(?:[^"\r\n]++|"")*+"|"{inside}"{ends_cell}')
        tidy_record = record(rf'"(?:[^"\t\r\n]++|"")*+"{ends_cell}')
        self._record = re.compile(rf"({any_record})(?:\r\n|\r|\n)")
        self._tidy = re.compile(rf"(?:{tidy_record}[\r\n])*+")

    def skip_tidy(self, text: str, start: int) -> int:
        """Past the records in which quotes enclose whole cells, and no tab or line break."""
        found = self._tidy.match(text, start)
        return found.end() if found else start

    def records(self, text: str, position: int = 0) -> Iterator[tuple[int, str]]:
        """Each complete record, with the offset at which it ends."""
        while found := self._record.match(text, position):
            position = found.end()
            yield position, found[1]

    def cells(self, record: str) -> list[str]:
        """At most one more than the limit, so that a huge row costs no huge list."""
        if not self.quoting or '"' not in record:
            if self.separator != " ":
                cells = record.split(self.separator, MAX_COLUMNS)
                return [cell.strip(" ") for cell in cells] if self.padded else cells
            return re.split(r"[ \t]+", record.strip(" \t"), maxsplit=MAX_COLUMNS)
        cells = []
        for found in self._cell.finditer(record.strip(" \t") if self.separator == " " else record):
            inner, rest, more = found.groups()
            rest = rest.strip(" ") if self.padded and inner is None else rest
            cells.append(rest if inner is None else inner.replace('""', '"') + rest.rstrip())
            if more is None or len(cells) > MAX_COLUMNS:
                break
        return cells


def count_lines(text: str) -> int:
    return text.count("\n") or text.count("\r")
