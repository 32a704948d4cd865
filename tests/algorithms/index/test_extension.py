"""The steps that take new rows into a graph or an inverted file, against plain references."""

import numpy as np
import pytest

import ferrule
from ferrule.algorithms.index.graph.extend import _link_back
from tests.algorithms.index.kinds import approximate_kinds, checked_recall, embeddings


@pytest.mark.parametrize("degree", [4, 17, 32, 50])
def test_a_slot_goes_to_the_first_new_node_that_its_owner_does_not_lead_to(
    device, degree, monkeypatch
):
    monkeypatch.setattr("ferrule.algorithms.index.graph.extend._MOST_SLOTS", 3000)
    known, count, fixed, random = 60, 90, degree // 2, np.random.default_rng(0)
    others = [np.delete(np.arange(-1, known + count), known + node + 1) for node in range(count)]
    near = np.int32([random.choice(own, degree, replace=False) for own in others])
    before = np.concatenate([np.full((known, degree), -1, np.int32), near])
    columns = np.random.default_rng(1).integers(fixed, degree, (count, fixed), np.uint8)
    wanted = before.copy()
    for node, rank in reversed(list(np.ndindex(count, fixed))):
        if (target := near[node, rank]) >= 0 and known + node not in before[target, :fixed]:
            wanted[target, columns[node, rank]] = known + node
    with device.stream() as stream:
        edges = stream.upload(before)
        linked = _link_back(stream, near, known, edges, np.random.default_rng(1))
        assert (stream.download(edges) == wanted).all()
    assert {*(linked + known)} == {*wanted[:known].ravel()} - {-1}


@pytest.mark.parametrize("shift", [0, 30], ids=["in place", "splitting"])
@pytest.mark.parametrize("copies", ["none", "old", "new"])
def test_extended_lists_hold_every_row_once(device, shift, copies):
    data, _ = embeddings(2400, 0)
    data[2000:] += shift
    if copies != "none":
        start = 100 if copies == "old" else 2100
        data[start : start + 20] = data[start + 20 : start + 40]
    with ferrule.IVFIndex.build(data[:2000], device=device) as index:
        index.add(data[2000:])
        assert not index._open("search").tails
        found = index.search(data, 2, probes=index.lists)
    assert ((found.indices == np.arange(len(data))[:, None]).sum(axis=1) == 1).all()


@approximate_kinds
def test_rows_from_another_region_are_found_without_a_new_build(device, kind, monkeypatch):
    data, queries = embeddings(3600, 40)
    data[2000:] += 30
    queries[20:] += 30
    index = kind.build(data[:2000], device)
    monkeypatch.setattr(index, "_rebuilt", None)
    for start in range(2000, 3600, 200):
        index.add(data[start : start + 200])
    assert index._open("search").main.rows.count >= 3400
    for own in queries[:20], queries[20:]:
        assert checked_recall(index.search(own, **kind.knob), data, own) > 0.85
    assert kind.class_name == "GraphIndex" or index.lists >= 14
