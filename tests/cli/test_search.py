"""`ferrule knn` and `ferrule within`, with the options that commands share."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.usefixtures("docs")


def test_the_main_job_matches_a_brute_force(cli, device):
    rows = np.random.default_rng(0).normal(size=(300, 24)).astype(np.float32)
    ids = np.arange(300) * 7
    pq.write_table(pa.table({"id": ids, "embedding": list(rows)}), "lines.parquet")
    done = cli(
        f"knn lines.parquet -k 10 --metric cosine --id id -o out.parquet --device {device.kind}"
    )
    assert (done.code, done.out) == (0, ""), done.err
    assert done.err.count("\n") == 1
    assert "300 rows x 24 (column 'embedding')" in done.err
    assert done.err.endswith(f" on {device.name if device.kind == 'cuda' else 'the CPU'}\n")

    unit = rows / np.linalg.norm(rows.astype(float), axis=1, keepdims=True)
    distances = ((unit[:, None] - unit) ** 2).sum(2) / 2 + np.diag(np.full(300, np.inf))
    table = pq.read_table("out.parquet")
    names = ["query", "rank", "neighbor", "distance", "query_id", "neighbor_id"]
    assert table.column_names == names
    assert table["neighbor_id"].to_pylist() == ids[distances.argsort()[:, :10]].ravel().tolist()
    np.testing.assert_allclose(table["distance"], np.sort(distances)[:, :10].ravel(), rtol=1e-12)


def test_a_pipe_gets_all_rows_as_csv(cli):
    done = cli("knn docs.parquet -k 1 --id id --quiet")
    assert done.column("neighbor_id") == list("babcd")
    assert list(map(float, done.column("distance"))) == [1, 1, 2, 4, 8]
    assert done.err == ""


def test_within_gives_each_pair_once_and_includes_the_boundary(cli):
    done = cli("within docs.parquet --radius 3 --id id")
    pairs = zip(done.column("query_id"), done.column("neighbor_id"), strict=True)
    assert sorted(map("".join, pairs)) == ["ab", "ac", "bc"]
    assert "3 pairs" in done.err


def test_an_empty_result_still_has_its_columns(cli):
    assert cli("within docs.parquet --radius 0.5 --keep year -o none.parquet").code == 0
    table = pq.read_table("none.parquet")
    assert (table.num_rows, table.column_names[-1]) == (0, "neighbor_year")


def test_where_limits_the_candidates_and_not_the_queries(cli):
    done = cli("knn docs.parquet -k 1 --id id --where 'year>=2020' --where 'title!=three'")
    assert done.column("query_id") == list("abce")
    assert done.column("neighbor_id") == list("dddd")


def test_kept_columns_follow_both_sides(cli):
    done = cli("knn docs.parquet -k 1 --id id --keep year --keep id")
    assert done.out.splitlines()[0].endswith("query_id,neighbor_id,query_year,neighbor_year")
    assert done.column("query_year") == ["2018", "2019", "2020", "2021", ""]
    assert done.column("neighbor_year") == ["2019", "2018", "2019", "2020", "2021"]


def test_formulas_stay_text_unless_raw(cli):
    guarded = cli("knn docs.parquet -k 1 --keep title")
    assert guarded.column("query_title")[0] == "'=1+1" and "--raw" in guarded.err
    assert cli("knn docs.parquet -k 1 --keep title --raw").column("query_title")[0] == "=1+1"


def test_a_bare_matrix_of_queries_needs_none_of_the_named_columns(cli):
    np.save("q.npy", np.array([[6.0, 1.0]]))
    done = cli("knn docs.parquet --queries q.npy -k 2 --id id --column embedding --keep title")
    assert done.column("neighbor_id") == ["d", "c"]
    assert done.column("neighbor_title") == ["four", "three"]


def test_queries_may_name_their_own_columns(cli):
    pq.write_table(pa.table({"key": ["q"], "u": [[0.0, 1]], "v": [[14.0, 1]]}), "q.parquet")
    done = cli("knn docs.parquet --queries q.parquet -k 1 --id id --query-column v --query-id key")
    assert (done.column("query_id"), done.column("neighbor_id")) == (["q"], ["e"])


def test_other_numeric_columns_never_stand_in_for_named_ones(cli):
    Path("data.csv").write_text("x,y\n0.5,1.5\n2.5,0.5\n")
    Path("q.csv").write_text("x,w\n0.5,1.5\n")
    done = cli("knn data.csv --queries q.csv --column x,y")
    assert done.code == 2 and "no column 'y'" in done.err


def test_several_files_count_as_one_table(cli, docs):
    pq.write_table(docs[:2], "one.parquet")
    pq.write_table(docs[2:], "two.parquet")
    assert cli("knn one.parquet two.parquet -k 1").column("neighbor") == list("10123")


def test_skipped_rows_are_told_even_when_quiet_and_keep_their_numbers(cli):
    np.save("holes.npy", np.array([[0.0], [np.nan], [2.0], [3.0]]))
    done = cli("knn holes.npy -k 1 --skip-invalid --quiet")
    assert (done.column("query"), done.column("neighbor")) == (list("023"), list("232"))
    assert done.err.startswith("warning: ") and done.err.count("\n") == 1


def test_a_memory_limit_gives_the_same_file(cli):
    np.save("rows.npy", np.random.default_rng(1).normal(size=(3000, 16)))
    assert cli("knn rows.npy -k 3 -o free.ivecs").code == 0
    assert cli("knn rows.npy -k 3 -o tight.ivecs --memory 16MiB").code == 0
    assert Path("free.ivecs").stat().st_size == 3000 * 4 * 4
    assert Path("free.ivecs").read_bytes() == Path("tight.ivecs").read_bytes()


def test_a_filter_may_depend_on_the_query(cli, docs, tmp_path, monkeypatch):
    monkeypatch.setattr("ferrule.core.output._BLOCK_LINES", 2)
    earlier = "--where 'year < query.year' --id id"
    assert cli(f"knn docs.parquet -k 1 {earlier}").column("neighbor_id") == ["a", "b", "c"]
    later = cli("within docs.parquet --radius 3 --where 'year > query.year' --where 'id != c'")
    assert (later.column("query"), later.column("neighbor")) == (["0"], ["1"])

    (tmp_path / "known.csv").write_text("query_id,neighbor_id\nd,c\nb,a\n")
    assert cli("index build docs.parquet --id id --keep year -o docs.ferrule").code == 0
    for command in ("knn docs.parquet", "index search docs.ferrule --queries docs.parquet"):
        found = cli(f"{command} -k 1 {earlier} --exclude known.csv")
        assert (found.column("query_id"), found.column("neighbor_id")) == (["c", "d"], ["b", "b"])
        assert cli(f"{command} --id id --exclude known.csv -o known.csv").code == 2
