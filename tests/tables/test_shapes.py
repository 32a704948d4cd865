"""Vectors that are nested, encoded, cut to `dims`, in files of arrays, or not there at all."""

import base64
import json
import pickle

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule.errors import InputError
from ferrule.runtime.interop import device_matrix
from ferrule.tables import open_source, vectors
from ferrule.tables.excerpt import excerpts
from tests.tables.support import ROWS, load, mask_of, safetensors, same, saved

LISTS = ROWS.tolist()
HOLDERS = ["jsonl", "parquet", "arrow", "table", "pandas"]


def held(records, holder, folder):
    path = folder / f"a.{holder}"
    if holder == "jsonl":
        return saved(folder, "\n".join(map(json.dumps, records)), path.name)
    if holder == "pandas":
        return pd.DataFrame(records)
    table = pa.Table.from_pylist(records)
    if holder == "parquet":
        pq.write_table(table, path, row_group_size=3)
    elif holder == "arrow":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    return table if holder == "table" else path


def responses(rows=LISTS):
    return [
        {"meta": {"id": f"d{n}", "year": 2020 + n}, "body": {"data": [{"n": n, "e": row}]}}
        for n, row in enumerate(rows)
    ]


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("column", [None, "body.data.e", "Body.Data.E", "body"])
def test_paths_reach_vectors_ids_and_filters(tmp_path, holder, column):
    data = held(responses(), holder, tmp_path)
    found = load(data, column=column, id="meta.id")
    assert (found.values.tolist(), found.columns) == (LISTS, ("body.data.e",))
    assert found.ids == [f"d{n}" for n in range(7)]
    with open_source(vectors(data, column=column, keep=["body.data.n"])) as source:
        assert source.kept()["body.data.n"].to_pylist() == list(range(7))
        for field in (pc.field("meta.year"), pc.field("meta", "year")):
            assert mask_of(source, field > 2024).nonzero()[0].tolist() == [5, 6]


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_column_that_has_the_name_wins(tmp_path, holder):
    data = held(
        [{"a": {"b": [9.0, 9.0], "x": 3.5, "y": 4.5}, "a.b": [1.5, 2.5]}] * 2, holder, tmp_path
    )
    assert load(data, column="a.b").values.tolist() == [[1.5, 2.5]] * 2
    assert load(data, column="a.y,a.x").values.tolist() == [[4.5, 3.5]] * 2


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_list_on_the_way_needs_exactly_one_element(tmp_path, holder):
    records = responses()
    records[2]["body"]["data"] *= 2
    records[4]["body"]["data"], records[5]["body"] = [], None
    data = held(records, holder, tmp_path)
    found = load(data)
    assert found.unreadable == [2, 4, 5] and "2 elements in 'body.data'" in found.causes[0]
    same(found.values[[0, 1, 3, 6]], ROWS[[0, 1, 3, 6]].astype(float))
    with pytest.raises(InputError, match="row 2 holds 2 elements"):
        load(data, id="body.data.n")


def test_json_objects_that_change_late(tmp_path):
    records = responses([[1.5, 2.5]] * 80)
    records[70]["meta"]["late"], records[71]["body"] = 7, "timeout"
    records[3]["body"]["data"][0]["n"] = "three"
    path = held(records, "jsonl", tmp_path)
    found = load(path, id="meta.late")
    assert found.unreadable == [71] and found.ids[69:72] == [None, 7, None]


@pytest.mark.parametrize("holder", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    "record, rivals",
    [
        ({"bbox": [0, 0, 9], "vector": {"clip": [0.5, 1.0]}}, "'bbox', 'vector.clip'"),
        ({"bbox": [0.5, 9.0], "out": [{"v": [0.5, 1.0]}]}, "'bbox', 'out.v'"),
        ({"bbox": [0, 0, 9], "embedding": "[0.5, 1.0]"}, "'bbox', 'embedding'"),
        ({"bbox": [0, 0, 9], "embedding": "AAAAPwAAgD8="}, "'bbox', 'embedding'"),
        ({"embedding": [0.5, 1.0], "meta": {"bbox": [0.5, 9.0]}}, None),
        ({"values": [0.5, 1.0], "sparse": {"indices": [3], "values": [0.5]}}, None),
        ({"e": [0.5, 1.0], "meta": {"tokens": [3, 4]}, "place": "(1.5, 2.5)"}, None),
    ],
)
def test_rival_columns_are_listed(tmp_path, holder, record, rivals):
    data = held([record] * 2, holder, tmp_path)
    if rivals is None:
        assert load(data).values.tolist() == [[0.5, 1.0]] * 2
        return
    with pytest.raises(InputError, match=rivals):
        load(data)


@pytest.mark.parametrize("holder", ["jsonl", "parquet"])
@pytest.mark.parametrize("column", [None, "features", "features.values"])
def test_spark_vectors(tmp_path, holder, column):
    dense = [{"features": {"type": 1, "size": None, "indices": None, "values": v}} for v in LISTS]
    assert load(held(dense, holder, tmp_path), column=column).values.tolist() == LISTS
    dense[3]["features"] |= {"type": 0, "size": 9, "indices": [0, 2, 4, 6, 8]}
    with pytest.raises(InputError, match="row 3 holds a sparse vector"):
        load(held(dense, holder, tmp_path), column=column, invalid="skip")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64", "int8"])
@pytest.mark.parametrize("form", ["jsonl", "csv", "url-safe", "binary", "fixed", "list", "texts"])
def test_encoded_cells(tmp_path, dtype, form):
    stored = (np.tile(ROWS, 2) * 40).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    cells = [row.tobytes() for row in stored]
    encode = base64.urlsafe_b64encode if form == "url-safe" else base64.b64encode
    texts = [encode(cell).decode() for cell in cells]
    data = {
        "jsonl": lambda: held([{"title": "a b", "e": text} for text in texts], "jsonl", tmp_path),
        "csv": lambda: saved(tmp_path, "title,e\n" + "".join(f"a,{text}\n" for text in texts)),
        "url-safe": lambda: {"e": texts},
        "binary": lambda: pa.table({"e": [b"", *cells]}).slice(1),
        "fixed": lambda: pa.array(cells, pa.binary(len(cells[0]))),
        "list": lambda: cells,
        "texts": lambda: texts,
    }[form]()
    same(load(data, decode=dtype).values, stored.astype("f4" if dtype == "bfloat16" else dtype))
    if form != "list":
        with pytest.raises(InputError, match="--decode"):
            load(data)


@pytest.mark.parametrize(
    "cell, cause",
    [
        (None, "is null"),
        ("not base64!", "not base64"),
        ("AAAA", "3 bytes"),
        ("AAAAPw==", "length 1"),
    ],
)
def test_an_encoded_cell_that_is_wrong_shifts_no_row(cell, cause):
    found = load({"e": ["AAAAPwAAgD8=", cell, "AACAPwAAAD8="] * 2}, decode="float32", column="e")
    assert found.values[:3].tolist() == [[0.5, 1], [0, 0], [1, 0.5]]
    assert found.unreadable == [1, 4] and cause in found.causes[0]


def test_decode_leaves_plain_vectors_alone():
    for data in ({"e": [[1.5, 2.5]]}, {"e": ["[1.5, 2.5]"]}, [[1.5, 2.5]]):
        assert load(data, decode="float32").values.tolist() == [[1.5, 2.5]]


def array_file(folder, kind, **arrays):
    path = folder / f"a.{kind.split()[0]}"
    if kind == "safetensors":
        path.write_bytes(safetensors(**arrays))
    elif kind == "h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        (np.savez_compressed if "packed" in kind else np.savez)(path, **arrays)
    return path


@pytest.mark.parametrize("kind", ["npz", "npz packed", "safetensors", "h5"])
@pytest.mark.parametrize("shape", [(7, 5), (7, 1, 5), (1, 7, 5), (7, 5, 1, 1)])
def test_files_of_named_arrays(tmp_path, kind, shape):
    path = array_file(tmp_path, kind, ids=np.arange(7) * 3, e=ROWS.reshape(shape))
    found = load(path, max_bytes=48, id="ids")
    same(found.values, ROWS)
    assert found.ids == [0, 3, 6, 9, 12, 15, 18]
    same(load(path, start=2, stop=5).values, ROWS[2:5])
    same(load(ROWS.reshape(shape)).values, ROWS)


@pytest.mark.parametrize("kind", ["npz", "safetensors"])
def test_several_matrices_need_a_name(tmp_path, kind):
    path = array_file(tmp_path, kind, train=ROWS, test=ROWS[:2])
    with pytest.raises(InputError, match=r"--column.*'train' \(7, 5\), 'test' \(2, 5\)"):
        load(path)
    same(load(path.rename(tmp_path / "no extension"), column="test").values, ROWS[:2])


def test_npz_with_text_columns_and_pickles(tmp_path):
    words, objects = np.array(list("abcdéfg")), np.array([{}] * 7)
    path = array_file(tmp_path, "npz packed", e=np.asfortranarray(ROWS), words=words, o=objects)
    found = load(path, max_bytes=48, id="words")
    assert (found.values.tolist(), found.ids) == (LISTS, words.tolist())
    with pytest.raises(InputError, match="pickled"):
        load(path, column="o")


def test_safetensors_of_bfloat16_and_cut_off(tmp_path):
    values = ROWS.astype(ml_dtypes.bfloat16)
    same(load(array_file(tmp_path, "safetensors", e=values)).values, values.astype("f4"))
    with pytest.raises(InputError, match="cut off"):
        load(saved(tmp_path, safetensors(e=ROWS)[:-4], "b.safetensors"))


def every_source(rows, folder):
    np.save(folder / "a.npy", rows[:, None])
    wide = pd.DataFrame(rows.astype(float), columns=list("vwxyz"))
    wide.to_csv(folder / "a.csv", index=False)
    lists = [{"e": row} for row in rows.tolist()]
    return [
        rows, rows.tolist(), wide, folder / "a.npy", folder / "a.csv",
        *(held(lists, holder, folder) for holder in HOLDERS), array_file(folder, "npz", e=rows),
    ]  # fmt: skip


def test_dims_of_every_source(tmp_path):
    for data in every_source(ROWS, tmp_path):
        assert load(data, dims=3).values.tolist() == ROWS[:, :3].tolist()
        assert load(data, dims=5).values.tolist() == LISTS
        with pytest.raises(InputError, match="is 6, but .* only 5"):
            load(data, dims=6)


def test_what_lies_beyond_dims_does_not_count():
    found = load({"e": [[1.0, 2.0, None], [3.0, None, 5.0], [6.0, 7.0]]}, dims=2)
    assert found.values[0].tolist() == [1, 2] and found.unreadable == [1, 2]


def nearest(rows, queries):
    gaps = queries[:, None].astype(float) - rows
    return (gaps**2).sum(axis=2).argsort(axis=1, kind="stable")[:, :3]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shape", [(131, 37), (131, 1, 37)])
def test_dims_on_a_device_and_in_an_index(device, shape):
    rows = np.random.default_rng(1).normal(size=(131, 37)).astype("f4")
    expected = nearest(rows[:, :5], rows[:, :5])
    with ferrule.Device(device) as there, there.streams[0].upload(rows.reshape(shape)) as array:
        cut = vectors(array, dims=5)
        same(ferrule.knn(cut, cut, k=3, device=there).indices, expected)
        with ferrule.ExactIndex.build(cut, device=there) as index:
            same(index.search(cut, 3).indices, expected)
            same(index.search(vectors(rows[4], dims=5), 3).indices, expected[4:5])
        start = vectors(array[:4], dims=5)
        found = ferrule.kmeans(cut, 4, init=start, iterations=0, device=there)
        assert found.centroids.tolist() == rows[:4, :5].tolist()
        with pytest.raises(InputError, match="only 37"):
            ferrule.knn(vectors(array, dims=38), device=there)


def columns(names, rows=ROWS[:, :3]):
    return dict(zip(names, rows.T, strict=True))


def test_dimensions_pair_by_name_or_by_position_but_never_by_both():
    data, expected = columns("xyz"), nearest(ROWS[:, :3], ROWS[:, :3])
    for queries in (columns("zyx", ROWS[:, 2::-1]), columns("abc"), columns("xyw")):
        same(ferrule.knn(data, queries, k=3).indices, expected)
    same(ferrule.knn(data, vectors(columns("zyw"), column="z,y,w"), k=3).indices, expected)
    cut = [vectors(table, dims=2) for table in (data, columns("zyx", ROWS[:, 2::-1]))]
    same(ferrule.knn(*cut, k=3).indices, nearest(ROWS[:, :2], ROWS[:, :2]))
    with ferrule.ExactIndex.build(data) as index:
        for call in (
            lambda queries: ferrule.knn(data, queries, k=3),
            lambda queries: index.search(queries, 3),
            lambda queries: ferrule.kmeans(data, 7, init=queries),
            ferrule.kmeans(data, 2).predict,
            ferrule.pca(data, 2).transform,
        ):
            with pytest.raises(InputError, match="by position '[zx]' would meet another"):
                call(columns("zyw"))


def without_rows(folder):
    lists = pa.table({"id": pa.array([], pa.string()), "e": pa.array([], pa.list_(pa.float32()))})
    pq.write_table(lists, folder / "a.parquet")
    frame = pd.DataFrame({"id": ["a"], "e": [[1.0, 2.0]]})
    files = {"a.csv": "id,e\n", "b.csv": "id;x;y\r\n", "a.json": "[]"}
    return [
        lists, folder / "a.parquet", frame[frame.id == "b"],
        *(saved(folder, content, name) for name, content in files.items()),
    ]  # fmt: skip


def test_no_rows_give_an_empty_result(tmp_path):
    with ferrule.ExactIndex.build(ROWS) as index:
        for empty in (vectors(data, id="id") for data in without_rows(tmp_path)):
            results = [
                ferrule.knn(empty, k=2),
                ferrule.knn(ROWS, empty, k=2),
                ferrule.knn(empty, ROWS, k=2),
                ferrule.within(empty, radius=1),
                ferrule.within(ROWS, empty, radius=1),
                ferrule.duplicates(empty),
                index.search(empty, 2),
            ]
            assert [result.to_arrow().num_rows for result in results] == [0] * 7
            assert "query_id" in results[1].to_arrow().column_names


def test_a_wrong_name_is_an_error_even_without_rows(tmp_path):
    for options in ({"column": "nope"}, {"id": "nope"}):
        with pytest.raises(InputError, match="no column 'nope'"):
            load(without_rows(tmp_path)[0], **options)


def test_parquet_reads_only_the_fields_of_a_path(tmp_path):
    records = [{"doc": {"text": "x" * 99, "e": row, "in": {"n": 1}}} for row in LISTS]
    path = held(records, "parquet", tmp_path)
    text = pq.read_metadata(path).row_group(0).column(0)
    with path.open("r+b") as file:
        file.seek(text.data_page_offset)
        file.write(b"\xff" * 16)
    found = load(path, column="doc.e", id="doc.in.n")
    assert (found.values.tolist(), found.ids) == (LISTS, [1] * 7)
    with pytest.raises(InputError, match="Cannot read"):
        load(path, column="doc.e", id="doc.text")


def test_a_path_into_a_table_on_the_device():
    table = pa.RecordBatch.from_pylist([{"a": {"n": 1, "b": {"e": row}}} for row in LISTS])
    with ferrule.Device("cpu") as device:
        stream = device.streams[0]
        with device_matrix(table.slice(2), stream=stream, column="a.b.e") as matrix:
            assert stream.download(matrix).tolist() == LISTS[2:]


def test_a_worker_reads_paths_and_dims_as_the_client_does(tmp_path):
    spec = vectors(held(responses(), "parquet", tmp_path), id="meta.id", dims=2)
    with open_source(spec) as whole:
        part = pickle.loads(pickle.dumps(excerpts(whole, [0, 2, 7], ["meta.year"])[1]))
    assert np.concatenate([b.values for b in part.batches(99)]).tolist() == ROWS[2:, :2].tolist()
    assert part.ids().to_pylist() == ["d2", "d3", "d4", "d5", "d6"]
    assert mask_of(part, pc.field("meta.year") == 2023).nonzero()[0].tolist() == [1]


@pytest.mark.parametrize("invalid", [{}, {"invalid": "skip"}])
@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (pa.list_(pa.float32()), "column 'v' is null in every row"),
        (pa.null(), "Column 'v' holds only nulls"),
    ],
)
def test_a_column_of_nulls_alone_is_named_as_the_cause(kind, cause, invalid):
    table = pa.table({"name": ["a", "b"], "v": pa.nulls(2, kind)})
    with pytest.raises(InputError, match=cause):
        load(table, **invalid)
