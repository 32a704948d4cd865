"""Near-duplicates, beside the usual recipe: cluster, then compare within each cluster.

The recipe is approximate, so its remark counts the rows that have a duplicate and that it misses.
"""

import contextlib
import resource
import time
from functools import partial
from unittest import mock

import numpy as np

import ferrule
from benchmarks import gpu
from benchmarks.filters import table_of
from benchmarks.harness import Case, WrongAnswer, main
from ferrule.ops.duplicates import CpuLists, GpuLists

RECIPE_ROWS_PER_CLUSTER = 2500
RECIPE_ITERATIONS = 10
CHECKED_ROWS = 2000
UNDECIDED = 1e-12  # a similarity this near the threshold may round either way


@contextlib.contextmanager
def every_pair():
    """Makes ferrule scan plainly."""
    never = GpuLists.SPEEDS._replace(fewest_pairs=float("inf"))
    with mock.patch.object(GpuLists, "SPEEDS", never), mock.patch.object(CpuLists, "SPEEDS", never):
        yield


def recipe(rows, similarity: float) -> np.ndarray:
    """A flag for each row that has a duplicate in its own cluster."""
    from flashlib import flash_kmeans

    torch = gpu.torch
    unit = torch.nn.functional.normalize(rows).half()
    clusters = max(1, len(rows) // RECIPE_ROWS_PER_CLUSTER)
    labels = flash_kmeans(unit, clusters, max_iters=RECIPE_ITERATIONS)[0].long().flatten()
    order, best = labels.argsort(), []
    for members in unit[order].split(labels.bincount().tolist()):
        if len(members):
            best.append((members @ members.T).fill_diagonal_(-1).amax(dim=1))
    flags = torch.empty(len(rows), dtype=torch.bool, device=rows.device)
    flags[order] = torch.cat(best) >= similarity
    return flags.cpu().numpy()


def close_pairs(rows, asked: np.ndarray, least: float):
    """Each asked row's place in `asked`, its other rows of at least that similarity, and theirs."""
    torch, unit = gpu.torch, gpu.torch.nn.functional.normalize
    queries, found, step = unit(torch.as_tensor(rows[asked]).to(gpu.KIND).double()), [], 250_000
    for start in range(0, len(rows), step):
        part = torch.as_tensor(rows[start : start + step]).to(gpu.KIND)
        scores = queries @ unit(part.double()).T
        place, other = (scores >= least).nonzero(as_tuple=True)
        found.append([a.cpu().numpy() for a in (place, other + start, scores[place, other])])
    place, other, score = map(np.concatenate, zip(*found, strict=True))
    return place[other != asked[place]], other[other != asked[place]], score[other != asked[place]]


def check(rows, similarity: float, groups) -> str:
    """Sampled rows have the line, the group and the match that a float64 brute force gives."""
    table, count = groups.to_arrow(), len(rows)
    listed = table["row"].to_numpy()
    group, keep, match = np.full(count, -1), np.ones(count, bool), np.zeros(count)
    group[listed], keep[listed] = table["group_row"].to_numpy(), table["keep"].to_numpy()
    match[listed] = table["similarity"].fill_null(0).to_numpy()
    asked = np.random.default_rng(0).choice(count, min(count, CHECKED_ROWS), replace=False)
    place, other, score = close_pairs(rows, asked, similarity - UNDECIDED)
    covers, best = keep[other] & (other < asked[place]), np.zeros(len(asked))
    np.maximum.at(best, place[covers], score[covers])
    wrong = (group[asked] >= 0) != np.isin(np.arange(len(asked)), place)
    wrong |= np.abs(match[asked] - best) > UNDECIDED
    wrong[place[group[other] != group[asked[place]]]] = True
    wrong[place[score < similarity + UNDECIDED]] = False
    if wrong.any():
        raise WrongAnswer(f"{wrong.sum()} of {len(asked)} rows differ from float64")
    return f"exact on {len(asked):,} rows; {len(listed):,} have a duplicate, {(~keep).sum():,} go"


def same(expected, groups) -> str:
    if not groups.to_arrow().equals(expected.to_arrow()):
        raise WrongAnswer("the tables differ")
    return "the same bits"


def compare(case: Case, rows, similarity: float, plainly: bool = False) -> float | None:
    answers = []

    def ours():
        answers[:] = [ferrule.duplicates(rows, similarity=similarity, device=gpu.device())]
        return answers[0]

    def misses(flags: np.ndarray) -> str:
        found = flags[answers[0].to_arrow()["row"].to_numpy()]
        return f"misses {(~found).sum():,} of {len(found):,} rows ({1 - found.mean():.1%})"

    seconds = case.time("ferrule", ours, partial(check, rows, similarity))
    if plainly:
        with every_pair():
            case.time("ferrule, every pair", ours, partial(same, answers[0]), role="also", runs=1)
    gpu.release_memory()
    if len(answers[0]) and gpu.PRESENT:
        case.time("the recipe", partial(recipe, rows, similarity), misses, role="peer")
    return seconds


def blend(case: Case) -> None:
    gpu.require(case)
    quarter = gpu.blend(case, case.size(2_500_000))
    call = partial(ferrule.duplicates, quarter, device=gpu.device())
    small = case.time("a quarter of the rows", call, partial(check, quarter, 0.95), role="also")
    del call, quarter
    if (large := compare(case, gpu.blend(case, case.size(10_000_000)), 0.95)) and small:
        case.note(f"four times the rows take {large / small:.1f} times as long")


def looser(case: Case) -> None:
    gpu.require(case)
    compare(case, gpu.blend(case, case.size(2_500_000)), 0.9)


def lines(case: Case) -> None:
    gpu.require(case)
    compare(case, gpu.lines(case), 0.95, plainly=True)


def gaussian(case: Case) -> None:
    """Nothing can be skipped, so this shows what finding that out costs."""
    gpu.require(case)
    compare(case, gpu.gaussian(case.size(1_000_000), 384), 0.95, plainly=True)


def sweep(case: Case, rows, similarities=(0.99, 0.97, 0.95, 0.9, 0.8)) -> None:
    """The planner's choice at each similarity, beside the plain scan."""
    for similarity in similarities:
        stages = set()
        call = partial(ferrule.duplicates, rows, similarity=similarity, device=gpu.device())
        expected = call(progress=lambda stage, *_, seen=stages: seen.add(stage))
        choice = "skips" if "Partitioning" in stages else "scans"
        options = {"role": "also", "warm_up": False, "runs": 1}
        case.time(f"{similarity}: {choice}", call, partial(check, rows, similarity), **options)
        with every_pair():
            case.time(f"{similarity}: every pair", call, partial(same, expected), **options)


def planner(case: Case) -> None:
    """For another model, give --lines a file of its embeddings."""
    gpu.require(case)
    sweep(case, gpu.lines(case))


def one_group(case: Case) -> None:
    """A million rows that are all one row, or nearly so, scattered among as many others."""
    gpu.require(case)
    rows = gpu.blend(case, case.size(2_000_000))
    group = gpu.torch.randperm(len(rows), device=gpu.KIND)[: len(rows) // 2]
    centre = gpu.torch.nn.functional.normalize(gpu.gaussian(1, rows.shape[1]))

    def one_stays(groups) -> str:
        if (kept := np.count_nonzero(groups.keep[group.cpu().numpy()])) != 1:
            raise WrongAnswer(f"{kept} rows of the group are kept")
        return "one row of the group stays"

    for label, noise in (("copies", 0), ("near-copies", 0.002)):
        rows[group] = centre + noise * gpu.gaussian(len(group), rows.shape[1])
        call = partial(ferrule.duplicates, rows, device=gpu.device())
        case.time(label, call, one_stays, role="also", warm_up=False, runs=1)

    def all_go(groups) -> str:
        if groups.keep[members].any():
            raise WrongAnswer("a row of the group has no match")
        return "every row of the group has a match"

    def one_site_stays(sites: np.ndarray, groups) -> str:
        if not np.array_equal(groups.keep[members], sites[members] == sites[members.min()]):
            raise WrongAnswer("other rows of the group stay than those of its first row's site")
        return "the rows of one site stay"

    members, on_host = group.cpu().numpy(), rows.cpu().numpy()
    for count in (1000, 10, 2):
        sites = np.random.default_rng(0).integers(count, size=len(rows))
        table, label = table_of(on_host, {"site": sites}), f"near-copies, != among {count} sites"
        call = partial(ferrule.duplicates, table, where="site != query.site", device=gpu.device())
        case.time(label, call, partial(one_site_stays, sites), role="also", warm_up=False, runs=1)
    other = centre + 0.002 * gpu.gaussian(len(group) // 10, rows.shape[1])
    call = partial(ferrule.duplicates, rows, against=other, device=gpu.device())
    case.time("against a tenth as many more", call, all_go, role="also", warm_up=False, runs=1)


def on_the_cpu(case: Case) -> None:
    gpu.require(case)
    times = []
    for count in (case.size(500_000), case.size(2_000_000)):
        rows = gpu.blend(case, count).cpu().numpy()
        call, label = partial(ferrule.duplicates, rows, device="cpu"), f"{count:,} rows"
        options = {"role": "also", "warm_up": False, "runs": 1}
        times.append(case.time(label, call, partial(check, rows, 0.95), **options))
    if all(times):
        case.note(f"four times the rows take {times[1] / times[0]:.1f} times as long")


def streamed(case: Case) -> None:
    """Float16 rows in host memory, of which the card may hold a quarter with their codes."""
    gpu.require(case)
    count, limit, stages = case.size(40_000_000), 16 << 30, {}
    rows = gpu.blend(case, count, gpu.torch.float16).cpu().numpy()
    gpu.release_memory()
    budget = ferrule.Budget(limit)

    def run():
        with gpu.device().stream(budget=budget) as stream:
            return ferrule.duplicates(rows, stream=stream, progress=note_stage)

    def note_stage(stage: str, done: int, total: int | None) -> None:
        stages[stage] = time.perf_counter() - started

    started = time.perf_counter()
    case.time("ferrule", run, partial(check, rows, 0.95), warm_up=False, runs=1)
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    case.note("; ".join(f"{stage} until {seconds:.1f} s" for stage, seconds in stages.items()))
    case.note(
        f"{count:,} rows, {rows.nbytes / 2**30:.1f} GiB. Peak on the card: "
        f"{budget.peak / 2**30:.1f} of {limit >> 30} GiB; "
        f"of the process, rows included: {host:.1f} GiB"
    )


CASES = {
    "duplicates/blend": blend,
    "duplicates/looser": looser,
    "duplicates/lines": lines,
    "duplicates/gaussian": gaussian,
    "duplicates/planner": planner,
    "duplicates/one-group": one_group,
    "duplicates/cpu": on_the_cpu,
    "duplicates/streamed": streamed,
}

if __name__ == "__main__":
    main(CASES)
