"""`where=`: the one filter type, which every call, index and Dask shard takes."""

import re
import sys
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ferrule.errors import InputError
from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.pair_filter import KeyTest, PairFilter
from ferrule.protocols.cudf import is_cudf
from ferrule.tables import Source, from_numpy
from ferrule.tables.buffers import flags, plain_type, without_views
from ferrule.tables.wording import names, printable


class Condition(Protocol):
    """One kind of filter."""

    def passing(self, source: Source, rows: int) -> Mask:
        """A flag for each of the `rows` rows whose columns `source` has. A null does not pass."""


@runtime_checkable
class Comparison(Condition, Protocol):
    """A condition written as text, whose value may stand for a column of the queries."""

    @property
    def text(self) -> str: ...

    @property
    def relation(self) -> str: ...

    @property
    def names_query(self) -> bool: ...

    def query_column(self, queries: Source) -> str | None: ...

    def against(
        self, source: Source, queries: Source, name: str
    ) -> tuple[KeyTest, Mask | None]: ...

    def warn_of_lookalikes(self, source: Source, queries: Source | None) -> None: ...


class Selection(NamedTuple):
    """What a search may return: the rows of `mask`, in the `pairs` that pass. None is all."""

    mask: Mask | None = None
    pairs: PairFilter | None = None


class Filter:
    """Selects the rows that meet all its conditions, in the `pairs` that pass if it has those."""

    def __init__(self, *conditions: Condition, pairs: PairFilter | None = None) -> None:
        self.conditions, self.pairs = conditions, pairs

    @staticmethod
    def of(where: Any) -> "Filter":
        """What a caller gave as `where`: None, texts, a boolean mask or a pyarrow expression."""
        if where is None or isinstance(where, Filter):
            return where or NO_FILTER
        if isinstance(where, Selection):
            return Filter(
                *([] if where.mask is None else [_Booleans(where.mask)]), pairs=where.pairs
            )
        texts = [where] if isinstance(where, str) else where
        if isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts):
            from ferrule.core.filter_text import parse_filter  # It loads pyarrow.compute.

            return parse_filter(texts)
        compute = sys.modules.get("pyarrow._compute")  # slow to import, and then rarely needed
        is_expression = compute is not None and isinstance(where, compute.Expression)
        return Filter(_Expression(where) if is_expression else _Booleans(where))

    @staticmethod
    def packed(mask: Mask) -> "Filter":
        """A mask at one bit for each row, to send to another process."""
        return Filter(_Bits(np.packbits(mask)))

    def passing(self, source: Source, rows: int) -> Mask | None:
        """As a condition's, but None without conditions. It may be the caller's own array."""
        return self.select(source, rows, None).mask

    def select(self, source: Source, rows: int, queries: Source | None) -> Selection:
        """The filter of a search for these `queries`."""
        constant, pairs = self.bound(source, rows, queries)
        masks = [condition.passing(source, rows) for condition in constant.conditions]
        return Selection(reduce(np.logical_and, masks) if masks else None, pairs)

    def bound(
        self, source: Source, rows: int, queries: Source | None
    ) -> tuple["Filter", PairFilter | None]:
        """The conditions that hold for all queries alike, and the tests that do not."""
        constant: list[Condition] = []
        tests: list[KeyTest] = []
        for condition in self.conditions:
            # Testing for a protocol is slow enough to show in a search for one query.
            if isinstance(condition, _Booleans) or not isinstance(condition, Comparison):
                constant.append(condition)
            elif queries is not None and (name := condition.query_column(queries)) is not None:
                test, present = condition.against(source, queries, name)
                tests.append(test)
                constant += [] if present is None else [_Booleans(present)]
            elif queries is not None and condition.names_query and queries.rows == 0:
                continue  # an empty input may have no columns at all
            else:
                condition.warn_of_lookalikes(source, queries)
                constant.append(_Constant(condition))
        return Filter(*constant), PairFilter.of(tests) if tests else self.pairs

    def query_signs(self, queries: Source) -> list[tuple[str, str]]:
        """The text and the sign of each test that depends on the query."""
        texts = [one for one in self.conditions if isinstance(one, Comparison)]
        return [(one.text, one.relation) for one in texts if one.query_column(queries) is not None]

    def of_rows(self, numbers: NDArray[np.int64], source: Source, rows: int) -> "Filter":
        """For a `source` that holds only these of its `rows` rows. A mask has entries for all."""
        return Filter(*(
            _Booleans(one.passing(source, rows)[numbers]) if isinstance(one, _Booleans) else one
            for one in self.conditions
        ))  # fmt: skip

    def split(self, source: Source, edges: Sequence[int]) -> tuple[list["Filter"], list[str]]:
        """A filter for the rows between each two `edges`, and the columns that those read.

        Expressions are left to whoever reads the rows. Other conditions are evaluated now.
        """
        later = [one for one in self.conditions if isinstance(one, _Expression)]
        now = Filter(*(one for one in self.conditions if not isinstance(one, _Expression)))
        mask = now.passing(source, edges[-1])
        parts = [NO_FILTER if mask is None else self.packed(mask[a:b]) for a, b in pairwise(edges)]
        columns = [name for one in later for name in one.columns(source)]
        return [Filter(*part.conditions, *later) for part in parts], columns


NO_FILTER = Filter()


class _Constant(NamedTuple):
    """A comparison that is known to be one with a constant."""

    comparison: Comparison

    def passing(self, source: Source, rows: int) -> Mask:
        return self.comparison.passing(source, rows)


class _Bits(NamedTuple):
    bits: NDArray[np.uint8]

    def passing(self, source: Source, rows: int) -> Mask:
        return np.unpackbits(self.bits, count=rows).view(bool)


class _Booleans(NamedTuple):
    values: Any

    def passing(self, source: Source, rows: int) -> Mask:
        if len(mask := _as_mask(self.values)) != rows:
            raise InputError(
                f"where: the mask has {len(mask):,} entries, but {source.name} has {rows:,} rows. "
                "Give one entry for each row, invalid rows included."
            )
        return mask


class _Expression(NamedTuple):
    expression: Any

    def columns(self, source: Source) -> list[str]:
        """The columns that it may use. pyarrow tells that only through its text."""
        text, columns = str(self.expression), source.filter_columns()
        if "FieldPath" in text:  # A column given by its position.
            return columns
        named = [name for name in columns if name in text]
        return [name for name in named if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text)]

    def passing(self, source: Source, rows: int) -> Mask:
        import pyarrow.dataset

        needed = self.columns(source)
        columns = [column.cast(_comparable(column.type)) for column in map(source.column, needed)]
        # One more column gives the table its length even if the expression names none.
        table = pa.Table.from_arrays([*columns, from_numpy(np.zeros(rows, bool))], [*needed, "\0"])
        try:
            result = pyarrow.dataset.dataset(table).to_table(columns={"keep": self.expression})
        except pa.ArrowException as error:
            detail = str(error).partition("\n")[0]
            detail = detail.partition(" in ")[0] if detail.startswith("No match") else detail
            raise InputError(
                f"where: cannot test {printable(str(self.expression))}: {printable(detail)}. "
                "Compare columns with values of their own type. "
                f"The columns are {names(source.filter_columns())}."
            ) from error
        return _as_mask(result.column(0))


def _comparable(kind: pa.DataType) -> pa.DataType:
    return pa.float32() if plain_type(kind) == pa.float16() else without_views(kind)


def _as_mask(where: Any) -> Mask:
    if is_cudf(where) and hasattr(where, "to_arrow"):
        where = where.to_arrow()
    if not isinstance(where, np.ndarray) and hasattr(where, "__arrow_c_stream__"):
        where = pa.chunked_array(where)
    elif isinstance(where, pa.Array):
        where = pa.chunked_array([where])
    elif hasattr(where, "__cuda_array_interface__"):
        raise InputError("where: the mask is on a GPU; copy it to the host first.")
    if isinstance(where, pa.ChunkedArray):
        if where.type != pa.bool_():
            raise _not_boolean(printable(str(where.type)))
        return np.concatenate([np.empty(0, bool), *map(flags, where.chunks)])
    try:
        mask = np.asarray(np.ma.filled(where, False) if hasattr(where, "mask") else where)
    except (TypeError, ValueError):
        raise _not_boolean(type(where).__name__) from None
    if mask.ndim != 1:
        raise _not_boolean(f"{type(where).__name__} of shape {mask.shape}")
    if mask.dtype != bool and mask.size:
        raise _not_boolean(f"{mask.dtype} values")
    return np.ascontiguousarray(mask, bool)


def _not_boolean(found: str) -> InputError:
    return InputError(
        f"where: got {found}. Pass one boolean for each row, a test such as 'year >= 2020', "
        "a list of such tests, or a pyarrow expression."
    )
