"""Indexes and pickles that release 0.1.0 stored still open, and answer as they did."""

import json
import pickle

import numpy as np
import pytest

import ferrule
from tests.released.answers import FIXTURES, answers, assert_holds, plain

INDEXES = json.loads((FIXTURES / "indexes.json").read_text())
PICKLES = json.loads((FIXTURES / "pickles.json").read_text())
QUERIES = np.load(FIXTURES / "queries.npy")


@pytest.mark.parametrize("name", INDEXES)
def test_a_saved_index_answers(name, device, tmp_path):
    released = INDEXES[name]
    with ferrule.load(FIXTURES / f"{name}.ferrule", device=device) as index:
        index.save(tmp_path / "again.ferrule")
    for path in FIXTURES / f"{name}.ferrule", tmp_path / "again.ferrule":
        with ferrule.load(path, device=device) as index:
            assert isinstance(index, getattr(ferrule, released["kind"]))
            assert (len(index), index.width, index.metric) == (400, 8, name.split("-")[1])
            hits = index.search(QUERIES, 5, **released["search"])
            assert_holds(plain(hits.to_arrow()), released["hits"])


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_answers(name):
    if name.startswith("sklearn"):
        pytest.importorskip("sklearn")
    stored = pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())
    for value in stored, pickle.loads(pickle.dumps(stored)):
        assert_holds(answers(value, QUERIES), PICKLES[name])
        assert repr(value)
    if name.endswith(("Error", "Warning")):
        assert type(stored) is getattr(ferrule, name)


def test_pickled_vectors_are_a_source():
    stored = pickle.loads((FIXTURES / "vectors.pickle").read_bytes())
    assert ferrule.knn(stored, k=3).indices.tolist() == PICKLES["knn"]["indices"]
