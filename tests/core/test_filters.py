"""The one filter type: its conditions together, and cut into ranges of rows."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import ferrule
from ferrule.core.filter_text import parse_filter
from ferrule.core.filters import Filter
from ferrule.tables import open_source

YEARS = np.arange(2000, 2021)
TABLE = pa.table({"year": YEARS, "month": YEARS % 12, "e": [[1.0]] * len(YEARS)})
PARTS = [Filter.of(YEARS % 2 == 0), Filter.of(pc.field("year") > 2003), parse_filter(["month!=4"])]
ALL_THREE = Filter(*(condition for part in PARTS for condition in part.conditions))
EXPECTED = [year % 2 == 0 and year > 2003 and year % 12 != 4 for year in range(2000, 2021)]


def test_a_row_must_meet_every_condition():
    assert ALL_THREE.passing(open_source(TABLE), len(TABLE)).tolist() == EXPECTED
    assert Filter.of(None).passing(open_source(TABLE), len(TABLE)) is None


@pytest.mark.parametrize("edges", [[0, 21], [0, 3, 12, 21]])
def test_the_parts_of_a_split_filter_select_the_same_rows(edges):
    parts, columns = ALL_THREE.split(open_source(TABLE), edges)
    assert columns == ["year"]
    found = []
    for part, start, stop in zip(parts, edges[:-1], edges[1:], strict=True):
        rows = open_source(TABLE.select([*columns, "e"])[start:stop])
        found += pickle.loads(pickle.dumps(part)).passing(rows, stop - start).tolist()
    assert found == EXPECTED


@pytest.mark.filterwarnings("error")
def test_no_queries_need_no_columns():
    data, how = {"year": [1, 2], "x": [[1.0], [2.0]]}, {"device": "cpu"}
    assert ferrule.knn(data, [], k=1, where="year < query.year", **how).indices.shape == (0, 1)
    assert ferrule.duplicates(data, against=[], where="year = query.year", **how).keep.all()
