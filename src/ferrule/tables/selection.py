"""Some columns of a part, any of which may be a dotted path."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.columns import find, matches
from ferrule.tables.nested import Path, Picked, is_list_of_lists, kind_within, paths, pick
from ferrule.tables.parts import Part, Typing


def spellings(name: str, part: Part) -> list[str]:
    """What the part calls a column or a path. A column that really has the name wins."""
    found = matches(name, part.schema.names)
    return found or (matches(name, list(paths(part.schema))) if "." in name else [])


def spell(columns: Sequence[str], part: Part) -> list[str]:
    """As the part calls them. It must have each once."""
    available = part.schema.names
    if part.bare and len(columns) == 1:
        return list(available)
    counts = Counter(available)
    return [
        name
        if counts[name] == 1
        else find(name, spellings(name, part) or [*available, *paths(part.schema)], part.name)
        for name in columns
    ]


class Selection:
    """`names` are spelled as in the part. `stored` are the columns to read for them."""

    def __init__(self, part: Part, names: Sequence[str], vectors: bool = False) -> None:
        self._part, self._vectors = part, vectors
        self._flat = set(names) <= set(part.schema.names) and not (
            vectors and any(is_list_of_lists(part.schema.field(name).type) for name in names[:2])
        )
        self._names = self.stored = list(names)
        if not self._flat:
            self._paths = self._resolved()
            needed = dict.fromkeys(map(self._needed, self._paths))
            outermost = (n for n in needed if not any(n[:i] in needed for i in range(len(n))))
            self.stored = [".".join(steps) for steps in outermost]

    def _needed(self, path: Path) -> tuple[str, ...]:
        """As far as the part can follow a path itself, and so leave other fields unread."""
        kind, steps = self._part.schema.field(path.column).type, [path.column]
        for step in path.steps if self._part.reads_fields else ():
            # A sparse vector shows in the field beside its `values`.
            if not pa.types.is_struct(kind) or kind.get_field_index(step) < 0 or step == "values":
                break
            kind, steps = kind.field(step).type, [*steps, step]
        return tuple(steps)

    def _resolved(self) -> list[Path]:
        schema = self._part.schema
        nested = paths(schema)
        return [nested.get(name) or Path(name, (), schema.field(name).type) for name in self._names]

    @property
    def declared(self) -> list[pa.DataType]:
        """The types in the part's schema."""
        return [path.kind for path in self._resolved()]

    def types(self, how: Sequence[Typing]) -> list[pa.DataType]:
        """Types that hold all rows."""
        if self._flat:
            return self._part.types(self.stored, how)
        outer = self._part.types([path.column for path in self._paths], how)
        return list(map(kind_within, outer, self._paths))

    def pick(self, batch: pa.RecordBatch, first: int) -> list[Picked]:
        """From a batch of the `stored` columns, which begins at row `first`."""
        if self._flat:
            return list(map(Picked, batch.columns))
        return [pick(batch, path, self._part.name, first, self._vectors) for path in self._paths]

    def read(self, step: int) -> Iterator[list[pa.Array]]:
        """All rows. None may have several values where a path needs one."""
        first = 0
        for batch in self._part.read(self.stored, 0, self._part.groups()[-1], step):
            picked = self.pick(batch, first)
            for _, row, cause in picked:
                if row is not None:
                    raise InputError(
                        f"{self._part.name}: row {first + row} {cause}. "
                        "Name the whole list, or give each element a row of its own."
                    )
            yield [values for values, _, _ in picked]
            first += batch.num_rows
