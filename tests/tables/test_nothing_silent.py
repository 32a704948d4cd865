"""Text files that are easily misread give the right rows, or say what was left out."""

import csv
import io
import json
import random
import warnings

import pyarrow as pa
import pytest

from ferrule import SkippedRowsWarning
from ferrule.errors import InputError
from ferrule.tables import open_source, vectors
from ferrule.tables.files import text
from tests.tables.support import load, saved

pytestmark = pytest.mark.filterwarnings("error")


def numbered(count):
    return [[2 * row + 0.5, -1.25] for row in range(count)]


@pytest.mark.parametrize("before", [0, 300])
@pytest.mark.parametrize("layout", ["{t}\t[{x},{y}]", "[{x},{y}]\t{t}", "{t}\t{x}\t{y}"])
@pytest.mark.parametrize(
    "texts",
    [
        ['"It starts', "goes on", 'and ends."', "more"],
        ['"opens', 'closes"'],
        ["one", '"never closed', "two"],
        ["one", '"never closed'],
        ['"Hello" she said', '"whole"'],
        ['"', '"', '5" disk'],
    ],
)
def test_tsv_that_never_quotes(tmp_path, monkeypatch, before, layout, texts):
    monkeypatch.setattr(text, "_FIRST_PIECE", 512)
    monkeypatch.setattr(text, "_LARGEST_PIECE", 512)
    texts = ["plain"] * before + texts
    values = numbered(len(texts))
    header = layout.replace("[{x},{y}]", "e").format(t="text", x="x", y="y")
    lines = [layout.format(t=t, x=x, y=y) for t, (x, y) in zip(texts, values, strict=True)]
    found = load(saved(tmp_path, "\n".join([header, *lines]) + "\n", "a.tsv"), id="text")
    assert (found.values.tolist(), found.ids) == (values, texts)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_tsv_that_quotes_keeps_its_line_breaks(tmp_path, order):
    texts = ["two\nlines", 'a "b"', "tab\there\nand\tthere", '"']
    rows = [["text", "e"], *zip(texts, numbered(4), strict=True)]
    csv.writer(out := io.StringIO(), delimiter="\t").writerows(row[order] for row in rows)
    found = load(saved(tmp_path, out.getvalue(), "a.tsv"), id="text")
    assert (found.values.tolist(), found.ids) == (numbered(4), texts)


@pytest.mark.parametrize("quoting", [True, False])
@pytest.mark.parametrize("seed", range(40))
def test_random_tsv_gives_each_row_its_own_vector(tmp_path, seed, quoting):
    draw = random.Random(seed)
    words = ["a", '5" nail', '"both"', '"open', 'close"', '"', '""', "12"]
    words += ["\t", "\n", "\nmore\t"] * quoting
    count = draw.choice([2, 3, 30])
    texts = [" ".join(draw.choices(words, k=draw.randint(1, 3))) + " z" for _ in range(count)]
    rows = [
        ["text", "x", "y"],
        *([t, *map(str, v)] for t, v in zip(texts, numbered(count), strict=True)),
    ]
    if draw.random() < 0.5:
        rows = [row[1:] + row[:1] for row in rows]
    csv.writer(out := io.StringIO(), delimiter="\t").writerows(rows)
    content = out.getvalue() if quoting else "".join("\t".join(row) + "\n" for row in rows)
    found = load(saved(tmp_path, content, "a.tsv"), id="text")
    assert found.values.tolist() == numbered(count)
    # Where every quote happens to be well formed, both readings hold, and the quotes count.
    assert found.ids == texts or not quoting


def test_a_quoted_tab_in_the_first_row_is_no_sign_of_stray_quotes(tmp_path):
    found = load(saved(tmp_path, 't\tx\ty\n"a\tz"\t0.5\t-1.25\nb\t2.5\t-1.25\n', "a.tsv"), id="t")
    assert (found.values.tolist(), found.ids) == (numbered(2), ["a\tz", "b"])


def test_a_late_stray_quote_makes_earlier_quotes_text_too(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_FIRST_PIECE", 512)
    monkeypatch.setattr(text, "_LARGEST_PIECE", 512)
    texts = ['"whole"', *["plain"] * 300, '"Hello" she said']
    lines = [f"{t}\t{v}\n" for t, v in zip(texts, numbered(302), strict=True)]
    assert load(saved(tmp_path, "t\te\n" + "".join(lines), "a.tsv"), id="t").ids == texts


@pytest.mark.parametrize("separator", "\t;|")
def test_a_vector_in_the_first_cell_does_not_make_a_file_json(tmp_path, separator):
    content = f"[0.5, -1.25]{separator}a\n[2.5, -1.25]{separator}b\n"
    found = load(saved(tmp_path, content, "a.tsv"), id="column1")
    assert (found.values.tolist(), found.ids) == (numbered(2), ["a", "b"])


def test_tsv_with_escaped_quotes_still_quotes(tmp_path):
    content = '"id"\t"t"\t"x"\t"y"\n"a"\t"say \\"hi\\""\t1.5\t2\n"b"\t"no"\t0.5\t3\n'
    assert load(saved(tmp_path, content), id="id", column="x,y").ids == ["a", "b"]


def test_quotes_that_may_join_a_row_without_values_are_named(tmp_path):
    content = 't\tx\ty\na\t0.5\t-1.25\n"b\t\t\nc"\t2.5\t-1.25\nd\t4.5\t-1.25\n'
    with pytest.warns(UserWarning, match="quote on line 3"):
        assert load(saved(tmp_path, content, "a.tsv"), id="t").values.tolist() == numbered(3)


def test_quotes_that_join_rows_of_csv_are_named(tmp_path):
    with pytest.warns(UserWarning, match="quote on line 3"):
        found = load(saved(tmp_path, 't,x,y\na,1.5,2\n"b,2.5,3\nc",3.5,4\n'), id="t")
    assert found.ids == ["a", "b,2.5,3\nc"]


@pytest.mark.parametrize("ending", ["\n", " \n", "\r\n"])
@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize(
    "words",
    [
        ["the", ",", ".", "of"],
        [",", ";", "|", '"', "#", "1,000", "a,b,c", "nan", "[CLS]", "x"],
        ["the", "of", ". . .", "at a@b.com", "\xa0x", "to", "in"],
    ],
)
def test_word_vectors_need_no_option(tmp_path, words, counted, ending):
    values = [[*row, 2.0] for row in numbered(len(words))]
    lines = [" ".join([word, *map(str, row)]) for word, row in zip(words, values, strict=True)]
    content = f"{len(words)} 3\n" * counted + ending.join(lines) + ending
    for options in ({}, {"id": "column0", "invalid": "skip"}):
        found = load(saved(tmp_path, content, "a.vec"), **options)
        assert (found.values.tolist(), found.ids, found.unreadable) == (values, words, [])


@pytest.mark.parametrize("promised", [1, 9])
def test_word_vectors_of_another_count_than_promised(tmp_path, promised):
    with pytest.warns(UserWarning, match=f"holds 2 rows.*promises {promised}"):
        found = load(saved(tmp_path, f"{promised} 2\n7 0.5 1\n3 1.5 2\n", "nodes.emb"))
    assert (found.values.tolist(), found.ids) == ([[0.5, 1], [1.5, 2]], [7, 3])


@pytest.mark.parametrize(
    "content, rows, message",
    [
        ("x,y\n0.5,1\n,\n1.5,2\n", 2, r"line 3 \(all its cells are empty"),
        ("x,y\n,\n0.5,1\n1.5,2\n,", 2, "line 2, line 5 "),
        (",\n0.5,1\n1.5,2\n", 2, "line 1 "),
        ('t,e\r\n"a\r\nb","[1,2]"\r\n"",""\r\nc,"[3,4]"\r\n', 2, "line 4 "),
        ("x,y\n" + "0.5,1\n" * 30_000 + ",\n1.5,2\n", 30_001, "line 30002 "),
        ("x,y\n" + "0.5,1\n,\n" * 25, 25, "line 21 and 15 more"),
        ('e\n"[1,2]"\n\n"[3,4]"\n\n', 2, r"out line 3 \(it is blank"),
        ("t,x,y\na,1,0\nb,0,1\nsum,1,1\n\n", 2, "line 4 .*sums"),
        ("t, x, y\n\na, 1, 0\nb, 0, 1\nTotal, 1, 1", 2, "line 5 .*sums"),
        ("t,x,y\na,1.5,0\n#b,2\nc,0.5,1\n", 2, "line 3 .*comment"),
        ("oops\n0.5,1\n1.5,2\n", 2, "line 1 .*title"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_line_that_is_left_out_is_named(tmp_path, content, rows, message):
    with pytest.warns(SkippedRowsWarning, match=message) as caught:
        found = load(saved(tmp_path, content), id="t" if content[0] == "t" else None)
    assert len(found.values) == rows and len(caught) == 1


def test_titles_and_blank_lines_around_a_table_are_no_rows(tmp_path):
    assert len(load(saved(tmp_path, "Export\n\nx,y\n0.5,1\n\n1.5,2\n\n")).values) == 2


@pytest.mark.parametrize(
    "row",
    [
        {"id": "a", "e": "[1.5, 2.5]", "boxes": [{"x": 0.5, "y": 9.5}, {"x": 3.5, "y": 4.5}]},
        {"id": "a", "in": {"e": [1.5, 2.5]}, "data": [{"x": 0.5, "y": 9.5}]},
        {"e": [1.5, 2.5], "tokens": [[1, 2], [3, 4]]},
        {"vector": {"clip": [1.5, 2.5]}},
        {"x": "1.5", "y": "2.5"},
        {"id": "a", "e": ["1.5", "2.5"]},
        {"id": "a", "e": [1.5, "2.5"]},
        {"id": "a", "e": '["1.5", "2.5"]'},
        {"bbox": [0, 1, 2], "e": {"x": None}, "embedding": [1.5, 2.5]},
    ],
)
@pytest.mark.parametrize("lines", [1, 2])
def test_a_json_line_is_a_row(tmp_path, row, lines):
    path = saved(tmp_path, (json.dumps(row) + "\n") * lines, "a.jsonl")
    options = {"column": "embedding"} if "bbox" in row else {}
    assert load(path, **options).values.tolist() == [[1.5, 2.5]] * lines


def test_json_strings_that_are_no_numbers_make_a_row_invalid(tmp_path):
    rows = [{"e": [1.5, 2]}] * 70 + [{"e": ["3.5", "4"]}, {"e": ["x", "4"]}]
    found = load(saved(tmp_path, "\n".join(map(json.dumps, rows)), "a.jsonl"))
    assert found.values[70].tolist() == [3.5, 4] and found.unreadable == [71]
    assert "'x', which is not a number" in found.causes[0]


@pytest.mark.parametrize(
    "content",
    [
        'id, lang, e\na, en, "[1,0]"\nb, de, "[2,0]"\n',
        'id , lang , e\na  , en   , "[1,0]"\nb  , de   , "[2,0]"\n',
        'id, lang, e\na, en, "[1,0]"\nb,de,"[2,0]"\n',
        'id,lang,e\n"a", en, [1 0]\n"b", "de", [2 0]\n',
        "id | lang | e\na | en | [1,0]\nb | de | [2,0]\n",
    ],
)
def test_spaces_beside_separators_are_only_for_looks(tmp_path, content):
    with open_source(vectors(saved(tmp_path, content), id="id")) as source:
        assert source.column("lang").to_pylist() == ["en", "de"]
        assert source.ids().to_pylist() == ["a", "b"]


@pytest.mark.parametrize(
    "cells, typed",
    [
        (["1.10", "1.1"], None),
        (["12E3", "7E10"], None),
        (["NA", "5"], None),
        (["007", "8"], None),
        (["2.0", "1e-05"], [2.0, 1e-5]),
        (["2", "0.5"], [2.0, 0.5]),
        (["-7", "8"], [-7, 8]),
        (["True", "false"], [True, False]),
    ],
)
def test_cells_come_back_as_they_were_written(tmp_path, cells, typed):
    content = "note,x,y\n" + "".join(f"{cell},1.50,2e0\n" for cell in cells)
    with open_source(vectors(saved(tmp_path, content), column="x,y")) as source:
        for as_text, notes, x in ((True, cells, "1.50"), (False, typed or cells, 1.5)):
            assert source.verbatim("note", as_text).to_pylist() == notes
            table = pa.Table.from_batches(source.table_batches(as_text))
            assert (table["note"].to_pylist(), table["x"].to_pylist()) == (notes, [x, x])


@pytest.mark.parametrize(
    "encoding, word",
    [("cp1251", "привет"), ("shift_jis", "表ソ"), ("utf-16-le", "мир"), ("utf-8", "é")],
)
@pytest.mark.parametrize("layout", ['id,e\n{},"[1,0]"\n', '{{"id": "{}", "e": [1, 0]}}\n'])
def test_a_given_encoding_is_used(tmp_path, encoding, word, layout):
    mark = "\ufeff" * (encoding == "utf-8")
    path = saved(tmp_path, (mark + layout.format(word)).encode(encoding))
    assert load(path, id="id", encoding=encoding).ids == [word]


@pytest.mark.parametrize("before", [0, 20_000])
def test_windows_1252_is_said_once_and_never_overrules(tmp_path, before):
    path = saved(
        tmp_path, ("id,e\n" + "a,[1 0]\n" * before + "é,[1 0]\n€,[1 0]\n").encode("cp1252")
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert load(path, id="id").ids[-2:] == ["é", "€"]
    assert len(caught) == 1 and "Windows-1252" in str(caught[0].message)
    with pytest.raises(InputError, match="not in the encoding utf-8"):
        load(path, id="id", encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_that_begins_with_another_script(tmp_path, encoding):
    path = saved(tmp_path, "имя,x,y\na,1.5,2.5\n".encode(encoding))
    assert load(path, id="имя").values.tolist() == [[1.5, 2.5]]


def test_a_given_separator_is_never_guessed(tmp_path):
    path = saved(tmp_path, "a;1:1.5:2\nb;2:2.5:3\n")
    found = load(path, separator=":", id="column0")
    assert (found.values.tolist(), found.ids) == ([[1.5, 2], [2.5, 3]], ["a;1", "b;2"])
    with pytest.raises(InputError, match="separator ';'"):
        load(saved(tmp_path, "id,x,y\na,1.5,2\nb,2.5,3\n"), separator=";", id="id")


@pytest.mark.parametrize(
    "option, value",
    [
        ("encoding", "hex"),
        ("encoding", "klingon"),
        ("separator", ";;"),
        ("decode", "float"),
        ("dims", 0),
        ("dims", 1.5),
    ],
)
def test_bad_options_are_named(option, value):
    with pytest.raises(InputError, match=f"--{option}"):
        vectors("a.csv", **{option: value})


@pytest.mark.parametrize(
    "content",
    [
        "\t[0.5,-1.25]\nb\t[2.5,-1.25]\n",
        "\t[0.5,-1.25]\ta\n\t[2.5,-1.25]\tb\n",
        "a\t[0.5,-1.25]\n\t[2.5,-1.25]\n",
        "[0.5,-1.25]\t\n[2.5,-1.25]\tb\n",
        "[0.5,-1.25];a\n[2.5,-1.25];b\n",
        "[0.5,-1.25]|a\n[2.5,-1.25]|b\n",
        "{0.5,-1.25}\ta\n{2.5,-1.25}\t\n",
    ],
)
def test_a_vector_beside_another_cell_makes_a_table(tmp_path, content):
    assert load(saved(tmp_path, content, "a.tsv")).values.tolist() == numbered(2)


@pytest.mark.parametrize(
    "content",
    [
        "[\n\t[0.5,-1.25],\n\t[2.5,-1.25]\n]\n",
        "[[0.5,-1.25],\t[2.5,-1.25]]",
        '[{\n\t"v":\t[0.5,-1.25]\n},\t{\n\t"v":\t[2.5,-1.25]\n}]',
        '{"v":[0.5,-1.25]}\t{"v":[2.5,-1.25]}\n',
    ],
)
def test_tabs_in_json_make_no_cells(tmp_path, content):
    assert load(saved(tmp_path, content, "a.txt")).values.tolist() == numbered(2)
