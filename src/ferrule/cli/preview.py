"""The first rows of a result, as a table for a terminal."""

from typing import Any, Self

import pyarrow as pa
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ferrule.cli.terminal import counted
from ferrule.tables.wording import printable

MOST_ROWS = 20
_MOST_CHARACTERS = 60


class Preview:
    """Takes tables as a writer does, and prints their beginning when it is closed."""

    def __init__(self) -> None:
        self.notices: list[str] = []
        self._schema = pa.schema([])
        self._shown: list[tuple[Any, ...]] = []
        self._rows = 0

    def write(self, table: pa.Table | pa.RecordBatch, *, wait: bool = False) -> None:
        self._schema = table.schema
        self._rows += table.num_rows
        first = table.slice(0, MOST_ROWS - len(self._shown))
        self._shown += zip(*(column.to_pylist() for column in first.columns), strict=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self._print()

    def _print(self) -> None:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for field in self._schema:
            number = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
            # In a narrow window only text gives way: a number that is cut short would mislead.
            table.add_column(
                _cell(field.name), justify="right" if number else "left", no_wrap=number
            )
        for row in self._shown:
            table.add_row(*map(_cell, row))
        console = Console(highlight=False)
        console.print(table)
        if more := self._rows - len(self._shown):
            console.print(Text(f"... and {counted(more, 'more row')}; -o FILE writes them all."))


def _cell(value: Any) -> Text:
    text = _spelled(value)
    if len(text) > _MOST_CHARACTERS:
        text = text[: _MOST_CHARACTERS - 3] + "..."
    return Text(printable(text), no_wrap=True, overflow="ellipsis")


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value[:_MOST_CHARACTERS]))}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else str(value)
