"""Keys and intervals give what Python's own exact comparisons give, for every two types."""

import datetime as dt
from decimal import Decimal
from itertools import product
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from ferrule.core.filter_keys import Incomparable, key_test, present
from ferrule.ops.common.pair_filter import Exclusions, PairFilter
from tests.algorithms.filtering import SIGNS

EDGES = [0, 7, 127, 2**24, 2**31, 2**32, 2**53, 2**63, 2**64]
INTEGERS = sorted({sign * edge + step for sign in (1, -1) for edge in EDGES for step in (-1, 0, 1)})
FLOATS = [*map(float, INTEGERS), -0.0, 0.1, 6.5, -0.5, 5e-324, 1e300, np.inf, -np.inf, np.nan]
WORDS = ["", "a", "B", "ab", "é", "日本", "a"]


def integers(dtype):
    limits = np.iinfo(dtype)
    return pa.array(np.array([n for n in INTEGERS if limits.min <= n <= limits.max], dtype))


def floats(dtype):
    with np.errstate(over="ignore"):
        return pa.array(np.array(FLOATS).astype(dtype))


def ticks(kind, per_second):
    """Instants around two midnights, and the ends of the type's range."""
    steps = [day * 86_400 * per_second + step for day in (-1, 0, 19_875) for step in (-1, 0, 1)]
    values = [*steps, 2**63 - 1, 1 - 2**63]
    return pa.array(values, kind), [value * 10**9 // per_second for value in values]


def days(kind, per_day):
    values = [-1, 0, 1, 19_875, 2_000_000, -700_000]
    return pa.array([v * per_day for v in values], kind), [v * 86_400 * 10**9 for v in values]


def own(array):
    return array, [float(v) if isinstance(v, np.floating) else v for v in array.to_pylist()]


UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
WHOLE = [own(integers(t)) for t in ("i1", "u1", "i4", "u4", "i8", "u8")]
FAMILIES = {
    "numbers": [
        *WHOLE,
        *(own(floats(t)) for t in ("f2", "f4", "f8")),
        own(integers("i8").dictionary_encode()),
    ],
    "decimals": [
        *WHOLE[-2:],
        own(pa.array([Decimal("7.00"), Decimal("-0.01"), Decimal("6.99")])),
        own(pa.array([Decimal(2**63) + Decimal("0.5"), Decimal("6.990"), Decimal(2**53 + 1)])),
    ],
    "texts": [
        *(own(pa.array(WORDS, t)) for t in (pa.string(), pa.large_string(), pa.string_view())),
        own(pa.array(["zz", "ab", "A", "ab"]).dictionary_encode()),
        own(pa.DictionaryArray.from_arrays([2, 1, 0, 3], ["b", None, "a", "b"], ordered=True)),
    ],
    "bytes": [
        own(pa.array([b"\xff\0", b"ab"], pa.binary(2))),
        own(pa.array([b"", b"ab", b"\x80"])),
    ],
    "truths": [own(pa.array([True, False])), own(pa.nulls(2))],
    "moments": [
        days(pa.date32(), 1),
        days(pa.date64(), 86_400_000),
        *(ticks(pa.timestamp(unit), count) for unit, count in UNITS.items()),
    ],
    "zones": [ticks(pa.timestamp("s", "UTC"), 1), ticks(pa.timestamp("us", "Asia/Tokyo"), 10**6)],
    "durations": [ticks(pa.duration("s"), 1), ticks(pa.duration("ns"), 10**9)],
    "times": [
        own(pa.array([dt.time(9), dt.time(0)], pa.time32("s"))),
        own(pa.array([dt.time(9), dt.time(9, 0, 0, 1)], pa.time64("us"))),
    ],
}


def passing(rows, sign, queries, memo=None):
    test = key_test(rows, sign, queries, memo)
    found = test.passes(np.arange(len(queries))[:, None], np.arange(len(rows)))
    np.testing.assert_array_equal([*map(test.mask, range(len(queries)))], found)
    return found if (known := present(rows)) is None else found & known


def in_pieces(array, values):
    pieces = [array[1:], array[:0], pa.nulls(1, array.type), array[:1]]
    return pa.chunked_array(pieces), [*values[1:], None, values[0]]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("whole", [True, False])
def test_every_two_types_of_a_family_compare_exactly(family, whole):
    columns = [
        (pa.chunked_array([array]), values) if whole else in_pieces(array, values)
        for array, values in FAMILIES[family]
    ]
    memos = {id(column): {} for column, _ in columns}
    for (rows, mine), (queries, theirs), sign in product(columns, columns, SIGNS):
        expected = [[None not in (a, b) and SIGNS[sign](a, b) for a in mine] for b in theirs]
        for memo in (None, memos[id(rows)]):
            found = passing(rows, sign, queries, memo)
            assert found.tolist() == expected, (rows.type, sign, queries.type)


def test_a_date_starts_at_midnight_in_the_zone_of_the_timestamps():
    zone = ZoneInfo("America/New_York")
    moments = [dt.datetime(2024, 6, *when, tzinfo=zone) for when in ((1, 23), (2, 0), (2, 1))]
    seen = pa.chunked_array([pa.array(moments, pa.timestamp("s", zone.key))])
    day = pa.chunked_array([[dt.date(2024, 6, 2)]])
    assert passing(seen, "<", day).tolist() == [[True, False, False]]
    assert passing(day, "=", seen).tolist() == [[False], [True], [False]]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["1"], [1]),
        ([True], [1]),
        ([dt.date(2020, 1, 1)], [1]),
        ([[1]], [[1]]),
        ([dt.datetime(2020, 1, 1)], [dt.datetime(2020, 1, 1, tzinfo=dt.UTC)]),
    ],
)
def test_types_without_a_common_order_are_refused(first, second):
    for rows, queries in ((first, second), (second, first)):
        with pytest.raises(Incomparable):
            key_test(pa.chunked_array([rows]), "=", pa.chunked_array([queries]))


def test_text_is_looked_up_in_parts():
    numbers = np.arange(150_000) % 1000
    rows = pa.chunked_array([pa.array(part).cast(pa.string()) for part in np.split(numbers, [9])])
    found = passing(rows, "=", pa.chunked_array([["7", "none", "999"]]))
    np.testing.assert_array_equal(found, numbers == np.array([[7], [-1], [999]]))


@pytest.mark.parametrize("queries", [slice(0, 9), slice(2, 7), np.array([8, 1, 1, 4])])
@pytest.mark.parametrize("rows", [slice(0, 30), slice(11, 40), np.array([0, 5, 6, 29])])
def test_a_part_of_a_filter_passes_the_same_pairs(queries, rows):
    random = np.random.default_rng(0)
    keys, ends, pairs = random.integers(0, 9, 30), random.integers(0, 9, (2, 9)), np.zeros((9, 30))
    pairs[random.integers(0, 9, 90), random.integers(0, 30, 90)] = 1
    column = pa.chunked_array([keys])
    tests = [key_test(column, s, pa.chunked_array([e])) for s, e in zip("><", ends, strict=True)]
    excluded = Exclusions.of(*(numbers[::-1] for numbers in pairs.nonzero()))
    part = PairFilter.of(tests)._replace(excluded=excluded).of_rows(rows).of_queries(queries)
    expected = (keys > ends[0, :, None]) & (keys < ends[1, :, None]) & (pairs == 0)
    found = part.passes(np.arange(part.queries)[:, None], np.arange(part.rows))
    assert len(part.tests) == 1
    np.testing.assert_array_equal(found, expected[queries][:, rows])
