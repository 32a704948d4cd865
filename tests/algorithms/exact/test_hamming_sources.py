"""Where packed bits may come from, what keeps them, and what refuses them."""

import base64
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule
from tests.algorithms.bits import assert_nearest, differing, random_bits

BITS = random_bits(60, 12, 1)
SIGNED, CELLS = BITS.view(np.int8), [row.tobytes() for row in BITS]
EXPECTED = differing(BITS[:9], BITS)
COLUMNS = {
    "fixed-size binary": pa.array(CELLS, pa.binary(12)),
    "binary": pa.array(CELLS),
    "large binary": pa.array(CELLS, pa.large_binary()),
    "uint8": pa.array(list(BITS), pa.list_(pa.uint8(), 12)),
    "int8": pa.array(list(SIGNED)),
    "int64": pa.array(BITS.tolist()),
    "signed int32": pa.array(SIGNED.tolist(), pa.list_(pa.int32())),
    "text": pa.array([str(row) for row in BITS.tolist()]),
    "in a struct": pa.array([{"ubinary": cell} for cell in CELLS]),
}
TEXTS = {
    "rows.csv": "\n".join(",".join(map(str, row)) for row in BITS.tolist()),
    "named.csv": pd.DataFrame(SIGNED).add_prefix("b").to_csv(index=False),
    "lists.csv": pd.DataFrame({"title": "a", "bits": BITS.tolist()}).to_csv(index=False),
    "lines.jsonl": "\n".join(json.dumps({"bits": row}) for row in SIGNED.tolist()),
}


def knn(data, queries=BITS[:9], **how):
    return ferrule.knn(data, queries, metric="hamming", device="cpu", **how)


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_needs_no_option(kind, tmp_path):
    table = pa.table({"uuid": pa.array(CELLS[::-1], pa.binary(12)), "code": COLUMNS[kind]})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=25)
    assert_nearest(knn(table, table[:9]), EXPECTED, 10)
    assert_nearest(knn(BITS, table[:9]), EXPECTED, 10)
    assert_nearest(knn(tmp_path / "rows.parquet"), EXPECTED, 10)
    written = knn(tmp_path / "rows.parquet", k=1, output=tmp_path / "out.parquet")
    assert pq.read_table(written)["neighbor"].to_pylist() == EXPECTED.argmin(axis=1).tolist()


@pytest.mark.parametrize("name", TEXTS)
def test_text_files(name, tmp_path):
    (tmp_path / name).write_text(TEXTS[name])
    assert_nearest(knn(tmp_path / name), EXPECTED, 10)


def test_other_holders(tmp_path):
    np.save(tmp_path / "bits.npy", SIGNED)
    encoded = pa.table({"bits": [base64.b64encode(cell).decode() for cell in CELLS]})
    for data in (
        CELLS, BITS.tolist(), pd.DataFrame({"bits": CELLS}), np.asfortranarray(BITS),
        tmp_path / "bits.npy", ferrule.vectors(encoded, decode="uint8"),
    ):  # fmt: skip
        assert_nearest(knn(data), EXPECTED, 10)
    assert_nearest(knn(BITS, CELLS[0]), EXPECTED[:1], 10)
    assert knn(BITS, []).indices.shape == (0, 10)


def test_hexadecimal_is_not_taken_for_base64():
    table = pa.table({"phash": [cell.hex() for cell in CELLS]})
    with pytest.raises(ferrule.InputError, match="'phash' holds digits.*fromhex"):
        knn(ferrule.vectors(table, decode="uint8"), None)


def test_dims_counts_bytes():
    first = ferrule.vectors(pa.table({"bits": CELLS}), dims=5)
    assert_nearest(knn(first, BITS[:9, :5]), differing(BITS[:9, :5], BITS[:, :5]), 10)


def test_bits_are_chosen_beside_fractions_and_two_candidates_are_not():
    table = pa.table({"embedding": list(BITS / 7), "code": CELLS})
    assert_nearest(knn(table), EXPECTED, 10)
    with pytest.raises(ferrule.InputError, match="several columns.*'code', 'digest'"):
        knn(table.append_column("digest", pa.array(CELLS[::-1])))


@pytest.mark.parametrize(
    ("cell", "cause"),
    [([256] * 12, "holds 256, but"), ([-129] * 12, "holds -129"), ([65536] * 12, "holds 65536")],
)
def test_a_number_that_is_no_byte_is_an_invalid_row(cell, cause):
    table = pa.table({"bits": [*BITS.tolist(), cell]})
    with pytest.raises(ferrule.InputError, match=f"row 60 {cause}"):
        knn(table)
    with pytest.warns(ferrule.SkippedRowsWarning):
        assert_nearest(knn(ferrule.vectors(table, invalid="skip"), k=60), EXPECTED, 60)


def test_a_short_cell_and_a_fraction_are_named(tmp_path):
    with pytest.raises(ferrule.InputError, match="row 60 .*11"):
        knn(pa.table({"bits": [*CELLS, bytes(11)]}))
    (tmp_path / "rows.csv").write_text(TEXTS["rows.csv"] + "\n" + ",".join(["0.25"] * 12))
    with pytest.raises(ferrule.InputError, match=r"row 60 holds 0\.25, but the hamming"):
        knn(tmp_path / "rows.csv")


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint16"])
def test_other_element_types_are_refused(device, dtype):
    other, how = BITS.astype(dtype), {"metric": "hamming", "device": device}
    with ferrule.ExactIndex.build(BITS, **how) as index:
        for call in (
            lambda: ferrule.knn(other, BITS, **how),
            lambda: ferrule.knn(BITS, device.streams[0].upload(other), **how),
            lambda: ferrule.within(BITS, other, radius=3, **how),
            lambda: ferrule.pairwise(other, **how),
            lambda: ferrule.ExactIndex.build(other, **how),
            lambda: index.search(other),
            lambda: index.add(other),
        ):
            with pytest.raises(ferrule.InputError, match=f"holds {dtype} values, but the hamming"):
                call()


def test_the_other_algorithms_refuse_the_metric():
    for call in (ferrule.IVFIndex.build, ferrule.GraphIndex.build):
        with pytest.raises(ferrule.InputError, match="works only in knn"):
            call(BITS, metric="hamming")
    with pytest.raises(ferrule.InputError, match="works only in knn"):
        ferrule.kmeans(BITS, 2, metric="hamming")


def test_an_index_changes_and_is_saved(device, tmp_path):
    bits = random_bits(900, 12, 2)
    table = pa.table(
        {"id": np.arange(900), "bits": [row.tobytes() for row in bits], "g": [0, 1] * 450}
    )
    source, expected = ferrule.vectors(table[:700], id="id", keep=["g"]), differing(BITS, bits)
    with ferrule.ExactIndex.build(source, metric="hamming", device=device) as index:
        signed = table.set_column(1, "bits", pa.array(list(bits.view(np.int8))))
        assert index.add(signed[700:800]) == range(700, 800)
        assert index.add(table[800:]) == range(800, 900)
        assert index.remove(ids=range(0, 900, 7)) == 129
        expected[:, ::7] = np.inf
        assert_nearest(index.search(BITS), expected, 10)
        assert index.calibrate(CELLS) == index.search(BITS).tuning
        index.save(tmp_path / "bits.ferrule")
    with ferrule.load(tmp_path / "bits.ferrule", device=device, memory="8MB") as index:
        assert (index.metric, index.width) == ("hamming", 12)
        assert_nearest(index.search(pa.table({"bits": CELLS})), expected, 10)
        expected[:, 1::2] = np.inf
        assert_nearest(index.search(SIGNED, where="g = 0"), expected, 10)
        assert index.remove(where="g = 1") > 300  # enough to build it again
        assert_nearest(index.search(BITS), expected, 10)
