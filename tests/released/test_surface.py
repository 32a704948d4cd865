"""The public surface of release 0.1.0 may grow, but never shrinks."""

import functools
import json

import numpy as np
import pytest

from tests.released import surface
from tests.released.answers import FIXTURES

ROWS = np.load(FIXTURES / "rows.npy")[:40]


def released(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def still_takes(now, before):
    """Old parameters keep their order and defaults. New ones are optional, and shift no place."""
    added = [one for one in now if one not in before]
    positional = [one for one in before if not one.startswith(("KEYWORD_ONLY", "VAR_KEYWORD"))]
    return (
        [one for one in now if one in before] == before
        and now[: len(positional)] == positional
        and all("=" in one or one.startswith("VAR_") for one in added)
    )


@pytest.mark.parametrize(
    ("function", "compatible"),
    [
        (lambda a, b=1, c=0, *, new=0, k=2: None, True),
        (lambda a, c=0, b=1, *, k=2: None, False),
        (lambda a, b=1, *, new, k=2: None, False),
        (lambda a, b=1, *, k=3: None, False),
        (lambda a, *, b=1, k=2: None, False),
        (lambda a, b=1: None, False),
    ],
)
def test_what_counts_as_the_same_signature(function, compatible):
    before = surface.parameters(lambda a, b=1, *, k=2: None)
    assert still_takes(surface.parameters(function), before) == compatible


def test_names_signatures_and_defaults():
    pytest.importorskip("distributed")
    pytest.importorskip("sklearn")
    with surface.public_objects() as owners:
        for entry, about in released("names").items():
            owner, name = entry.split(":")
            value = getattr(owners[owner], name)
            if owner.startswith("ferrule") and name != "__version__":
                assert name in owners[owner].__all__, entry
            if "parameters" in about:
                assert still_takes(surface.parameters(value), about["parameters"]), entry
            if "bases" in about:
                assert set(about["bases"]) <= {base.__name__ for base in value.mro()}, entry


def test_flags():
    flags = functools.cache(surface.flags)
    before = released("flags")
    for entry, use in before.items():
        command, name = entry.split(":")
        now = flags(command).get(name)
        assert now in (use, use | {"required": False}), entry
    for command in {entry.split(":")[0] for entry in before}:
        for name, use in flags(command).items():
            assert f"{command}:{name}" in before or not use["required"], (command, name)


def test_columns_of_results():
    now = surface.result_columns(ROWS)
    for name, columns in released("result_columns").items():
        assert now[name][: len(columns)] == columns, name


@pytest.mark.parametrize("line", released("command_columns"))
def test_columns_of_commands(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = released("command_columns")[line]
    assert surface.command_columns(line, ROWS)[: len(columns)] == columns
