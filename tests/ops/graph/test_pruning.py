"""The steps from nearest neighbours to edges, against plain Python."""

import numpy as np
import pytest

from ferrule.ops.graph import prune
from tests.algorithms.reference import all_distances, gaussian


def nearest(nodes, k):
    points = gaussian(nodes, 6)
    return np.argsort(all_distances(points, points, "euclidean"))[:, 1 : k + 1].astype(np.int32)


def pruned(near, degree):
    def detours(own, rank):
        return sum(own[rank] in near[via][:rank] for via in own[:rank])

    return [
        [own[rank] for rank in sorted(range(len(own)), key=lambda r: detours(own, r))[:degree]]
        for own in near
    ]


def joined(forward, degree):
    edges = [own[: degree // 2] for own in forward]
    for rank in range(len(forward[0])):
        for source, own in enumerate(forward):
            edges[own[rank]].append(source)
    lines = (dict.fromkeys(first + rest) for first, rest in zip(edges, forward, strict=True))
    return [[*line, *[-1] * degree][:degree] for line in lines]


@pytest.mark.parametrize(
    ("nodes", "k", "degree"), [(2, 1, 4), (7, 6, 32), (150, 10, 5), (150, 64, 32)]
)
def test_edges_are_those_with_fewest_detours_and_their_reverses(device, nodes, k, degree):
    near, stream = nearest(nodes, k), device.streams[0]
    forward = prune.prune(stream, stream.upload(near), degree)
    expected = pruned(near.tolist(), degree)
    assert stream.download(forward).tolist() == expected
    edges = prune.add_reverse_edges(stream, forward, degree)
    assert stream.download(edges).tolist() == joined(expected, degree)


def test_unreached_nodes_are_those_that_no_path_leads_to(device):
    stream, everyone = device.streams[0], np.arange(7, dtype=np.int32)
    edges = stream.upload(np.int32([[1, -1], [2, 0], [3, -1], [-1, -1], [0, 5], [4, -1], [5, 3]]))
    waiting = prune.unreached(stream, edges, everyone, everyone[:1])
    assert waiting.tolist() == [4, 5, 6]
    assert prune.unreached(stream, edges, waiting, everyone[5:6]).tolist() == [6]
