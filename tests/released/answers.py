"""What a stored object answers through its public names, as plain lists and numbers."""

from pathlib import Path

import numpy as np
import pyarrow as pa

FIXTURES = Path(__file__).parent / "fixtures"

_ATTRIBUTES = """
    indices distances values tuning labels centroids inertia iterations components mean
    explained_variance explained_variance_ratio source column id invalid args stage log name
    setting value recall compute_capability threads_per_block used peak
    n_features_in_ n_samples_fit_ effective_metric_ cluster_centers_ labels_ inertia_ n_iter_
    components_ mean_ explained_variance_ singular_values_ noise_variance_
""".split()  # noqa: SIM905
_ON_QUERIES = "predict", "transform", "score", "kneighbors", "kneighbors_graph", "radius_neighbors"


def plain(value):
    if isinstance(value, pa.Table):
        return value.to_pydict()
    if hasattr(value, "toarray"):
        value = value.toarray()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return [plain(part) for part in value] if isinstance(value, list | tuple) else value


def answers(stored, queries):
    found = {name: getattr(stored, name) for name in _ATTRIBUTES if hasattr(stored, name)}
    found |= {name: getattr(stored, name)(queries) for name in _ON_QUERIES if hasattr(stored, name)}
    if hasattr(stored, "inverse_transform"):
        found["inverse_transform"] = stored.inverse_transform(found["transform"])
    if hasattr(stored, "to_arrow"):
        found["to_arrow"], found["arrow_stream"] = stored.to_arrow(), pa.table(stored).num_rows
    if hasattr(stored, "__len__"):
        found["len"] = len(stored)
    return {name: plain(value) for name, value in found.items()}


def assert_holds(found, released, where="answers"):
    """`found` has all that was released. Floats may differ by the order of their sums."""
    if isinstance(released, dict):
        for name, value in released.items():
            assert name in found, f"{where} lost {name}"
            assert_holds(found[name], value, f"{where}.{name}")
    elif isinstance(released, list):
        assert len(found) == len(released), where
        for place, value in enumerate(released):
            assert_holds(found[place], value, f"{where}[{place}]")
    elif isinstance(released, float):
        assert found == released or abs(found - released) <= 1e-11 * max(1, abs(released)), where
    else:
        assert found == released, where
