"""The error bound itself, against the scores that the scan really produces."""

import numpy as np
import pytest

from ferrule.ops.common.metrics import parse_metric
from ferrule.ops.exact import quantize, scan
from ferrule.ops.exact.quantize.cpu import Tiles
from ferrule.ops.exact.scan import plan
from ferrule.ops.exact.scan.cpu import Nearest, Scanner
from ferrule.ops.exact.scan.gpu import Candidates
from tests.algorithms.exact.test_properties import random_rows
from tests.algorithms.reference import gaussian


def scan_everything(stream, data, queries, metric):
    """A scan with no limit, which lists every pair."""
    kind = parse_metric(metric)
    rows = quantize.quantize_rows(stream, stream.upload(data), kind)
    asked = quantize.quantize_queries(stream, stream.upload(queries), None, rows, kind.worst)
    shape = scan.shape_for(stream, rows.tiles, rows.width, rows.params.precision, 1)
    sizes = plan.buffer_sizes(shape, len(queries), 1 << 28, True)
    candidates = Candidates(stream, rows, asked, sizes)
    candidates.scan(plan.Stage(0, rows.tiles))
    return candidates


def unit_if_cosine(rows, metric):
    rows = rows.astype(np.longdouble)
    return rows / np.sqrt((rows * rows).sum(axis=1, keepdims=True)) if metric == "cosine" else rows


def true_products(stream, candidates, data, queries, metric):
    """The products and biases that scores stand for, in extended precision."""
    params = candidates.rows.params
    x, q = unit_if_cosine(data, metric), unit_if_cosine(queries, metric)
    centre = stream.download(params.centre)[: data.shape[1]]
    x = (x - centre) * params.scale
    if metric == "inner_product":
        gains = stream.download(candidates.queries.cost_lines)[:, 1:]
        return (q * (gains / params.scale)) @ x.T, np.zeros(len(x))
    return ((q - centre) * params.scale) @ x.T, (x * x).sum(axis=1) / 2


def share_of_gpu_bound(stream, candidates, products, biases):
    """The largest error over its bound. An entry holds the best score of eight rows."""
    rows, terms = candidates.rows, stream.download(candidates.rows.terms)
    numbers, tiles = terms.view(np.int32)[:, 3], stream.download(rows.tile_terms)
    assert sorted(numbers) == list(range(rows.count))
    assert (terms[:, 0] <= biases[numbers]).all()
    own_tile = tiles[np.arange(rows.count) // 256]
    assert (own_tile[:, 0] <= terms[:, 0]).all() and (own_tile[:, 1:3] >= terms[:, 1:3]).all()
    worst, counts = 0, stream.download(candidates.counts)
    queries = stream.download(candidates.queries.terms).astype(np.float64)
    for query, entries in enumerate(stream.download(candidates.entries)):
        entries = entries[np.arange(len(entries))[:, None] < counts[query]]
        assert len(entries) * 8 == rows.count
        octet, bit = entries[:, 1:] >> 8, np.arange(8)
        positions = octet // 4 * 32 + bit // 2 * 8 + octet % 4 * 2 + bit % 2
        scores = entries[:, :1].view(np.int32 if rows.params.precision == "int8" else np.float32)
        _, norm, error, multiplier = queries[query]
        found = scores / multiplier / own_tile[positions, 3]
        bound = norm * terms[positions, 2].astype(float) + error * terms[positions, 1].astype(float)
        excess = (products[query, numbers[positions]] - found) / bound
        # No row is above its score by more than the bound, and the best is not that far below.
        worst = max(worst, np.abs(excess.max(axis=1)).max())
    return worst


def share_of_cpu_bound(data, queries, metric, precision):
    """A least cost includes the margin, so it lies below the true cost by at most twice that."""
    kind, count = parse_metric(metric), len(data)
    tiles, shape = Tiles(data, kind, precision=precision), (len(queries), count)
    goal = Nearest(np.full(shape, -1), np.full(shape, kind.worst))
    scanner = Scanner(tiles, queries, goal, tiles.kernels.PairFilter(), len(queries), None)
    next(scanner.steps(np.arange(len(queries)), slice(0, tiles.tiles)))
    # With so large a k nothing has been refined, and the lists that end the memory hold every row.
    room = 4 * count + 76
    lists = scanner.memory[-len(queries) * room * 12 :].view(np.uint32).reshape(-1, 3, room)
    least, places = lists[:, 0, :count].view(np.float32), lists[:, 2, :count]
    assert (np.sort(places) == np.arange(count)).all()
    least = np.take_along_axis(least, np.argsort(places), axis=1)

    x, q = unit_if_cosine(data, metric), unit_if_cosine(queries, metric)
    x = (x - tiles.centre) * tiles.scale
    if kind.is_product:
        q = np.ldexp(q, 1 - np.frexp(np.abs(q).max(axis=1, keepdims=True))[1])
    else:
        q = (q - tiles.centre) * tiles.scale
    costs = (x * x).sum(axis=1) / 2 * (not kind.is_product) - q @ x.T
    # The memory starts with three cache lines for each query, which begin with its terms.
    terms = scanner.memory.view(np.float32)[: len(queries) * 48].reshape(-1, 48)[:, :4]
    _, own_biases, own_norms, own_errors = terms.T[:, :, None].astype(float)
    norms, errors, biases = (
        tiles.terms[name].ravel()[:count] for name in ("norm", "error", "bias")
    )
    margin = own_norms * errors + own_errors * norms + biases * (len(x[0]) + 1024) / 2**26
    bounded = (biases > -np.inf) & (own_biases > -np.inf)
    return np.abs((costs - least)[bounded] / margin[bounded] - 1).max()


def share_of_bound(device, data, queries, metric):
    if device.kind == "cpu":
        return max(share_of_cpu_bound(data, queries, metric, p) for p in ("int8", "int16"))
    with device.stream() as stream:
        candidates = scan_everything(stream, data, queries, metric)
        true = true_products(stream, candidates, data, queries, metric)
        return share_of_gpu_bound(stream, candidates, *true)


@pytest.mark.parametrize("seed", range(9))
def test_scores_stay_within_the_bound(scanner, seed):
    rng = np.random.default_rng(seed)
    rows = random_rows(rng, 512 + 9, int(2 ** rng.uniform(1, 10)))
    metric = ["euclidean", "cosine", "inner_product"][seed % 3]
    assert share_of_bound(scanner, rows[9:], rows[:9], metric) <= 1


def test_the_bound_is_not_idle(scanner):
    """In two dimensions errors do line up with vectors, so a much smaller bound would be wrong."""
    share = share_of_bound(scanner, gaussian(512, 2), gaussian(64, 2, seed=1), "euclidean")
    assert 0.05 < share <= 1


def test_long_sums_of_one_sign_stay_within_the_bound(scanner):
    """These values are exact in float16, which leaves only the accumulator's own rounding."""
    rng = np.random.default_rng(0)
    magnitudes = rng.integers(512, 1025, (128, 8192)) / 1024
    magnitudes[:, 0] = 1
    data = np.concatenate([magnitudes, -magnitudes])
    data[::3] = 0  # so that the centre is zero
    assert share_of_bound(scanner, data, magnitudes[:3], "inner_product") <= 1
