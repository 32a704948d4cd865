"""The small language of `--where`."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.core.filter_text import parse_filter
from ferrule.tables import open_source

DAYS = [datetime.datetime(2020, 1, day) for day in (1, 2, 3)] + [None]
TABLE = pa.table(
    {
        "year": pa.array([2019, 2020, 2021, None], pa.int16()),
        "big": pa.array([2**63, 2**63 + 1, 0, 1], pa.uint64()),
        "score": pa.array([0.1, 0.5, -2.0, None], pa.float32()),
        "price": [Decimal("1.10"), Decimal("2.20"), None, None],
        "lang": pa.array(["de", "fr", "en", None]).dictionary_encode(),
        "zip code": pa.array(["007", "7", "a, b", "x>1 and y"], pa.string_view()),
        "open": [True, False, True, None],
        "day": pa.array(DAYS, pa.timestamp("s")).cast(pa.date32()),
        "seen": pa.array(DAYS, pa.timestamp("ms", "UTC")),
        "empty": pa.nulls(4),
        "embedding": [[1.0]] * 4,
    }
)


def rows(*tests):
    with open_source(pa.concat_tables([TABLE[:1], TABLE[1:1], TABLE[1:]])) as source:
        return np.flatnonzero(parse_filter(tests).passing(source, len(TABLE))).tolist()


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("year>=2020", [1, 2]),
        (" YEAR == 2020 ", [1]),
        ("year!=2020", [0, 2]),
        ("year<>2020", [0, 2]),
        ("year<2019.5", [0]),
        ("year<=1000000", [0, 1, 2]),
        ("big=9223372036854775809", [1]),
        ("score=0.1", [0]),
        ("score>-1e0", [0, 1]),
        ("price=1.1", [0]),
        ("lang=de", [0]),
        ("lang='de'", [0]),
        ("lang in de,fr", [0, 1]),
        ("lang IN ('de', \"en\")", [0, 2]),
        ("lang not in [de]", [1, 2]),
        ("year in 2019, 2021", [0, 2]),
        ("lang is null", [3]),
        ("lang is not null", [0, 1, 2]),
        ("zip code=007", [0]),
        ("`zip code` in 'a, b',7", [1, 2]),
        ("zip code = 'x>1 and y'", [3]),
        ("zip code in 'x>1 and y',7", [1, 3]),
        ("zip code=__import__(os)", []),
        ("open=True", [0, 2]),
        ("day>2020-01-01", [1, 2]),
        ("seen>=2020-01-03", [2]),
        ("seen<2020-01-02T01:00+02:00", [0]),
        ("empty=1", []),
    ],
)
def test_a_test_picks_its_rows(test, expected):
    assert rows(test) == expected


def test_a_row_must_pass_every_test():
    assert rows("year>2019", "lang!=en") == [1]


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("year", "not a test"),
        ("year>=", "not one test"),
        ("year=>2020", "not one test"),
        ("lang=de and year>2019", "Repeat --where"),
        ("lang='de' or lang='fr'", "Repeat --where"),
        ("lang='de", "not one test"),
        ("year=recent", "holds int16"),
        ("open=maybe", "holds bool"),
        ("day>soon", "holds date32"),
        ("embedding=1", "holds list"),
        ("month=1", "no column 'month'"),
    ],
)
def test_a_bad_test_is_explained(test, words):
    with pytest.raises(ferrule.InputError, match=words):
        rows(test)
