"""docs/api.md lists exactly the public names, with their real signatures.

A table whose first heading is code lists the members of the modules or classes that it names.
"""

import contextlib
import inspect
import re
from collections import defaultdict
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import ferrule
from ferrule.driver.protocol import Driver

COMPUTING = 'device="auto", memory=None, progress=False, stream=None'


def listed():
    owners = defaultdict(list)
    page = (Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")
    for table in re.findall(r"^(?:\|.*\n)+", page, re.MULTILINE):
        heading, _, *rows = (line.split("|")[1] for line in table.splitlines())
        for owner in re.findall("`(.+?)`", heading):
            owners[owner] += re.findall("`(.+?)`", "".join(rows))
    return owners


LISTED = listed()


@pytest.fixture(scope="module")
def owners():
    """Every public module, and an object of every class that a user can get hold of."""
    pytest.importorskip("distributed")
    rows = np.random.default_rng(0).random((50, 4))
    with contextlib.ExitStack() as stack:
        device = stack.enter_context(ferrule.Device("cpu"))
        stream, hits = device.stream(), ferrule.knn(rows, device=device)
        indexes = ferrule.ExactIndex, ferrule.IVFIndex, ferrule.GraphIndex
        objects = [
            ferrule.vectors(rows),
            hits,
            hits.tuning,
            ferrule.within(rows, radius=0.1, device=device),
            ferrule.duplicates(rows, device=device),
            ferrule.top_k(rows, 1, device=device),
            ferrule.kmeans(rows, 2, device=device),
            ferrule.pca(rows, 2, device=device),
            *(stack.enter_context(kind.build(rows, device=device)) for kind in indexes),
            device,
            device.limits,
            device.pool,
            stream,
            stream.upload(rows),
            stream.record(),
            stream.bind(lambda stream: None),
            stack.enter_context(stream.allocator()),
            ferrule.Budget(1),
            ferrule.Kernel(None, "nothing", signature="int", cpu=print),
            ferrule.testing.Simulator(),
        ]
        with stream.external() as scope:
            objects.append(scope)
        with ferrule.testing.Latch(stream) as latch:
            objects.append(latch)
        modules = ferrule, ferrule.dask, ferrule.rapids, ferrule.sklearn, ferrule.testing
        yield {m.__name__: m for m in modules} | {type(o).__name__: o for o in objects}


def public_names(owner):
    if isinstance(owner, ModuleType):
        return set(owner.__all__)
    inherited = set(dir(tuple)) if isinstance(owner, tuple) else set()
    if isinstance(owner, ferrule.testing.Simulator):
        inherited = {*dir(Driver), *Driver.__annotations__}
    return {name for name in dir(owner) if not name.startswith("_")} - inherited


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(one.name, one.kind, one.default) for one in found]


def written_parameters(text):
    shared = COMPUTING if "*" in text else f"*, {COMPUTING}"
    return parameters(eval(f"lambda {text.replace('...', shared)}: None"))


def test_every_module_and_class_has_a_table(owners):
    assert set(LISTED) == set(owners)


@pytest.mark.parametrize("name", LISTED)
def test_names_and_signatures(name, owners):
    entries = [re.fullmatch(r"(\w+)(?:\((.*)\))?", entry).groups() for entry in LISTED[name]]
    assert {member for member, _ in entries} == public_names(owners[name])
    for member, written in entries:
        value = getattr(owners[name], member)
        if written is None:
            assert not inspect.isroutine(value), f"{member} is listed without its signature"
        else:
            assert written_parameters(written) == parameters(value), member
