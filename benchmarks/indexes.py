"""Approximate search on `lines`, beside cuVS and FlashLib, and at ten million clustered rows.

`python -m benchmarks.plot_indexes RESULTS.json PLOT.svg` draws the case "index/curves".
"""

import functools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ferrule
from benchmarks import cuvs_peer, gpu
from benchmarks.harness import Case, WrongAnswer, main, repeat
from benchmarks.reference import host

K = 10
QUERIES = 10_000
RUNS = 5
PEER_ALLOWANCE = 0.005  # a peer's settings are coarse, so one that nearly reaches a recall counts


class Truth:
    """Each query's true k-th distance. It uses no ferrule."""

    def __init__(self, rows, queries):
        self.rows, self.queries, near = rows, queries.double(), []
        for start in range(0, len(rows), 250_000):
            part = rows[start : start + 250_000].double()
            halves, count = (part * part).sum(1) / 2, min(K, len(part))
            scores = ((block @ part.T).sub_(halves) for block in self.queries.split(2500))
            near.append(start + gpu.torch.cat([block.topk(count).indices for block in scores]))
        kth = [self.distances(indices) for indices in near]
        self.bar = gpu.torch.cat(kth, 1).kthvalue(K, keepdim=True).values * (1 + 1e-9)

    def distances(self, indices):
        return (self.rows[indices].double() - self.queries[: len(indices), None]).norm(dim=2)

    def recall(self, answer) -> float:
        """Of a peer's row numbers, or of ferrule's result, whose distances must then be true."""
        ours = isinstance(answer, ferrule.Neighbors)
        indices = gpu.torch.as_tensor(gpu.to_host(answer.indices) if ours else answer)
        indices, order = indices[: len(self.bar)].to(gpu.KIND).long().sort()
        fresh = indices.diff(prepend=indices.new_full((len(indices), 1), -1)) > 0
        true = self.distances(indices)
        if ours:
            given = gpu.to_host(answer.distances)[: len(indices)]
            given = np.take_along_axis(given, order.cpu().numpy(), 1)
            if not fresh.all() or not np.allclose(given, true.cpu().numpy(), rtol=1e-12, atol=0):
                raise WrongAnswer("a neighbour is missing or repeated, or its distance is wrong")
        return ((true <= self.bar[: len(indices)]) & fresh).double().mean().item()

    def remark(self, answer) -> str:
        return f"recall {self.recall(answer):.4f}"


class Contender(NamedTuple):
    build: Callable[[Any], Any]
    settings: list[dict[str, int]]  # cheapest first


def ours(kind: str, **settings):
    return lambda rows: getattr(ferrule, kind).build(rows, device=gpu.device(), **settings)


def flashlib(kind: str, **settings):
    def build(rows):
        from flashlib import applications

        return gpu.finished(partial(getattr(applications, kind)(**settings).fit, rows))()

    return build


def each(name: str, *values: int) -> list[dict[str, int]]:
    return [{name: value} for value in values]


CAGRA = partial(cuvs_peer.Index, "cagra", half=True, graph_degree=32, intermediate_graph_degree=64)
CONTENDERS = {
    "ferrule IVF": Contender(
        ours("IVFIndex"), each("probes", 8, 16, 32, 40, 48, 64, 128, 256, 320)
    ),
    "ferrule graph": Contender(
        ours("GraphIndex"), each("beam", 10, 16, 24, 32, 48, 64, 96, 128, 256)
    ),
    "ferrule IVF-PQ": Contender(
        ours("IVFIndex", code_bytes=48), each("probes", 16, 24, 32, 48, 64)
    ),
    "cuVS CAGRA": Contender(
        CAGRA,
        [
            {"itopk_size": size, "search_width": width}
            for size, width in [(32, 1), (64, 1), (128, 1), (256, 2), (512, 4)]
        ],
    ),
    "cuVS IVF": Contender(
        partial(cuvs_peer.Index, "ivf_flat", half=True, n_lists=4096, kmeans_n_iters=10),
        each("n_probes", 16, 48, 128, 256, 512, 768),
    ),
    "cuVS IVF-PQ": Contender(
        partial(cuvs_peer.Index, "ivf_pq", n_lists=4096, pq_dim=48, kmeans_n_iters=10),
        [
            {"n_probes": probes, "refine": refine, "lut_dtype": np.float16}
            for probes, refine in [(32, 3), (48, 3), (32, 4), (48, 4), (64, 4), (64, 6)]
        ],
    ),
    "FlashLib CAGRA": Contender(
        flashlib("CAGRA", graph_degree=32),
        [
            {"itopk_size": size, "search_width": width}
            for size, width in [(32, 1), (64, 1), (128, 2)]
        ],
    ),
    "FlashLib IVF": Contender(flashlib("IVFFlat", nlist=1024), each("nprobe", 8, 32, 128)),
    "FlashLib IVF-PQ": Contender(flashlib("IVFPQ", nlist=1024, m=48), each("nprobe", 32)),
}


def is_ours(name: str) -> bool:
    return name.startswith("ferrule")


def label(name: str, setting: dict[str, int]) -> str:
    return f"{name}, " + " ".join(f"{k}={v}" for k, v in setting.items() if isinstance(v, int))


class Lines:
    """A random hundredth of `lines` as queries, the rest as rows, and all that was made of them."""

    def __init__(self, path: Path, count: int):
        everything = gpu.read_lines(path)
        order = gpu.torch.randperm(len(everything), generator=gpu.torch.Generator().manual_seed(0))
        self.queries, self.rows = everything[order[:count]], everything[order[count:].sort().values]
        self.truth = Truth(self.rows, self.queries)
        self.indexes: dict[str, Any] = {}
        self.measured: dict[str, tuple[list[float], float]] = {}

    def build(self, name: str):
        self.indexes.pop(name, None)
        self.indexes[name] = CONTENDERS[name].build(self.rows)

    def index(self, name: str):
        if name not in self.indexes:
            self.build(name)
        return self.indexes[name]

    def searcher(self, name: str, setting: dict[str, int], queries, blocking: bool = False):
        index = self.index(name)
        if is_ours(name):
            search = partial(index.search, queries, K, **setting)
            # The compressed indexes keep their rows on the host, and answer there.
            return search if blocking or "PQ" in name else gpu.on_stream(search)
        if name.startswith("cuVS"):
            return index.searcher(queries, K, **setting)
        return gpu.finished(partial(index.kneighbors, queries, K, False, **setting))

    def measure(self, name: str, setting: dict[str, int]) -> tuple[list[float], float]:
        """The times for all queries, and the recall of the last timed answer."""
        if (key := label(name, setting)) not in self.measured:
            search = self.searcher(name, setting, self.queries)
            search()
            times, answer = repeat(search, RUNS if gpu.PRESENT else 1)
            self.measured[key] = times, self.truth.recall(answer)
        return self.measured[key]

    def cheapest(self, name: str, recall: float) -> dict[str, int]:
        for setting in CONTENDERS[name].settings:
            reached = self.measure(name, setting)[1]
            if reached >= recall - (0 if is_ours(name) else PEER_ALLOWANCE):
                return setting
        raise LookupError(f"reaches only {reached:.4f}")


split_lines = functools.cache(Lines)


def lines(case: Case) -> Lines:
    gpu.require(case)
    return split_lines(gpu.lines_path(case), case.size(QUERIES))


def cheapest_of(case: Case, data: Lines, names: list[str], recall: float):
    """Each index that reaches `recall`, with its role and its cheapest setting that does."""
    for name in names:
        role = "ours" if is_ours(name) else "peer"
        try:
            if case.wants(role) and not any(word in name for word in case.options.without):
                yield name, role, data.cheapest(name, recall)
        except Exception as error:
            case.note(f"{name}: {error}"[:300])
            if role == "ours":
                case.fail()


def build(case: Case, names: list[str]) -> None:
    data = lines(case)
    for name in names:
        role = "ours" if is_ours(name) else "peer"
        # The warm-up is a whole build, because Triton compiles again for other shapes.
        case.time(name, partial(data.build, name), role=role, runs=1)


def curves(case: Case) -> None:
    data = lines(case)
    for name, contender in CONTENDERS.items():
        for setting in contender.settings:
            measure, role = partial(data.measure, name, setting), "yardstick"
            role = "variant" if is_ours(name) else role
            case.record(label(name, setting), measure, "recall {:.4f}".format, role=role)
    with ours("ExactIndex")(data.rows) as index:
        search = gpu.on_stream(partial(index.search, data.queries, K))
        case.time("ferrule exact", search, data.truth.remark, role="variant", runs=RUNS)
    case.note(f"{len(data.queries)} queries")


FLAT = ["ferrule IVF", "ferrule graph", "cuVS CAGRA", "cuVS IVF", "FlashLib CAGRA", "FlashLib IVF"]


def at_recall(case: Case, recall: float, names: list[str] = FLAT) -> None:
    data = lines(case)
    for name, role, setting in cheapest_of(case, data, names, recall):
        measure = partial(data.measure, name, setting)
        case.record(label(name, setting), measure, "recall {:.4f}".format, role=role)


def one_query(case: Case) -> None:
    """The whole call, with a new query each time, at the settings that give recall 0.94."""
    data = lines(case)
    for name, role, setting in cheapest_of(case, data, FLAT, 0.94):
        searches = [
            data.searcher(name, setting, query, True) for query in data.queries[:101].split(1)
        ]
        turns = iter(searches)
        case.time(label(name, setting), lambda turns=turns: next(turns)(), role=role, runs=100)


def filtered_query(case: Case) -> None:
    """One query under a mask that passes a tenth. CAGRA gets its bitset ready on the card."""
    data = lines(case)
    mask = np.random.default_rng(0).random(len(data.rows)) < 0.1
    queries, passing = data.queries[:101].split(1), np.flatnonzero(mask)
    truth = Truth(data.rows[passing], data.queries[:101])

    def measure(searcher):
        searches, times, found = [searcher(query) for query in queries], [], []
        for search in searches:
            seconds, answer = repeat(search, 1)
            ours = isinstance(answer, ferrule.Neighbors)
            times, found = times + seconds, [*found, answer.indices if ours else host(answer)]
        places = passing.searchsorted(np.concatenate(found)).clip(max=len(passing) - 1)
        return times[1:], truth.recall(places)

    def with_ferrule(query):
        return partial(data.index("ferrule graph").search, query, K, where=mask)

    def with_cagra(query):
        return data.index("cuVS CAGRA").searcher(query, K, mask=mask)

    for name, searcher in (("ferrule graph", with_ferrule), ("cuVS CAGRA", with_cagra)):
        role = "ours" if is_ours(name) else "peer"
        case.record(name, partial(measure, searcher), "recall {:.4f}".format, role=role)


def quantized(case: Case) -> None:
    data, name = lines(case), "ferrule IVF-PQ"
    at_recall(case, 0.92, [name, "cuVS IVF-PQ"])
    index = data.index(name)
    case.note(
        f"holds 1/{data.rows.nbytes / index.device_bytes:.1f} of the rows' size on the device"
    )
    with tempfile.TemporaryDirectory() as folder:
        index.save(Path(folder, "index"))
        with ferrule.load(Path(folder, "index"), device=gpu.device()) as loaded:
            search = partial(loaded.search, data.queries, K, **data.cheapest(name, 0.92))
            case.time("rows in the saved file", search, data.truth.remark, role="variant", runs=3)


def tuned(case: Case) -> None:
    data = lines(case)
    for name in filter(is_ours, CONTENDERS):
        for recall in (0.9, 0.95, 0.99):

            def check(answer, recall=recall):
                if (reached := data.truth.recall(answer)) < recall - 0.01:
                    raise WrongAnswer(f"recall {reached:.4f} with {answer.tuning}")
                return f"recall {reached:.4f} with {answer.tuning}"

            search = data.searcher(name, {"recall": recall}, data.queries)
            case.time(f"{name}, recall={recall}", search, check, runs=1)


def ten_million(case: Case) -> None:
    """A thousand Gaussian clusters, each as wide as their centres are spread."""
    gpu.require(case)
    split_lines.cache_clear()
    count, centres = case.size(QUERIES), gpu.gaussian(1000, 384)
    points = gpu.gaussian(case.size(10_000_000) + count, 384)
    for part in points.split(1_000_000):
        part += centres[gpu.torch.randint(len(centres), (len(part),), device=gpu.KIND)]
    queries, rows = points[:count], points[count:]
    truth = Truth(rows, queries[:1000])
    with ours("ExactIndex")(rows) as index:
        search = gpu.on_stream(partial(index.search, queries, K))
        case.time("ferrule exact", search, truth.remark, role="peer", runs=3)
    seconds, index = repeat(partial(ours("IVFIndex"), rows), 1)
    with index:
        case.note(f"{index} built in {seconds[0]:.2f} s")
        for probes in (4, 8, 12, 16, 20, 24, 32, 48, 64, 128, 256):
            if truth.recall(index.search(queries[:1000], K, probes=probes)) >= 0.95:
                break
        search = gpu.on_stream(partial(index.search, queries, K, probes=probes))
        case.time(f"ferrule IVF, probes={probes}", search, truth.remark, runs=RUNS)


def large_graph(case: Case) -> None:
    """The build, and then recall against time, which tells whether the graphs are as good."""
    gpu.require(case)
    split_lines.cache_clear()
    count, build = case.size(QUERIES), ours("GraphIndex")
    points = gpu.blend(case, case.size(10_000_000) + count)
    queries, rows = points[:count], points[count:]
    truth = Truth(rows, queries[:1000])
    build(rows[: len(rows) // 6]).close()  # compiles the kernels
    case.time("ferrule, a tenth", partial(build, rows[: len(rows) // 10]), role="also", runs=1)
    for name, role in (("ferrule graph", "ours"), ("cuVS CAGRA", "peer")):
        built, (build, settings) = [], CONTENDERS[name]
        timed = partial(lambda into, build: into.append(build(rows)), built, build)
        if case.time(name, timed, role=role, warm_up=False, runs=1) is None:
            continue
        for setting in settings[3::2] if is_ours(name) else settings[:4]:
            if is_ours(name):
                search = gpu.on_stream(partial(built[0].search, queries, K, **setting))
            else:
                search = built[0].searcher(queries, K, **setting)
            role = "also" if is_ours(name) else "yardstick"
            case.time(label(name, setting), search, truth.remark, role=role, runs=1)
        del built, timed, search


CASES = {
    "index/build-graph": partial(build, names=["ferrule graph", "cuVS CAGRA", "FlashLib CAGRA"]),
    "index/build-ivf": partial(build, names=["ferrule IVF", "cuVS IVF", "FlashLib IVF"]),
    "index/recall-0.94": partial(at_recall, recall=0.94),
    "index/recall-0.98": partial(at_recall, recall=0.98),
    "index/recall-0.995": partial(at_recall, recall=0.995, names=["ferrule graph", "cuVS CAGRA"]),
    "index/one-query": one_query,
    "index/filtered-query": filtered_query,
    "index/quantized": quantized,
    "index/tuned": tuned,
    "index/curves": curves,
    "index/build-graph-10M": large_graph,
    "index/10M": ten_million,
}

if __name__ == "__main__":
    main(CASES)
