from tests.algorithms.pruned import pruner_fixture  # noqa: F401
from tests.algorithms.scans import scanner_fixture  # noqa: F401
