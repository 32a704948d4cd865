from tests.algorithms.scans import scanner_fixture  # noqa: F401
