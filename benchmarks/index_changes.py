"""What adding to an index costs, how it searches after many changes, and `recall=` on questions."""

import itertools
import statistics
import time
from functools import partial

import numpy as np

from benchmarks import gpu, make_lines
from benchmarks.harness import Case, WrongAnswer, main, repeat
from benchmarks.indexes import RUNS, K, Truth, lines, ours

KINDS = {
    "exact": ours("ExactIndex"),
    "IVF": ours("IVFIndex"),
    "IVF-PQ": ours("IVFIndex", code_bytes=48),
    "graph": ours("GraphIndex"),
}
APPROXIMATE = [*KINDS][1:]
ADDITIONS = 70  # of 1% each: the index doubles, so one is a whole build
ALLOWED_SHORTFALL = 0.02

# A language model wrote these words. Every combination is one question.
OPENINGS = ["How do I", "Why can't I", "What is the fastest way to", "Is it safe to"]
ACTIONS = """
    sort, copy, reshape, validate, serialize, compare, merge, split, cache, print, convert, delete,
    resize, normalize, load, iterate over, compress, profile, freeze, find the size of
"""
THINGS = """
    a sparse matrix, a data frame, a tensor on the GPU, an HTTP response, a config file, an image,
    a time series, a nested dictionary, a trained model, a polynomial, a log file, a CUDA stream,
    a tokenizer, a directed graph, a zip archive, a histogram, a date with a time zone,
    a thread pool, an optimizer's state, a regular expression, a symbolic expression,
    a database row, a colour map, a memory buffer, a test fixture
"""


def checked(truth: Truth, recall: float, answer) -> str:
    remark = f"recall {(reached := truth.recall(answer)):.4f} with {answer.tuning}"
    if reached < recall - ALLOWED_SHORTFALL:
        raise WrongAnswer(remark)
    return remark


def adding(case: Case) -> None:
    """From the second half of `lines` to the first. A build's time is taken at the middle size.

    The first search after an addition quantizes the tail. That is timed apart, against a second.
    """
    data = lines(case)
    sizes = [int(len(data.rows) / 1.01**step) for step in range(ADDITIONS, -1, -1)]
    for name, build in (KINDS | {"exact from NumPy": KINDS["exact"]}).items():
        rows, delays = data.rows.cpu().numpy() if "NumPy" in name else data.rows, []
        effort = {} if "exact" in name else {"beam" if name == "graph" else "probes": 16}

        def add_all(build=build, rows=rows, effort=effort, delays=delays):
            times = []
            with build(rows[: sizes[0]]) as index:
                search = partial(index.search, data.queries[:1], K, **effort)
                for start, stop in itertools.pairwise(sizes):
                    times += repeat(partial(index.add, rows[start:stop]), 1)[0]
                    first, second = repeat(search, 2)[0]
                    delays.append(first - second)
            return [statistics.mean(times)], None

        add_all()  # a warm-up, as the build has
        middle = rows[: int(statistics.mean(sizes))]
        whole = case.time(f"{name}, build", partial(build, middle), role="also", runs=3)
        if name == "IVF-PQ":  # a repeat finds the last build's pinned memory, which is of its size
            anew = partial(build, middle[1:])
            case.time(f"{name}, first build", anew, role="also", warm_up=False, runs=1)
        if (one := case.record(f"{name}, add 1%", add_all, role="also")) and whole:
            delay = statistics.mean(delays[-ADDITIONS:])
            case.note(
                f"{name}: {one / whole:.1%} of a build, and {(one + delay) / whole:.1%} with the "
                f"{delay * 1e3:.2f} ms that the next search takes longer"
            )


def grown(case: Case) -> None:
    """A third of `lines` gains the rest, moved to another region, and loses a quarter meanwhile."""
    data, random = lines(case), np.random.default_rng(0)
    rows, queries, third = data.rows.clone(), data.queries.clone(), len(data.rows) // 3
    for moved in rows[third:], queries[len(queries) // 3 :]:
        moved[:] = moved.roll(1, 1) + 0.05
    steps = np.linspace(third, len(rows), 41).astype(int)
    live, going = np.ones(len(rows), bool), []
    for stop in steps[1:]:
        going.append(random.choice(np.flatnonzero(live[:stop]), len(rows) // 160, replace=False))
        live[going[-1]] = False
    left = rows[gpu.torch.as_tensor(live)]
    truth, places = Truth(left, queries), np.cumsum(live) - 1

    def check(answer) -> str:
        if not live[numbers := gpu.to_host(answer.indices)].all():
            raise WrongAnswer("a removed row came back")
        answer.indices = places[numbers]
        return checked(truth, 0.95, answer)

    for name in APPROXIMATE:
        with KINDS[name](rows[:third]) as index, KINDS[name](left) as fresh:
            for (start, stop), gone in zip(itertools.pairwise(steps), going, strict=True):
                index.add(rows[start:stop])
                index.remove(rows=gone)
            search, anew = (
                gpu.on_stream(partial(one.search, queries, K)) for one in (index, fresh)
            )
            changed = case.time(f"{name}, changed", search, check, role="also", runs=RUNS)
            built = case.time(f"{name}, fresh", anew, partial(checked, truth, 0.95), role="also")
        if changed and built:
            case.note(f"{name}: {changed / built:.2f}x a fresh build's search")


def questions(case: Case) -> None:
    """Questions against `lines`: one at a time from the first on, and as one batch."""
    data, model = lines(case), case.options.model or make_lines.download()
    from benchmarks.minilm import MiniLM

    lists = ([word.strip() for word in text.split(",")] for text in (ACTIONS, THINGS))
    texts = [" ".join(words) + "?" for words in itertools.product(OPENINGS, *lists)]
    texts = list(np.random.default_rng(0).permutation(texts)[: case.size(len(texts))])
    asked = MiniLM(model).embed(make_lines.tokenize(model, texts))
    truth, first = Truth(data.rows, asked), Truth(data.rows, asked[:500])
    for name in APPROXIMATE:
        with KINDS[name](data.rows) as index:

            def one_by_one(index=index):
                started = time.perf_counter()
                answers = [index.search(query, K) for query in asked[:500]]
                seconds, last = (time.perf_counter() - started) / len(answers), answers[-1]
                case.note(f"the first question had {answers[0].tuning}")
                last.distances = np.vstack([answer.distances for answer in answers])
                last.indices = np.vstack([answer.indices for answer in answers])
                return [seconds], last

            check = partial(checked, first, 0.95)
            case.record(f"{name}, one by one", one_by_one, check, role="also")
            for recall in (0.9, 0.95):
                search = gpu.on_stream(partial(index.search, asked, K, recall=recall))
                check = partial(checked, truth, recall)
                case.time(f"{name}, recall={recall}", search, check, role="also", runs=RUNS)


CASES = {"changes/add": adding, "changes/grown": grown, "changes/questions": questions}

if __name__ == "__main__":
    main(CASES)
