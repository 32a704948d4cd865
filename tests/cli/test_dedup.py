"""`ferrule dedup`."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(autouse=True)
def table(tmp_path):
    """Rows 0, 2 and 4 point one way, and rows 1 and 3 each their own."""
    vectors = [[1, 0, 0], [0, 1, 0], [2, 0, 0], [0, 0, 1], [1, 0.01, 0]]
    table = pa.table(
        {
            "id": pa.array(list("abcde"), pa.string_view()),
            "size": pa.array([10, 20, 30, 40, 50], pa.uint8()),
            "lang": pa.array(["de", "en", "de", None, "en"]).dictionary_encode(),
            "seen": pa.array(range(5), pa.timestamp("ms", "UTC")),
            "embedding": pa.array(vectors, pa.list_(pa.float32(), 3)),
        }
    )
    with pa.ipc.new_file(tmp_path / "docs.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return table


def test_groups_and_a_clean_table_with_its_types_intact(cli, table):
    done = cli("dedup docs.arrow --id id -o groups.parquet --clean clean.arrow")
    assert "1 group of 3 rows, 2 of them redundant" in done.err
    groups = pq.read_table("groups.parquet")
    assert groups["id"].to_pylist() == list("ace")
    assert groups["keep"].to_pylist() == [True, False, False]
    clean = pa.ipc.open_file("clean.arrow").read_all()
    assert clean.schema == table.schema
    assert clean.to_pylist() == [table.to_pylist()[row] for row in (0, 1, 3)]


def test_similarity_sets_what_counts(cli):
    assert cli("dedup docs.arrow --similarity 1").column("row") == ["0", "2"]


def test_a_kept_column_never_hides_one_of_the_result(cli):
    done = cli("dedup docs.arrow --keep size")
    assert (done.column("size"), done.column("size_")) == (["3"] * 3, ["10", "30", "50"])


def test_without_duplicates_the_clean_table_is_whole(cli, docs):
    assert cli("dedup docs.parquet --similarity 1 --clean clean.parquet").column("row") == []
    assert pq.read_table("clean.parquet").to_pylist() == docs.to_pylist()


@pytest.mark.parametrize(
    "outputs",
    ["--clean docs.arrow", "-o same.csv --clean ./same.csv", "-o groups.ivecs --clean clean.csv"],
)
def test_a_refused_output_leaves_neither_file(cli, outputs):
    before = Path("docs.arrow").read_bytes()
    assert cli(f"dedup docs.arrow {outputs}").code == 2
    assert [path.name for path in Path().iterdir()] == ["docs.arrow"]
    assert Path("docs.arrow").read_bytes() == before


def test_prefer_and_where_choose_the_row_that_stays(cli):
    done = cli("dedup docs.arrow --id id --prefer max:size --keep lang")
    assert done.out.splitlines()[0].replace('"', "").endswith("id,lang,duplicate_of_id")
    assert done.column("duplicate_of_id") == ["e", "e", ""]
    assert cli("dedup docs.arrow --where lang=query.lang").column("row") == ["0", "2"]
    assert cli("dedup docs.arrow --where size>10 --where lang!=query.lang").column("row") == [
        "2",
        "4",
    ]


def test_against_takes_a_test_set_out_of_a_training_set(cli, table):
    pq.write_table(pa.table({"vector": [[0.0, 0, 5], [0, 3, 0]]}), "test.parquet")
    done = cli("dedup docs.arrow --id id --against test.parquet --clean train/")
    assert (done.column("id"), done.column("duplicate_of")) == (["b", "d"], ["1", "0"])
    assert "2 rows with a match" in done.err
    assert pa.ipc.open_file("train/docs.arrow").read_all()["id"].to_pylist() == list("ace")


def test_dates_in_a_local_spelling_cannot_be_preferred(cli):
    Path("days.csv").write_text("day,x,y\n31/01/2024,1,0\n01/02/2024,1,0\n")
    done = cli("dedup days.csv --column x,y --prefer max:day")
    assert "Write dates as 2024-06-01" in done.err
