"""Run scikit-learn's installed tests with ferrule's estimators in place of their namesakes.

    python scripts/sklearn_tests.py [options for pytest]

Only tests that fit one of them count. It fails on a failure that sklearn_failures.toml does not
explain, and if too few pass.
"""

import sys
import tomllib
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
from sklearn import cluster, decomposition, neighbors

import ferrule.sklearn
from ferrule.sklearn.base import Adapter

LEAST_SHARE = 0.88
HOMES = {
    "KMeans": cluster,
    "PCA": decomposition,
    "NearestNeighbors": neighbors,
    "KNeighborsTransformer": neighbors,
}
SUITES = [
    "sklearn.cluster.tests.test_k_means",
    "sklearn.decomposition.tests.test_pca",
    "sklearn.neighbors.tests.test_graph",
    "sklearn.neighbors.tests.test_neighbors",
    "sklearn.neighbors.tests.test_neighbors_pipeline",
]
REASONS = tomllib.loads(Path(__file__).with_name("sklearn_failures.toml").read_text("utf-8"))


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        self._called: set[str] = set()

    def watch(self, name: str) -> None:
        method = getattr(Adapter, name)

        def watched(*arguments: Any) -> Any:
            self._called.add(name)
            return method(*arguments)

        setattr(Adapter, name, watched)

    def pytest_runtest_setup(self) -> None:
        self._called.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Function) -> Generator[None, Any, Any]:
        report = yield
        if report.when == "call" and self._called and not report.skipped:
            if report.failed:
                self.failures[item.originalname] += 1
            how = "by falling back" if "_fall_back" in self._called else "by ferrule's own code"
            self.counts["failed" if report.failed else f"passed {how}"] += 1
        return report


def main() -> None:
    tally = Tally()
    tally.watch("_begin_fit")
    tally.watch("_fall_back")
    for name, home in HOMES.items():
        setattr(home, name, getattr(ferrule.sklearn, name))
    options = ["-q", "--tb=no", "-rN", "--disable-warnings", "-p", "no:cacheprovider"]
    pytest.main(["-c", "", *options, *sys.argv[1:], "--pyargs", *SUITES], plugins=[tally])
    explained = {test: why for why, tests in REASONS.items() for test in tests}
    for test, count in sorted(tally.failures.items()):
        print(f"{count:3} {test}: {explained.get(test, 'NOT EXPLAINED')}")
    share = 1 - tally.counts["failed"] / tally.counts.total() if tally.counts else 0
    print(*(f"{count} {how}," for how, count in tally.counts.items()), f"{share:.1%} passed")
    if share < LEAST_SHARE or tally.failures.keys() - explained.keys():
        sys.exit("Fix the failures, or explain them in scripts/sklearn_failures.toml.")


if __name__ == "__main__":
    main()
