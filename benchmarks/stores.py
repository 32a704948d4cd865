"""Parquet from an S3 server on loopback, beside pyarrow alone, and with ten times the rows."""

import contextlib
import importlib.util
import io
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Case, Skipped, WrongAnswer, environment, main, repeat
from benchmarks.loading import resident_bytes
from ferrule.tables import open_source
from tests.tables.s3 import serving, settings

FILES, ROWS, WIDTH, ROUNDS = 8, 16_384, 384, 9


def vectors_of(rows: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((rows, WIDTH), np.float32)


def serve(pipe, rows: int) -> None:
    values = pa.FixedSizeListArray.from_arrays(vectors_of(rows).ravel(), WIDTH)
    text = [os.urandom(200).hex() for _ in range(rows)]
    file = io.BytesIO()
    pq.write_table(pa.table({"text": text, "embedding": values}), file, row_group_size=8192)
    with serving() as server:
        server.bucket("bench")
        for number in range(FILES):
            server.put(f"s3://bench/docs/{number}.parquet", file.getvalue())
        pipe.send(server.endpoint)
        pipe.recv()


@contextlib.contextmanager
def bucket(rows: int):
    """The server has a process of its own, so that it shares neither the GIL nor the memory."""
    if importlib.util.find_spec("moto") is None:
        raise Skipped("moto is not installed")
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    server = context.Process(target=serve, args=(theirs, rows), daemon=True)
    server.start()
    theirs.close()
    with environment(**settings(ours.recv())):
        yield "s3://bench/docs"
    ours.send(None)
    server.join()


def against_pyarrow(case: Case) -> None:
    rows = case.size(ROWS)

    def load():
        with open_source(url) as source:
            return list(source.unordered_batches(128 << 20))

    def check(batches) -> str:
        matrix = np.vstack([batch.values for batch in sorted(batches, key=lambda b: b.start)])
        if not (matrix.reshape(FILES, rows, WIDTH) == vectors_of(rows)).all():
            raise WrongAnswer("the vectors differ from the files'")
        return "every value equal"

    with bucket(rows) as url:
        calls = (load, lambda: pq.read_table(url, columns=["embedding"]))
        # In turns, so that both meet the same load. The first round warms up.
        rounds = [[repeat(call, 1)[0][0] for call in calls] for _ in range(ROUNDS + 1)]
        ours, theirs = map(list, zip(*rounds[1:], strict=True))
        case.record("ferrule", lambda: (ours, load()), check)
        case.record("pyarrow read_table", lambda: (theirs, None), role="peer")
    case.note(f"{statistics.median(ours) / statistics.median(theirs):.2f}x pyarrow's time")


def growth(urls: list[str], max_bytes: int) -> int:
    with open_source(urls) as source:
        sizes = [resident_bytes()]
        sizes += [resident_bytes() for _ in source.unordered_batches(max_bytes)]
    return max(sizes) - sizes[0]


def tenfold(case: Case) -> None:
    with bucket(case.size(ROWS)) as url:
        # A call under `memory` asks for batches of a 128th of it.
        for label, max_bytes in (("no limit", 128 << 20), ("memory=128MiB", 1 << 20)):
            grown = []
            for copies in (1, 10):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    grown.append(process.submit(growth, [url] * copies, max_bytes).result() >> 20)
            case.note(f"{label}: host memory +{grown[0]} MiB; ten times the rows: +{grown[1]} MiB")


CASES = {"stores/s3": against_pyarrow, "stores/tenfold": tenfold}

if __name__ == "__main__":
    main(CASES)
