"""Make `lines`: all-MiniLM-L6-v2 embeddings of the prose in the installed Python packages.

Comment and docstring lines repeat a great deal, exactly and nearly, as the texts of a real
corpus do. The set depends on what is installed: a million lines need a large environment.
"""

import argparse
import functools
import multiprocessing
import os
import re
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_PATH = Path("build/lines.parquet")
PACKAGES = sysconfig.get_path("purelib")
SUFFIXES = (".py", ".h", ".hpp", ".cuh", ".pyi")
FOUR_WORDS = re.compile(r"[A-Za-z][,.]? (?:[A-Za-z]++[,.]? ){3}")
MOST_CHARACTERS = 160
MOST_TOKENS = 32


def lines_path(case) -> Path:
    """The file that a benchmark's `Case` names, which is made if it is missing."""
    path = case.options.lines
    if case.options.smoke and not path.exists():
        path = path.with_stem(f"{path.stem}-smoke")
    if not path.exists():
        rows = f"--rows={case.size(1_000_000)}"
        subprocess.run([sys.executable, "-m", "benchmarks.make_lines", path, rows], check=True)
    return path


def source_files() -> list[list[str]]:
    """Each file as the parts of its path below PACKAGES, Python first."""
    found = {suffix: [] for suffix in SUFFIXES}
    for folder, _, names in os.walk(PACKAGES):
        parts = Path(folder).relative_to(PACKAGES).parts
        for name in names:
            if (suffix := os.path.splitext(name)[1]) in found:
                found[suffix].append([*parts, name])
    return [parts for files in found.values() for parts in sorted(files)]


def prose_in(parts: list[str]) -> list[str]:
    try:
        lines = Path(PACKAGES, *parts).read_text(errors="replace").splitlines()
    except OSError:
        return []
    return [line.strip(' \t#*/"')[:MOST_CHARACTERS] for line in filter(FOUR_WORDS.search, lines)]


def collect(pool, rows: int) -> tuple[list[str], list[str]]:
    files = source_files()
    packages, texts = [], []
    for parts, lines in zip(files, pool.imap(prose_in, files, chunksize=32), strict=True):
        packages += parts[:1] * len(lines)
        texts += lines
        if len(texts) >= rows:
            break
    return packages[:rows], texts[:rows]


@functools.cache
def tokenizer(model: Path):
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the processes are the parallelism
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(str(model / "tokenizer.json"))
    loaded.enable_truncation(MOST_TOKENS)
    loaded.enable_padding(length=MOST_TOKENS)
    return loaded


def tokenize(model: Path, texts: list[str]) -> np.ndarray:
    return np.array([text.ids for text in tokenizer(model).encode_batch_fast(texts)], np.int16)


def prepare(pool, model: Path, rows: int):
    """The lines' packages and texts, the distinct texts' tokens, and each line's place in those."""
    packages, texts = collect(pool, rows)
    places = {}
    place_of_line = np.array([places.setdefault(text, len(places)) for text in texts])
    distinct = list(places)
    chunks = [distinct[start : start + 4096] for start in range(0, len(distinct), 4096)]
    tokens = np.concatenate(pool.map(functools.partial(tokenize, model), chunks, chunksize=1))
    return packages, texts, tokens, place_of_line


def make(path: Path, model: Path, rows: int) -> None:
    started = time.perf_counter()
    # The pool forks before PyTorch loads, and reads and tokenises while it does.
    with multiprocessing.Pool() as pool, ThreadPoolExecutor(1) as thread:
        prepared = thread.submit(prepare, pool, model, rows)
        from benchmarks.minilm import MiniLM

        encoder = MiniLM(model)
        packages, texts, tokens, place_of_line = prepared.result()
    vectors = encoder.embed(tokens)[place_of_line].cpu().numpy()
    embedding = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    table = pa.table(
        {"id": np.arange(len(texts)), "package": packages, "text": texts, "embedding": embedding}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.part")
    pq.write_table(table, unfinished, row_group_size=65536, use_dictionary=["package"])
    unfinished.replace(path)
    print(
        f"{path}: {len(texts):,} x {vectors.shape[1]}, {len(tokens):,} distinct texts, "
        f"in {time.perf_counter() - started:.0f} s"
    )


def download() -> Path:
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(snapshot_download(MODEL, allow_patterns=files))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, default=DEFAULT_PATH)
    parser.add_argument("--model", type=Path, help=f"a folder with {MODEL} (default: download)")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    make(arguments.path, arguments.model or download(), arguments.rows)
