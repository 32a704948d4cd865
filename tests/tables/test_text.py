"""CSV and JSON as people save them."""

import bz2
import csv
import gzip
import io
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from ferrule.errors import InputError
from ferrule.tables import open_source, parts
from ferrule.tables.files import text
from ferrule.tables.files.splitting import Splitter
from tests.tables.support import load, mask_of, same, saved

pytestmark = pytest.mark.filterwarnings("ignore:.*(Windows-1252|left out line)")

VALUES = [[1.5, -0.25], [2.125, 4.5], [-3.5, 0.75]]
IDS = ["007", "café", "c"]
WIDE = "id,x,y\n007,1.5,-0.25\ncafé,2.125,4.5\nc,-3.5,0.75\n"
BODY = WIDE.partition("\n")[2]
RECORDS = [{"id": name, "e": row} for name, row in zip(IDS, VALUES, strict=True)]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)

SAVED_AS = {
    "clean": WIDE,
    **{f"separator {sep!r}": WIDE.replace(",", sep) for sep in ("\t", ";", "|", " ", "   ", ", ")},
    "decimal commas": WIDE.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": WIDE.replace(",", "\t").replace(".", ","),
    "all quoted": '"' + WIDE.replace(",", '","').replace("\n", '"\n"')[:-1],
    "sep line": "sep=:\n" + WIDE.replace(",", ":"),
    **{code: WIDE.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "crlf": WIDE.replace("\n", "\r\n"),
    "cr": WIDE.replace("\n", "\r"),
    "no last line break": WIDE.strip(),
    "title": "Export, March 2024\n\n" + WIDE,
    "padded title": "Export,,\n,,\n" + WIDE,
    "comments": "# made on Monday\n" + WIDE + "# the end\n",
    "empty rows": WIDE.replace("\n", "\n\n  \n,,\n"),
    "separator rows": WIDE + ",,\n,,\n",
    "trailing separator": WIDE.replace("\n", ",\n"),
    "other case": " ID ,X,Y\n" + BODY,
    "pandas index": ",id,x,y\n" + "".join(f"{i},{r}\n" for i, r in enumerate(BODY.split())),
    "R row names": "id,x,y\n" + "".join(f"{i},{r}\n" for i, r in enumerate(BODY.split())),
    "numbered header": "id,0,1\n" + BODY,
    "total": WIDE + "Total,0.125,5\n",
    "minus sign": WIDE.replace("-", "\N{MINUS SIGN}"),
    "gzip": gzip.compress(WIDE.encode()),
    "bzip2": bz2.compress(WIDE.encode()),
    "json lines": LINES,
    "json lines, gzip": gzip.compress(LINES.encode()),
    "json lines, windows": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "json array": json.dumps(RECORDS),
    "json indented": json.dumps(RECORDS, indent=2) + "\n",
    "json wrapped": json.dumps({"model": "m", "data": RECORDS}),
    "json by column": json.dumps({"id": dict(enumerate(IDS)), "e": dict(enumerate(VALUES))}),
    "json of lists": json.dumps({"id": IDS, "e": VALUES}),
    "json split": json.dumps({"columns": ["id", "e"], "data": [[*r.values()] for r in RECORDS]}),
    "json wide": json.dumps([{"id": r["id"], "x": r["e"][0], "y": r["e"][1]} for r in RECORDS]),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_each_form_gives_the_clean_result(tmp_path, form):
    found = load(saved(tmp_path, SAVED_AS[form]), id="id")
    assert (found.values.tolist(), found.ids, found.unreadable) == (VALUES, IDS, [])


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-0.25\n2.125,4.5\n-3.5,0.75\n",
        "1,5;-0,25\n2,125;4,5\n-3,5;0,75\n",
        "Results\n1.5,-0.25\n2.125,4.5\n-3.5,0.75\n",
        "# x y\n1.5e+00 -2.5e-01\n2.125 4.5\n-3.5 0.75\n",
        "0,1\n1.5,-0.25\n2.125,4.5\n-3.5,0.75\n",
        ",0,1\n0,1.5,-0.25\n1,2.125,4.5\n2,-3.5,0.75\n",
        "Unnamed: 0,x,y\n9,1.5,-0.25\n4,2.125,4.5\n6,-3.5,0.75\n",
        "e\n[1.5, -0.25]\n[2.125, 4.5]\n[-3.5, 0.75]\n",
        "[1.5 -0.25]\n[2.125 4.5]\n[-3.5 0.75]\n",
        "[1.5, -0.25]\n[2.125, 4.5]\n[-3.5, 0.75]\n",
        json.dumps(VALUES),
    ],
)
def test_files_of_nothing_but_vectors(tmp_path, content):
    assert load(saved(tmp_path, content)).values.tolist() == VALUES


@pytest.mark.parametrize("first_line", ["", "3 2\n"])
def test_word_vectors(tmp_path, first_line):
    content = first_line + '" 1.5 -0.25\n, 2.125 4.5\n# -3.5 0.75\n'
    found = load(saved(tmp_path, content, "glove.txt"), id="column0")
    assert (found.values.tolist(), found.ids) == (VALUES, ['"', ",", "#"])


@pytest.mark.parametrize(
    "cell",
    [
        "[1.5, -.25]",
        "[1.5 -0.25]",
        "[ 1.5\n  -0.25 ]",
        "[np.float32(1.5), np.float32(-0.25)]",
        "{1.5,-0.25}",
        "(1.5, -2.5e-1)",
        "[[+1.5, -0.25]]",
        "array([ 1.5 , -0.25], dtype=float32)",
        "tensor([ 1.5000, -0.2500], device='cuda:0')",
    ],
)
def test_vector_cells(tmp_path, cell):
    found = load(saved(tmp_path, f'id,note,e\na,[1] see above,"{cell}"\nb,"x, y","{cell}"\n'))
    assert (found.values.tolist(), found.columns) == ([[1.5, -0.25]] * 2, ("e",))


@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.parametrize(
    "cell, cause",
    [
        ("", "is null"),
        ("[1.5]", "has length 1"),
        ("[1.5, None]", "holds a null"),
        ("[1.5, abc]", "'abc', which is not a number"),
        ("[1.5, 2.5", "cut off"),
        ("[1,5 2,5]", "not a number"),
    ],
)
def test_invalid_cells_are_named_and_shift_no_row(tmp_path, row, cell, cause):
    cells = ["[1, 2]"] * 3
    cells[row] = cell
    found = load(saved(tmp_path, "id,e\n" + "".join(f'a,"{cell}"\n' for cell in cells)))
    assert found.unreadable == [row] and cause in found.causes[0] and len(found.values) == 3


@pytest.mark.parametrize("header", ["", "x,y\n"])
@pytest.mark.parametrize("row", ["1.5,", "1.5,n/a", "#DIV/0!,1.5", "1.5", '1.5,"1,234.5"'])
def test_an_invalid_first_row_is_not_taken_for_a_header(tmp_path, header, row):
    found = load(saved(tmp_path, f"{header}{row}\n2.5,3.5\n4.5,5.5\n6.5,7.5\n"))
    assert found.unreadable == [0] and len(found.values) == 4


def test_a_point_among_decimal_commas_is_not_guessed(tmp_path):
    found = load(saved(tmp_path, "x;y\n1,5;2,5\n1.234;2,5\n3,5;4\n"))
    assert found.unreadable == [1] and "'1.234'" in found.causes[0]


def test_a_row_called_total_stays_unless_it_is_the_sum(tmp_path):
    assert load(saved(tmp_path, WIDE + "total,0.125,6\n"), id="id").ids == [*IDS, "total"]


@pytest.mark.parametrize(
    "content, message",
    [
        ('id,e\na,"[1. 2. ... 8. 9.]"\n', "row 0 was shortened.*values are lost"),
        ("e\n" + '"[1, 2]"\n' * 99 + '"[1, ..., 2]"\n', "row 99 was shortened"),
        ("id,x,y\n1,0.5,0.5\n2,1.5,1.5\n", "'id' looks like an id"),
        ("1,0.5,0.5\n2,1.5,1.5\n3,0.5,2.5\n", "'column0' looks like an id"),
        ("0,1,2\n3,9,5\n", "could be a header or a vector"),
        ("x,y\n1.5,2\n1.5,2\n1,2,3\n1.5,2\n", "line 4 has 3 cells"),
        ("id,e\na,[1, 2, 3]\nb,[4, 5, 6]\n", "Put it in quotes"),
        ('id,e\na,"[1, 2]"\nb,"[3, ', "line 3 opens a quote"),
        ('t;e\na;[1 2]\n"b;[3 4]\nc "d;[5 6]\n', "line 3 opens a quote"),
        ("", "0 bytes"),
        (LINES[:-9], "line 3 is not valid JSON"),
        (json.dumps(RECORDS)[:-1], "cut off"),
        ('{"e": ' + "[" * 100_000, "nested too deeply"),
        ("[[1, 2], [3, 4]]\n[[5, 6], [7, 8]]\n", "more follows"),
        (gzip.compress(WIDE.encode())[:-9], "cut off"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load(saved(tmp_path, content))


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: 'id,e\na,"[1]"\n"' + "x" * (17 << 20) + '","[2]"\n', "16 MiB"),
        (lambda: 'id,e\na,"[' + "1," * (9 << 20) + '1]"\n', "16 MiB"),
        (lambda: '{"e": [1], "t": "' + "x" * (17 << 20) + '"}\n', "16 MiB"),
        (lambda: gzip.compress(b"1.5," * (17 << 20), 1), "64 MiB"),
        (lambda: ("1.5," * 65_536 + "1.5\n") * 2, "65,536"),
        (lambda: ("1.5," * 1_000_000 + "1.5\n") * 2, "65,536"),
        (lambda: 'e\n"[' + "1," * 65_536 + '1]"\n', "65,536"),
    ],
)
def test_limits(tmp_path, make, message):
    with pytest.raises(InputError, match=message):
        load(saved(tmp_path, make()))


def test_types_are_decided_by_all_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "SPILL_AFTER", 0)
    rows = "".join(f"{n},{n},{n},{n}.10,true,[{n} 1]\n" for n in range(9000))
    content = ("code,year,size,version,flag,e\n" + rows + "007,,0.5,é,False,[1 2]\n").encode(
        "cp1252"
    )
    with open_source(saved(tmp_path, content)) as source:
        assert source.rows is None and source.count_rows() == source.rows == 9001
        text_type = pa.large_string()
        assert source.schema.types[:5] == [
            text_type,
            pa.int64(),
            pa.float64(),
            text_type,
            pa.bool_(),
        ]
        last = pa.Table.from_batches(source.table_batches()).to_pylist()[-1]
        assert list(last.values()) == ["007", None, 0.5, "é", False, "[1 2]"]
        assert mask_of(source, pc.field("year") >= 8998).nonzero()[0].tolist() == [8998, 8999]


@pytest.mark.parametrize(
    "cells, ids",
    [("7 -8", [7, -8]), ("1.10 1.1", None), ("NA null", None), ("9223372036854775808 1", None)],
)
def test_ids_keep_their_spelling(tmp_path, cells, ids):
    content = "k,e\n" + "".join(f"{cell},[1 2]\n" for cell in cells.split())
    assert load(saved(tmp_path, content), id="k").ids == (ids or cells.split())


def test_json_rows_that_change_late(tmp_path):
    rows = [{"id": n, "e": [n, 1]} for n in range(300)]
    rows += [{"id": "x", "e": [0.5, 2], "late": 1}, {"e": "oops"}, None, {"id": 5, "e": [3, 4]}]
    path = saved(tmp_path, "\n".join(map(json.dumps, rows)), "a.jsonl")
    found = load(path, id="id")
    assert found.unreadable == [301, 302] and found.ids[299:] == ["299", "x", None, None, "5"]
    same(found.values[[299, 300, 303]], [[299, 1], [0.5, 2], [3, 4]])
    assert open_source(path).column("late").to_pylist()[299:302] == [None, 1, None]


def test_empty_partitions_are_passed_over(tmp_path):
    for name, content in {"0.csv": "id,x,y\n", "1.csv": WIDE, "2.csv": ""}.items():
        saved(tmp_path, content, name)
    assert load(tmp_path, id="id").ids == IDS


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.filterwarnings("ignore:.*a quote on line")  # random text can look like rows of TSV
def test_what_the_csv_module_writes_is_read_back(tmp_path, monkeypatch, separator, seed):
    monkeypatch.setattr(text, "_LARGEST_PIECE", 997)  # Pieces end within cells and characters.
    rng = random.Random(seed)
    letters = 'ab,;\t"\n é😀' if seed % 2 else 'ab,;"\né'
    ids = ["k" + "".join(rng.choices(letters, k=rng.randrange(40))) for _ in range(2000)]
    values = np.random.default_rng(seed).normal(size=(len(ids), 2))
    out = io.StringIO()
    rows = [[name, *row] for name, row in zip(ids, values.tolist(), strict=True)]
    csv.writer(out, delimiter=separator).writerows([["id", "x", "y"], *rows])
    found = load(saved(tmp_path, out.getvalue()), id="id")
    same(found.values, values)
    assert found.ids == ids
    splitter = Splitter(separator)
    assert [splitter.cells(r)[0] for _, r in splitter.records(out.getvalue())] == ["id", *ids]


def test_json_values_across_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_FIRST_PIECE", 16)
    for size in range(1, 12):
        monkeypatch.setattr(text, "_LARGEST_PIECE", size)
        for content in (LINES, json.dumps(RECORDS, indent=1), json.dumps(RECORDS)):
            assert load(saved(tmp_path, content, "a.json")).values.tolist() == VALUES
