"""What the value of a test stands for: a query's column, a constant, a number or a date."""

import datetime as dt
import warnings

import pyarrow as pa
import pytest

import ferrule

DOCS = pa.table(
    {
        "tenant": ["a", "query.tenant", "tenant", "query_tenant", "query.client"],
        "meta": [{"n": n} for n in range(5)],
        "x": [[float(n)] for n in range(5)],
    }
)
QUERIES = pa.table({"Tenant": ["a"], "my n": [2.5], "meta": [{"n": 1}], "x": [[0.0]]})
SHOP = """id,price,day,seen,cost,embedding
a,80,30/01/2023,2024-06-01 10:00:00,80,[1]
b,300,02/06/2024,2024-06-01T08:00,,[2]
c,1200,14/07/2024,2024-05-01,1200.5,[3]
d,on request,03/02/2025,,300,[4]
"""


def rows(where, docs=DOCS, queries=QUERIES):
    found = ferrule.knn(docs, queries, k=9, where=where, device="cpu").indices[0]
    return found[found >= 0].tolist()


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop.csv").write_text(SHOP)
    return tmp_path / "shop.csv"


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("tenant = query.tenant", [0]),
        ("tenant = 'query.tenant'", [1]),
        ('tenant = "tenant"', [2]),
        ("meta.n > query.meta.n", [2, 3, 4]),
        (["meta.n < query.my n", "tenant != query.`Tenant`"], [1, 2]),
        (("meta.n >= 3",), [3, 4]),
        ([], [0, 1, 2, 3, 4]),
    ],
)
def test_a_value_is_a_column_of_the_queries_unless_quoted(where, expected):
    with warnings.catch_warnings(action="error"):
        assert rows(where) == expected


@pytest.mark.parametrize(
    ("where", "expected", "words"),
    [
        ("tenant = query.client", [4], "the queries have no column 'client'"),
        ("tenant = tenant", [2], r"write query\.tenant"),
        ("tenant = query_tenant", [3], r"write query\.tenant"),
        ("tenant in a, query.tenant", [0, 1], "only = != <"),
    ],
)
def test_a_lookalike_stays_a_constant_with_a_warning(where, expected, words):
    with pytest.warns(UserWarning, match=words) as told:
        assert rows(where) == expected
    assert [warning.filename for warning in told] == [__file__]


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("client = query.tenant", "no column 'client'"),
        ("tenant < query.my n", "'tenant' holds string, which cannot be compared with.*'my n'"),
        ("x = query.x", "holds list"),
        ("meta.n = query.m", "compared with 'query.m'"),
    ],
)
@pytest.mark.filterwarnings("ignore:where")
def test_an_impossible_comparison_is_named(where, words):
    with pytest.raises(ferrule.InputError, match=words):
        rows(where)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("seen >= 2024-06-01T09:00:00", [0]),
        ("seen >= '2024-06-01 08:00:00'", [0, 1]),
        ("seen = 2024-05-01T00:00", [2]),
        ("seen < query.asked", [1, 2]),
        ("seen < query.said", [1, 2]),
        ("cost >= 200", [2, 3]),
        ("price >= '200'", [0, 1, 3]),
        ("price = 80", [0]),
        ("day = 02/06/2024", [1]),
        ("price = on request", [3]),
    ],
)
def test_cells_of_a_text_file_are_compared_as_what_they_spell(shop, where, expected):
    asked = {"asked": [dt.datetime(2024, 6, 1, 9)], "said": ["2024-06-01T09:00"], "x": [[0.0]]}
    assert rows(where, shop, asked) == expected


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("price >= 200", "row 3 .* has 'on request' in column 'price'"),
        ("price < query.my n", "has 'on request'"),
        ("day >= 2024-06-01", "row 0 .* has '30/01/2023'"),
        ("day >= 02/06/2024", "'02/06/2024' is spelled in a way that text does not order"),
        ("price >= 1,200", "'1,200' is spelled"),
        ("price < $300", r"'\$300' is spelled"),
        ("day < query.tenant", "its cells are spelled"),
        ("day = 2024-06-02", "has '30/01/2023'"),
    ],
)
def test_a_cell_of_another_type_is_named(shop, where, words):
    with pytest.raises(ferrule.InputError, match=words):
        rows(where, shop)


def test_labels_that_one_text_file_takes_for_numbers_are_compared_as_written(tmp_path):
    (tmp_path / "asked.csv").write_text("tenant,x\n007,[0]\n")
    docs = {"tenant": ["7", "007", "acme"], "x": [[0.0], [1.0], [2.0]]}
    assert rows("tenant = query.tenant", docs, tmp_path / "asked.csv") == [1]


def test_a_column_typed_as_text_is_ordered_as_numbers_if_it_holds_them():
    def passing(*cells):
        return rows("c >= 200", {"c": cells, "x": [[float(n)] for n in range(len(cells))]})

    assert passing("90", "1000", None) == [1]
    with pytest.raises(ferrule.InputError, match="'unknown'"):
        passing("90", "1000", "unknown")
    with pytest.warns(UserWarning, match="compared as text"):
        assert passing("1f", "9a", "c0") == [1, 2]
