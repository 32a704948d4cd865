"""Object stores. Only servers that these tests start on loopback are contacted."""

import gzip
import io
import itertools
import json
import traceback

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule import FerruleError, InputError, SkippedRowsWarning
from ferrule.cli import run
from ferrule.tables import Outputs, open_source, open_writer, vectors
from ferrule.tables.files.paths import Expansion
from ferrule.tables.stores import locate
from tests.tables.s3 import SECRET, serving
from tests.tables.support import ROWS, load, numbered, numbers_in, same

_buckets = itertools.count()


@pytest.fixture(scope="module")
def s3():
    for module in ("moto", "flask", "flask_cors"):
        pytest.importorskip(module)
    with serving() as server:
        yield server


@pytest.fixture
def bucket(s3, monkeypatch):
    monkeypatch.setenv("FERRULE_DEVICE", "cpu")
    s3.reset()
    s3.bucket(name := f"bucket-{next(_buckets)}")
    return f"s3://{name}"


@pytest.fixture
def impatient(s3):
    """A client that does not try again for seconds."""
    once = pyarrow.fs.AwsStandardS3RetryStrategy(max_attempts=1)
    return pyarrow.fs.S3FileSystem(
        endpoint_override=s3.endpoint, region="us-east-1", retry_strategy=once
    )


def encoded(write, *arguments, **options):
    file = io.BytesIO()
    write(*arguments, file, **options)
    return file.getvalue()


def parquet(numbers):
    return encoded(pq.write_table, numbered(numbers))


def test_urls_folders_and_globs(s3, bucket):
    for number, key in enumerate(["d/day=1/a b%20é.parquet", "d/day=2/0", "d/day=2/1.parquet"]):
        s3.put(f"{bucket}/{key}", parquet([number]))
    s3.put(f"{bucket}/d/_SUCCESS", b"")
    s3.put(f"{bucket}/docs.parquet", parquet([9]))
    assert numbers_in(f"{bucket}/d/day=1/a b%20é.parquet") == [0]
    assert numbers_in(f"{bucket}/d/") == numbers_in(f"{bucket}/d/day=?") == [0, 1, 2]
    assert numbers_in(f"{bucket}/**/*.parquet") == [0, 2, 9]
    assert numbers_in([f"{bucket}/*.parquet", f"{bucket}/d/day=2/0"]) == [9, 1]
    with open_source(f"{bucket}/d") as source:
        assert source.column("day").to_pylist() == [1, 2, 2]
    s3.put(f"{bucket}/d/_temporary/0.parquet", parquet([7]))
    with pytest.warns(SkippedRowsWarning, match=f"1 file .*{bucket}/d/_temporary"):
        assert numbers_in(f"{bucket}/d") == [0, 1, 2]


def test_every_kind_of_file(s3, bucket):
    table = pa.table({"e": list(ROWS)})
    lines = "\n".join(json.dumps({"e": row.tolist()}) for row in ROWS).encode()
    for name, content in {
        "a.npy": encoded(lambda file: np.save(file, ROWS)),
        "a.npz": encoded(lambda file: np.savez(file, ROWS)),
        "csv.parquet": encoded(lambda file: np.savetxt(file, ROWS, delimiter=",")),
        "a.feather": encoded(pyarrow.feather.write_feather, table),
        "a.jsonl.gz": gzip.compress(lines),
        "a.csv": encoded(lambda file: np.savetxt(file, ROWS, delimiter=",")),
    }.items():
        s3.put(f"{bucket}/{name}", content)
        assert load(f"{bucket}/{name}").values.tolist() == ROWS.tolist()


def test_a_listing_of_over_a_thousand_keys(s3, bucket):
    names = [f"d/{number:04}.parquet" for number in range(1005)]
    for name in names:
        s3.put(f"{bucket}/{name}", parquet([int(name[2:6])]) if name >= "d/0998" else b"")
    found = Expansion([locate(f"{bucket}/d")]).items
    assert [item.location.name for item in found] == [f"{bucket}/{name}" for name in names]
    assert numbers_in(f"{bucket}/d/100?.parquet") == list(range(1000, 1005))


def test_partitions_are_not_listed_one_by_one(s3, bucket):
    for day in range(30):
        s3.put(f"{bucket}/d/day={day}/0.parquet", b"")
    requests = []
    s3.fault = lambda *request: requests.append(request)
    assert len(Expansion([locate(f"{bucket}/d")]).items) == 30 and len(requests) < 15


def test_manifests_decide_in_a_store_too(s3, bucket, tmp_path):
    deltalake = pytest.importorskip("deltalake")
    table = numbered(range(4)).append_column("day", pa.array([1, 1, 2, 2]))
    deltalake.write_deltalake(tmp_path, table, partition_by=["day"])
    deltalake.DeltaTable(tmp_path).delete("n = 0")
    for file in tmp_path.glob("*/*"):
        s3.put(f"{bucket}/t/{file.relative_to(tmp_path)}", file.read_bytes())
    assert sorted(numbers_in(f"{bucket}/t")) == [1, 2, 3]
    with pytest.warns(SkippedRowsWarning, match="current version"):
        assert numbers_in(f"{bucket}/t/day=1/*.parquet") == [1]
    with pytest.raises(InputError, match="open it with deltalake.DeltaTable"):
        load(f"{bucket}/t?region=us-east-1")


@pytest.fixture
def large(s3, bucket):
    """Four row groups of 1 MiB of vectors, each beside as much that is not needed."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(4096, 256)).astype(np.float32)
    values = pa.FixedSizeListArray.from_arrays(rows.ravel(), 256)
    table = pa.table({"e": values, "blob": [random.bytes(1024) for _ in rows]})
    content = encoded(pq.write_table, table, row_group_size=1024, use_dictionary=False)
    s3.put(f"{bucket}/large.parquet", content)
    return f"{bucket}/large.parquet", rows, content


def test_only_the_needed_columns_and_row_groups_are_fetched(s3, large):
    url, rows, _ = large
    same(load(url, start=1024, stop=2048).values, rows[1024:2048])
    assert 2**20 < sum(map(len, s3.fetched)) < 1.1 * 2**20
    s3.reset()
    found = ferrule.knn(url, rows[:3], k=1, memory="64MiB")
    assert found.indices.ravel().tolist() == [0, 1, 2]
    assert 2**22 < sum(map(len, s3.fetched)) < 1.1 * 2**22


def test_a_small_memory_makes_small_requests(s3, bucket):
    rows = np.random.default_rng(0).normal(size=(8192, 256)).astype(np.float32)
    table = pa.table({"e": pa.FixedSizeListArray.from_arrays(rows.ravel(), 256)})
    s3.put(f"{bucket}/a.parquet", encoded(pq.write_table, table, use_dictionary=False))
    for memory, fits in ((None, False), ("24MiB", True)):
        s3.reset()
        assert ferrule.knn(f"{bucket}/a.parquet", rows[-1], k=1, memory=memory).indices == [[8191]]
        assert (max(map(len, s3.fetched)) < 5 << 20) == fits


def test_what_is_missing(bucket):
    for url, message in [
        (f"{bucket}/no.parquet", "no such file"),
        (f"{bucket}/*.parquet", "No file matches"),
        (f"{bucket}-not/a.parquet", "no such file"),
        ("s3:///a.parquet", "bucket's whole name"),
    ]:
        with pytest.raises(InputError, match=message):
            load(url)
    with pytest.raises(InputError, match=f"Cannot load {bucket}/no.ferrule: there is no such file"):
        ferrule.load(f"{bucket}/no.ferrule")


def test_refused_access_shows_no_secret(s3, bucket, capfd):
    s3.put(f"{bucket}/a.parquet", parquet([0, 1]))
    signed = bucket.replace("://", f"://made-up-id:{SECRET}@")
    assert run(["knn", f"{signed}/a.parquet", "-o", f"{signed}/out.csv"]) == 0
    shown = capfd.readouterr().err
    assert f"wrote {bucket}/out.csv" in shown
    s3.fault = lambda *_: "refuse"
    url = f"{signed}/a.parquet?region=us-east-1"
    for call in (load, ferrule.load, open_writer, lambda _: load(f"{signed}/*.parquet")):
        with pytest.raises(FerruleError, match=f"{bucket}.*DENIED.*credentials") as caught:
            call(url)
        shown += "".join(traceback.format_exception(caught.value))
    for wrong in (f"{url}&token={SECRET}", url.replace("s3:", "ftp:"), url.replace("@", "@*")):
        with pytest.raises(InputError) as caught:
            load(wrong)
        shown += "".join(traceback.format_exception(caught.value))
    assert "s3cr3t" not in shown + repr(vectors(url))


def test_a_key_may_be_readable_where_nothing_around_it_is(s3, bucket):
    s3.put(f"{bucket}/d/a.parquet", parquet([3]))
    s3.fault = lambda method, path, span: None if path.endswith("a.parquet") else "refuse"
    assert numbers_in(f"{bucket}/d/a.parquet") == [3]


def test_a_connection_that_drops_in_mid_read(s3, large, impatient):
    url, rows, _ = large
    drops = iter(["drop"])
    s3.fault = lambda method, path, span: next(drops, None) if len(span) > 1 << 19 else None
    same(load(url).values, rows)  # The store's client tries again.
    assert next(drops, None) is None
    s3.fault = lambda method, path, span: "drop" if len(span) > 1 << 19 else None
    with pytest.raises(InputError, match=f"Cannot read {url}: .*the connection"):
        load(url, filesystem=impatient)


def test_an_object_replaced_in_mid_read(s3, large):
    url, _, content = large
    with open_source(url) as source:
        s3.put(url, content[:5000] + bytes(8) + content[5008:])
        with pytest.raises(InputError, match="changed or replaced"):
            list(source.batches(1 << 20))


def write_both(bucket, numbers):
    with Outputs() as outputs:
        for name in ("a.parquet", "b.parquet"):
            outputs.table(f"{bucket}/{name}").write(numbered(numbers))


@pytest.mark.parametrize("step", ["upload", "copy"])
def test_a_connection_that_drops_in_mid_write(s3, bucket, impatient, step):
    write_both(bucket, [1])
    before = s3.contents(bucket)
    assert list(before) == ["a.parquet", "b.parquet"]
    with Outputs() as outputs:
        for name in before:
            outputs.table(locate(f"{bucket}/{name}", "write", impatient)).write(numbered([2]))
        key = "/.b.parquet" if step == "upload" else "/b.parquet"
        s3.fault = lambda method, path, span: "drop" if method == "PUT" and key in path else None
        with pytest.raises(FerruleError, match=f"Cannot write {bucket}/b.parquet"):
            outputs.commit()
    assert s3.contents(bucket) == before


def test_a_file_too_large_to_copy_is_uploaded_under_its_own_name(s3, bucket, monkeypatch):
    monkeypatch.setattr("ferrule.tables.writers.remote._MOST_COPIED", 10)
    write_both(bucket, [5])
    assert numbers_in(bucket) == [5, 5] and len(s3.contents(bucket)) == 2


def test_commands_and_indexes(s3, bucket, capfd):
    data, index = f"{bucket}/d/a.parquet", f"{bucket}/i.ferrule"
    s3.put(data, parquet([0, 1, 3]))
    assert run(["index", "build", data, "--kind", "exact", "--id", "n", "-o", index]) == 0
    assert run(["index", "info", index]) == 0
    assert run(["index", "search", index, "--queries", data, "-k1", "-o", f"{bucket}/o.csv"]) == 0
    assert run(["pca", data, "-n1", "-o", f"{bucket}/o.npy"]) == 0
    assert ferrule.load(index).search([2.9, 1], k=1).to_arrow()["neighbor_id"].to_pylist() == [3]
    assert ferrule.knn(data, k=1, output=f"{bucket}/o.jsonl") == f"{bucket}/o.jsonl"
    assert run(["knn", f"{bucket}/d", "-o", data]) == 2
    assert "also an input" in capfd.readouterr().err
    stored = s3.contents(bucket)
    assert sorted(stored) == ["d/a.parquet", "i.ferrule", "o.csv", "o.jsonl", "o.npy"]
    assert stored["o.csv"].splitlines()[-1] == b"2,1,2,0,3"
    assert np.load(io.BytesIO(stored["o.npy"])).shape == (3, 1)
    assert [json.loads(line)["neighbor"] for line in stored["o.jsonl"].splitlines()] == [1, 0, 1]


def test_dask_workers_read_and_write_a_store(s3, bucket):
    distributed = pytest.importorskip("distributed")
    s3.put(f"{bucket}/d/0.parquet", parquet([0, 1]))
    s3.put(f"{bucket}/d/1.parquet", parquet([3, 7]))
    data, output = vectors(f"{bucket}/d", keep="n"), f"{bucket}/out"
    place = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, n_workers=1, **place) as client:
        assert ferrule.dask.knn(client, data, k=1, output=output) == output
        with pytest.raises(InputError, match="it exists"):
            ferrule.dask.knn(client, data, k=1, output=output)
    stored = s3.contents(bucket)
    names = sorted(name for name in stored if not name.startswith("d/"))
    assert all(name.startswith("out/queries-") for name in names)
    table = pa.concat_tables(pq.read_table(io.BytesIO(stored[name])) for name in names)
    assert table["query_n"].to_pylist() == [0, 1, 3, 7]
    assert table["neighbor_n"].to_pylist() == [1, 0, 1, 3]


def test_a_pyarrow_file_system(s3, bucket, tmp_path):
    s3.put(f"{bucket}/d/a.parquet", parquet([4]))
    store = pyarrow.fs.S3FileSystem(endpoint_override=s3.endpoint, region="us-east-1")
    assert numbers_in(f"{bucket}/d", filesystem=store) == [4]
    assert numbers_in(
        "*/*.parquet", filesystem=pyarrow.fs.SubTreeFileSystem(bucket[5:], store)
    ) == [4]
    (tmp_path / "a.parquet").write_bytes(parquet([5]))
    here = pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())
    assert numbers_in("*.parquet", filesystem=here) == [5]
    with pytest.raises(InputError, match="also an input"):
        ferrule.knn(vectors("a.parquet", filesystem=here), output=tmp_path / "a.parquet")
    with pytest.raises(InputError, match="pyarrow or fsspec"):
        load("a.parquet", filesystem="s3")


@pytest.fixture
def memory():
    store = pytest.importorskip("fsspec").filesystem("memory")
    yield store
    store.store.clear()


def test_an_fsspec_file_system(memory, monkeypatch):
    memory.pipe({"/d/0.parquet": parquet([0]), "/d/e/1.parquet": parquet([1])})
    for path in ("d", "/d/", "memory://d", "d/**/*.parquet"):
        assert numbers_in(path, filesystem=memory) == [0, 1]
    with open_source(vectors("d", filesystem=memory)) as source:
        memory.pipe("/d/0.parquet", parquet([2]))
        with pytest.raises(InputError, match="changed or replaced"):
            list(source.batches(64))

    def fail(*_, **__):
        raise RuntimeError(f"403 for https://cdn.invalid/0.parquet?Signature={SECRET}")

    monkeypatch.setattr(memory, "_open", fail)
    with pytest.raises(InputError, match="403 for https://cdn.invalid/0.parquet. Check the cred"):
        load("d", filesystem=memory)


def test_hub_urls(memory, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr(hub, "HfFileSystem", lambda **_: memory)
    memory.pipe("/datasets/lab/docs@v1/data/0.parquet", parquet([0, 1]))
    url = "hf://datasets/lab/docs@v1"
    assert numbers_in(url) == numbers_in(f"{url}/*/*.parquet") == [0, 1]
    write_both(f"{url}/out", [6])
    assert numbers_in(f"{url}/out") == [6, 6] and len(memory.store) == 3


def test_gcs_urls(tmp_path, monkeypatch):
    asked = []

    class Stores:
        def from_uri(uri):
            asked.append(uri)
            return pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem()), ""

    monkeypatch.setattr(pyarrow.fs, "FileSystem", Stores)
    (tmp_path / "bucket").mkdir()
    write_both("gs://bucket", [8])
    asked.clear()
    assert numbers_in(["gs://anonymous@bucket/a.parquet", "gcs://anonymous@bucket/b*"]) == [8, 8]
    assert asked == ["gs://anonymous@bucket"]
