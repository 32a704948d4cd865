"""The real cuDF's frames and series, and pylibcudf's tables and columns, as sources."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ferrule
from tests.rapids.support import QUERIES, ROWS, nearest, needs_rapids, table
from tests.runtime.interop.card import address_of, latched

pytestmark = needs_rapids


def search(source, **options):
    return ferrule.knn(source, QUERIES, k=5, **options).indices


@contextlib.contextmanager
def copied_to_the_host():
    """The Arrow types of all that is fetched from cuDF, but for the offsets that tell a width."""
    from ferrule.tables import cudf

    kinds, fetch = set(), cudf._fetch

    def watched(*arguments):
        kinds.add((array := fetch(*arguments)).type)
        return array

    cudf._fetch = watched
    yield kinds
    cudf._fetch = fetch
    kinds.discard(pa.int32())


def test_every_form_of_a_list_column_is_searched_where_it_lies():
    import cudf
    import pylibcudf as plc

    frame, whole = cudf.DataFrame.from_arrow(table()), plc.Table.from_arrow(table())
    column, budget = whole.columns()[2], ferrule.Budget("1GiB")
    with copied_to_the_host() as kinds:
        for source in (frame, frame["embedding"], whole, column, ferrule.vectors(whole, column=2)):
            assert_array_equal(search(source), nearest(ROWS))
        for part in (frame.iloc[7:2001], plc.copying.slice(column, [7, 2001])[0]):
            assert_array_equal(search(part), nearest(ROWS[7:2001]))
        assert_array_equal(ferrule.knn(ROWS, frame.iloc[:20], k=1).indices[:, 0], range(20))
    assert not kinds, kinds
    with ferrule.Device("cuda") as device, device.stream(budget) as stream:
        lease, stored = stream.borrow(frame["embedding"]), frame["embedding"].to_pylibcudf()[0]
        assert address_of(stream, lease) == stored.child(1).data().ptr and budget.peak < 1000
        assert_array_equal(stream.download(lease), ROWS)
        assert_array_equal(stream.download(stream.borrow(frame["embedding"].iloc[7:9])), ROWS[7:9])
    assert_array_equal(search(frame, device="cpu"), nearest(ROWS))
    one_vector = ferrule.knn(frame, cudf.Series(QUERIES[3]), k=5)
    assert_array_equal(one_vector.indices, nearest(ROWS)[3:4])
    assert ferrule.knn(ROWS, frame.iloc[:0], k=5).indices.shape == (0, 5)


def test_ids_and_filters_bring_only_their_own_columns_to_the_host():
    import cudf

    frame, recent = cudf.DataFrame.from_arrow(table()), np.arange(len(ROWS)) % 5 > 2
    frame["tenant"] = frame["year"].astype("str").astype("category")
    frame["day"] = frame["year"].astype("datetime64[s]")
    expected = nearest(ROWS, allowed=recent)
    with copied_to_the_host() as kinds:
        for where in (
            pc.field("year") > 2,
            "year > 2",
            frame["year"] > 2,
            pc.field("tenant").isin(["3", "4"]),
        ):
            hits = ferrule.knn(ferrule.vectors(frame, id="id"), QUERIES, k=5, where=where)
            assert_array_equal(hits.indices, expected)
            assert hits.to_arrow()["neighbor_id"].to_pylist() == [f"doc{i}" for i in expected.flat]
    assert kinds == {pa.string(), pa.int64()}, kinds
    by_id, by_tenant = frame.set_index("id"), frame.set_index("tenant")
    for indexed, name, label in (
        (by_id, "id", "doc9"),
        (frame, "index", 9),
        (by_tenant, "tenant", "4"),
    ):
        hits = ferrule.knn(ferrule.vectors(indexed.iloc[5:], id=name), ROWS[9], k=1)
        assert hits.to_arrow()["neighbor_id"].to_pylist() == [label]
    with pytest.raises(ferrule.InputError, match="no column 'vector'.*'embedding'"):
        search(ferrule.vectors(frame, column="vector"))


def test_null_and_ragged_rows_are_named_or_skipped():
    import cudf

    lists = ROWS.tolist()
    lists[3], lists[11], lists[13][5], lists[15][0], lists[17] = None, [1.0], None, np.nan, []
    frame = cudf.DataFrame.from_arrow(table(lists))
    valid = ~np.isin(range(len(ROWS)), [3, 11, 13, 15, 17])
    causes = {
        0: "row 3 is null",
        9: "row 2 has length 1",
        12: "row 1 holds a null",
        14: "row 1 .*NaN",
    }
    for first, cause in causes.items():
        with pytest.raises(ferrule.InputError, match=cause):
            search(frame.iloc[first:])
        skipping = ferrule.vectors(frame.iloc[first:], invalid="skip")
        with copied_to_the_host() as kinds, pytest.warns(ferrule.SkippedRowsWarning):
            assert_array_equal(search(skipping), nearest(ROWS[first:], allowed=valid[first:]))
            with ferrule.ExactIndex.build(ROWS[:0]) as index:
                index.add(skipping)
                added = index.search(QUERIES * 0, k=5).indices
            with ferrule.ExactIndex.build(skipping) as index:
                found = index.search(QUERIES * 0, k=5).indices
        assert_array_equal(found, nearest(ROWS[first:], 5, valid[first:], QUERIES * 0))
        assert_array_equal(added, found)
        assert not kinds, kinds
    assert_array_equal(search(frame.iloc[18:]), nearest(ROWS[18:]))
    with ferrule.Device("cuda") as device, device.stream() as stream:
        assert_array_equal(stream.download(stream.borrow(frame["embedding"].iloc[18:])), ROWS[18:])
        with pytest.raises(ferrule.InputError, match="null in row 1,"):
            stream.borrow(frame["embedding"].iloc[2:5])


def test_numeric_columns_are_packed_on_the_card():
    import cudf

    rows = np.column_stack([ROWS[:, :30], (ROWS[:, 30:] * 3).round()])
    columns = {f"x{i}": rows[:, i] for i in range(30)}
    columns["x30"] = rows[:, 30].astype("i1")
    columns["x31"] = pa.array(rows[:, 31].astype("i8"), mask=np.arange(len(rows)) == 4)
    frame = cudf.DataFrame.from_arrow(pa.table({"id": table()["id"], **columns}))
    valid = np.arange(len(rows)) != 4
    with pytest.raises(ferrule.InputError, match="row 4 holds a null in column 'x31'"):
        search(ferrule.vectors(frame, id="id"))
    with copied_to_the_host() as kinds, pytest.warns(ferrule.SkippedRowsWarning):
        found = search(ferrule.vectors(frame.iloc[1:], column="x*", invalid="skip"))
    assert_array_equal(found, nearest(rows[1:], allowed=valid[1:]))
    assert not kinds, kinds
    with ferrule.Device("cuda") as device, device.stream() as stream:
        packed = ferrule.pack(frame[["x0", "x1"]], stream=stream)
        assert_array_equal(stream.download(packed), rows[:, :2])
        packed = ferrule.pack(frame[["x0", "x31"]].iloc[5:], stream=stream)
        assert_array_equal(stream.download(packed), rows[5:, [0, 31]])
        with pytest.raises(ferrule.InputError, match="null in row 1"):
            ferrule.pack(frame[["x0", "x31"]].iloc[3:], stream=stream)
        with pytest.raises(ferrule.InputError, match="categories"):
            ferrule.pack(frame[["x30"]].astype("category"), stream=stream)


def test_dotted_paths_and_dims_stay_on_the_card_and_text_is_read_with_a_warning():
    import cudf

    host = table()
    nested = pa.StructArray.from_arrays(
        [c.combine_chunks() for c in host.columns], host.schema.names
    )
    text = [str(row) for row in ROWS.tolist()]
    frame = cudf.DataFrame.from_arrow(pa.table({"outer": nested, "text": text})).iloc[7:]
    source = ferrule.vectors(frame, column="outer.embedding", id="outer.id", dims=9)
    found = ferrule.knn(source, QUERIES[:, :9], k=5)
    assert_array_equal(found.indices, nearest(ROWS[7:, :9], queries=QUERIES[:, :9]))
    assert found.to_arrow()["neighbor_id"][0].as_py() == f"doc{found.indices[0, 0] + 7}"
    with pytest.warns(RuntimeWarning, match="through the host: only the host can decode"):
        assert_array_equal(search(ferrule.vectors(frame, column="text")), nearest(ROWS[7:]))
    assert_array_equal(search(frame["outer"]), nearest(ROWS[7:]))


CALLS = {
    "within": lambda data: ferrule.within(data, QUERIES, radius=5.0).to_arrow()["neighbor"],
    "duplicates": lambda data: ferrule.duplicates(data, similarity=0.7).to_arrow()["row"],
    "pairwise": lambda data: ferrule.pairwise(data, QUERIES),
    "top_k": lambda data: ferrule.top_k(data, 3).indices,
    "kmeans": lambda data: ferrule.kmeans(data, 4).labels,
    "pca": lambda data: ferrule.pca(data, 3).transform(data),
    "ivf": lambda data: ferrule.IVFIndex.build(data).search(data, k=1).indices,
    "graph": lambda data: ferrule.GraphIndex.build(data).search(QUERIES, k=1).indices,
}


@pytest.mark.parametrize("names", ["within duplicates pairwise top_k", "kmeans pca ivf graph"])
def test_every_call_answers_as_for_the_same_table_on_the_host(names):
    import cudf

    lists = ROWS.tolist()
    lists[3] = None
    for name in names.split():
        for host in (table(), table(lists)):
            frame = cudf.DataFrame.from_arrow(host)
            with copied_to_the_host() as kinds:
                found = CALLS[name](ferrule.vectors(frame, invalid="skip"))
            expected = CALLS[name](ferrule.vectors(host, invalid="skip"))
            assert_allclose(found, expected, atol=1e-5, err_msg=name)
            assert not kinds, (name, kinds)


def test_the_data_is_read_only_after_cudfs_own_work():
    import cudf
    import cupy

    late = cupy.asarray(ROWS)
    with ferrule.Device("cuda") as device, device.wrap_stream(0) as cudfs:
        for seconds in (0.0, 0.5):  # The first round loads the kernels, which waits for the card.
            frame = cudf.DataFrame({f"x{i}": cupy.zeros(len(ROWS), "f4") for i in range(32)})
            targets = [column.data().ptr for column in frame.to_pylibcudf()[0].columns()]
            columns = cupy.ascontiguousarray(late.T)
            with latched(cudfs, seconds):
                for target, values in zip(targets, columns, strict=True):
                    cupy.cuda.runtime.memcpyAsync(target, values.data.ptr, values.nbytes, 3, 0)
                found = search(ferrule.vectors(frame, column="x*"), device=device)
            assert_array_equal(found, nearest(ROWS))


def test_results_become_frames_with_the_columns_of_their_tables():
    import cudf

    data = ferrule.vectors(cudf.DataFrame.from_arrow(table()), id="id", keep=["year"])
    few = np.arange(len(ROWS)) < 3
    with ferrule.Device("cuda") as device, device.stream() as stream:
        on_card = [
            ferrule.knn(data, data, k=2, stream=stream),
            ferrule.knn(data, QUERIES, k=5, metric="inner_product", where=few, stream=stream),
            ferrule.top_k(ROWS.astype("f2"), 40, stream=stream),
            ferrule.kmeans(data, 4, stream=stream),
        ]
        on_host = [
            ferrule.knn(data, QUERIES, k=2),
            ferrule.top_k(ROWS.astype("f2"), 2),
            ferrule.within(data, QUERIES, radius=5.0),
            ferrule.duplicates(data, similarity=0.7),
        ]
        for result in on_card + on_host:
            expected = result.to_arrow()
            if any(result is other for other in on_card):
                result.to_arrow = None  # It would download the arrays.
            found = ferrule.rapids.to_cudf(result).to_arrow(preserve_index=False)
            assert found.column_names == expected.column_names, result
            for name in expected.column_names:
                assert found[name].cast(expected[name].type).equals(expected[name]), (result, name)
