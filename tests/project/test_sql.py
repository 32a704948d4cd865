"""A DuckDB relation goes in, and the result joins back in SQL."""

import pytest

import ferrule

duckdb = pytest.importorskip("duckdb")


@pytest.fixture(params=["FLOAT[2]", "DOUBLE[]"])
def sql(request):
    """Runs SQL beside a table `docs`: points at 1, 2, 4, 8 and 16, named after them."""
    with duckdb.connect() as connection:
        connection.sql(
            "CREATE TABLE docs AS SELECT 'p' || x AS name, x, "
            f"[x, 1]::{request.param} AS embedding "
            "FROM (VALUES (1), (2), (4), (8), (16)) AS points(x)"
        )
        yield connection


def test_neighbours_of_a_query_join_back(sql):
    docs = ferrule.vectors(sql.sql("FROM docs WHERE x > 1"), id="name")
    queries = ferrule.vectors(sql.sql("FROM docs WHERE x IN (1, 16) ORDER BY x"), id="name")
    sql.register("hits", ferrule.knn(docs, queries, k=2, device="cpu"))
    joined = "SELECT query_id, x, distance FROM hits JOIN docs ON name = neighbor_id ORDER BY ALL"
    expected = [("p1", 2, 1), ("p1", 4, 3), ("p16", 8, 8), ("p16", 16, 0)]
    assert sql.sql(joined).fetchall() == expected
    assert sql.sql(joined).fetchall() == expected  # a result is not used up by a query


def test_every_row_shaped_result_is_a_table_by_its_name(sql):
    docs = ferrule.vectors(sql.table("docs"), id="name")
    pairs = ferrule.within(docs, radius=2, device="cpu")
    copies = ferrule.duplicates(docs, similarity=0.995, device="cpu")
    clusters = ferrule.kmeans(docs, 2, init=[[2, 1], [16, 1]], device="cpu")
    assert sql.sql("SELECT query_id, neighbor_id FROM pairs").fetchall() == [
        ("p1", "p2"),
        ("p2", "p4"),
    ]
    assert sql.sql("SELECT id FROM copies WHERE NOT keep").fetchall() == [("p16",)]
    sums = "SELECT sum(x) FROM clusters JOIN docs ON name = id GROUP BY cluster ORDER BY cluster"
    assert sql.sql(sums).fetchall() == [(15,), (16,)]
    assert repr(pairs) == "<Matches: 2 pairs, euclidean>"
    assert repr(copies).startswith("<Duplicates: 2 rows in 1 group")
    assert repr(clusters).startswith("<KMeans: 5 rows in 2 clusters, euclidean, inertia 28.75 ")


def test_a_null_vector_is_named(sql):
    sql.sql("UPDATE docs SET embedding = NULL WHERE x = 4")
    with pytest.raises(ferrule.InputError, match="row 2 is null"):
        ferrule.knn(sql.sql("FROM docs ORDER BY x"), device="cpu")
