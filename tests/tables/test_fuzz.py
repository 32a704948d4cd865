"""Truncated and mutated files give an answer or an InputError, and never anything else."""

import gzip
import io
import os
import random
import tracemalloc

import numpy as np
import pytest

from ferrule.errors import InputError
from ferrule.tables import open_source, vectors
from tests.tables.support import ROWS, safetensors, saved

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROUNDS = int(os.environ.get("FERRULE_FUZZ_ROUNDS", "150"))


def npy():
    np.save(out := io.BytesIO(), ROWS)
    return out.getvalue()


def npz(save):
    save(out := io.BytesIO(), e=ROWS, id=np.array(list("abcdefg")))
    return out.getvalue()


CELLS = b'id,e\na,"[1.5, -.25]"\nb,"[1.5\n 2e3]"\nc,"[np.float32(1), np.float32(2)]"\nd,"{3,4}"\n'
SEEDS = {
    "cells.csv": CELLS,
    "cells.csv.gz": gzip.compress(CELLS, mtime=0),
    "wide.csv": b"Title\r\n\r\nid;x;y\r\n007;1,5;2\r\nb;-3;4,25\r\nc;5;6\r\nTotal;3,5;12,25\r\n",
    "bare.csv": b",0,1\n0,1.5,2.5\n1,3.5,4.5\n2,5.5,6.5\n",
    "words.txt": b"2 3\nthe 0.5 1.5 2.5\nof 3.5 4.5 5.5\n",
    "utf16.tsv": "id\tx\ty\né\t1.5\t2\nb\t3\t4.5\n".encode("utf-16"),
    "lines.jsonl": b'{"id":"a","e":[1,2.5],"m":{"k":[1]}}\n{"id":"b","e":[3,null]}\n{"e":[5,6]}\n',
    "array.json": b'[\n{"id":1,"x":1.5,"y":2},\n{"id":2,"x":3,"y":4e1}\n]',
    "columns.json": b'{"id":{"0":"a","1":"b"},"e":{"0":[1,2],"1":[3,4]}}',
    "nested.jsonl": b'{"id":1,"r":{"d":[{"e":[1,"2.5"]}]}}\n{"id":2,"r":{"d":[{"e":[3,4]}]}}\n',
    "quotes.tsv": b'id\te\n"a\t[1,2]\nb"\t[3,4]\n"c" d\t[5,6]\n',
    "stored.npz": npz(np.savez),
    "packed.npz": npz(np.savez_compressed),
    "matrix.safetensors": safetensors(e=ROWS),
    "matrix.npy": npy(),
    "matrix.fvecs": b"".join(b"\5\0\0\0" + row.tobytes() for row in ROWS),
    "matrix.fbin": b"\7\0\0\0\5\0\0\0" + ROWS.tobytes(),
}
TOKENS = [
    *(bytes([byte]) for byte in b"\"',;\t\n\r []{}()#-.e\\\0\xff"),
    *b"... null true nan 1e999 -1 99999999999999999999999 \\ud800 \xff\xff\xff\x7f".split(),
]


def mutated(content, rng):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data) + 1)
        match rng.randrange(6):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.randrange(1, 9)]
            case 2:
                data[at : at + 1] = rng.randbytes(1)
            case 3:
                data[at:at] = data[rng.randrange(at + 1) : at]
            case 4:
                data[at:at] = rng.choice(TOKENS) * rng.choice([1, 1, 3, 300])
            case 5:
                token = rng.choice(TOKENS)
                data[at : at + len(token)] = token
    return bytes(data)


def read_everything(path, id):
    with open_source(vectors(path, id=id)) as source:
        rows = sum(len(batch.values) for batch in source.batches(1 << 20))
        assert rows == source.rows == sum(map(len, source.table_batches()))
        assert id is None or len(source.ids()) == rows


@pytest.mark.parametrize("name", SEEDS)
def test_mutated_files(tmp_path, name):
    rng = random.Random(name)
    plain = name.startswith(("matrix", "bare", "cells"))
    id = None if plain else "column0" if name == "words.txt" else "id"
    read_everything(saved(tmp_path, SEEDS[name], name), id)
    refused = 0
    tracemalloc.start()
    try:
        for _ in range(ROUNDS):
            content = mutated(SEEDS[name], rng)
            try:
                read_everything(saved(tmp_path, content, name), id)
            except InputError as error:
                assert str(error).isprintable(), content
                refused += 1
            except Exception as error:
                error.add_note(f"for the file {content!r}")
                raise
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    assert refused > 0
