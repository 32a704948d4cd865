"""Other libraries' datasets, and generators."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule import InputError
from ferrule.tables import open_source, open_writer, vectors
from tests.tables.support import load, numbered, numbers_in

ALL = list(range(20))


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr("ferrule.tables.datasets._GROUP_ROWS", 6)
    monkeypatch.setattr("ferrule.tables.table.BATCH_BYTES", 32)


def check(data, expected):
    assert numbers_in(data) == numbers_in(data, max_bytes=8) == expected
    assert load(data, start=7, stop=9).values[:, 0].tolist() == expected[7:9]
    with open_source(data) as source:
        batches = sorted(source.unordered_batches(16), key=lambda batch: batch.start)
    assert [n for batch in batches for n in batch.values[:, 0]] == expected


def with_unreadable_text(path, numbers):
    table = numbered(numbers).append_column("text", pa.array(["words"] * len(numbers)))
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path, row_group_size=3)
    content, metadata = bytearray(path.read_bytes()), pq.read_metadata(path)
    for group in range(metadata.num_row_groups):
        start = metadata.row_group(group).column(2).data_page_offset
        content[start : start + 12] = b"\xff" * 12
    path.write_bytes(content)
    with pytest.raises(OSError):
        pq.read_table(path)
    return path


def test_pyarrow_dataset(tmp_path):
    first = with_unreadable_text(tmp_path / "day=1" / "a.parquet", ALL[:11])
    with_unreadable_text(tmp_path / "day=2" / "a.parquet", ALL[11:])
    dataset = ds.dataset(tmp_path, partitioning="hive")
    check(dataset, ALL)
    check(dataset.filter(pc.field("n") > 3), ALL[4:])
    check(ds.dataset(numbered(ALL).to_batches(7)), ALL)
    check(dataset.scanner(["n", "e"], filter=pc.field("day") == 1), ALL[:11])
    with open_source(dataset) as source:
        assert source.column("day").to_pylist() == [1] * 11 + [2] * 9
        with pytest.raises(InputError, match="also an input"):
            open_writer(first, inputs=source.files)
        pq.write_table(numbered(ALL[:11]), first)
        with pytest.raises(InputError, match="a.parquet"):
            list(source.batches(64))


def test_parquet_file(tmp_path):
    check(pq.ParquetFile(with_unreadable_text(tmp_path / "a.parquet", ALL)), ALL)


def test_hugging_face_dataset():
    datasets = pytest.importorskip("datasets")
    table = numbered(ALL)
    whole = datasets.Dataset(table)
    chosen = whole.filter(lambda row: row["n"] % 3).shuffle(seed=1)
    order = [row["n"] for row in chosen]
    assert sorted(order) != order and len(order) == 13
    check(whole, ALL)
    check(chosen.with_format("numpy"), order)
    assert numbers_in(chosen.to_iterable_dataset()) == order
    assert load(chosen["e"]).values[:, 0].tolist() == order
    nested = datasets.Dataset(pa.table({"s": table.to_struct_array()}))
    assert load(nested["s"]["e"]).values[:, 0].tolist() == ALL
    with pytest.raises(InputError, match="splits 'train', 'test'"):
        load(datasets.DatasetDict(train=whole, test=chosen))
    with pytest.raises(InputError, match="has a transform"):
        load(whole.with_transform(lambda rows: rows))


def test_lance_dataset(tmp_path):
    lance = pytest.importorskip("lance")
    dataset = lance.write_dataset(numbered(ALL), tmp_path / "t", max_rows_per_file=8)
    dataset.delete("n in (2, 9)")
    live = [n for n in ALL if n not in (2, 9)]
    check(dataset, live)
    with open_source(vectors(dataset, id="n")) as source:
        dataset.delete("n = 0")
        assert source.ids().to_pylist() == live


def test_delta_table(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    for numbers in (ALL[:9], ALL[9:]):
        deltalake.write_deltalake(tmp_path, numbered(numbers), mode="append")
    table = deltalake.DeltaTable(tmp_path)
    table.delete("n = 2")
    order = table.to_pyarrow_dataset().to_table()["n"].to_pylist()
    assert sorted(order) == [n for n in ALL if n != 2]
    check(table, order)
    check(deltalake.DeltaTable(tmp_path, version=0), ALL[:9])


@pytest.mark.parametrize(
    "form", [lambda b: b, lambda b: pa.table(b), lambda b: b.to_pydict(), lambda b: b.to_pandas()]
)
def test_a_generator_of_batches_can_be_used_again(form):
    batches = numbered(ALL).to_batches(6)
    check((form(batch) for batch in [batches[0][:0], *batches]), ALL)
    check(batches, ALL)


def test_a_generator_that_fills_one_matrix_again_and_again():
    def matrices():
        buffer = np.empty((2, 3), np.float32)
        for value in range(3):
            buffer[:] = value
            yield buffer

    assert load(matrices()).values[:, 0].tolist() == [0, 0, 1, 1, 2, 2]
    assert load({"e": matrix} for matrix in matrices()).values[:, 0].tolist() == [0, 0, 1, 1, 2, 2]


def test_generators_that_go_wrong(tmp_path):
    def failing():
        yield numbered([0])
        raise RuntimeError("the model ran out of memory")

    rows = failing()
    with pytest.raises(RuntimeError, match="ran out"):
        load(rows)
    with pytest.raises(InputError, match="failed earlier"):
        load(rows)
    used = iter([numbered([0])])
    load(used)
    with pytest.raises(InputError, match="read to its end before"):
        ferrule.knn(numbered([0]), used, device="cpu")
    for items, message in [
        ([np.ones((1, 2), "f4"), np.ones((1, 2), "f8")], "one type in all"),
        ([np.ones((1, 2)), np.ones((1, 3))], "one type in all"),
        ([numbered([0]), numbered([1]).drop_columns("n")], "the same columns"),
        ([tmp_path], "is a path"),
    ]:
        with pytest.raises(InputError, match=message):
            load(item for item in items)
