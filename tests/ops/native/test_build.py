"""Building the libraries, and binding them from their source."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ferrule.ops.native import build
from ferrule.ops.native.binding import Library

pytest.importorskip("ziglang")

SOURCE = """#include "answer.h"
typedef struct {
  const double* values;  // a comment; with punctuation
  i64 count;
} Span;

EXPORT double total(const Span* span, double start) {
  for (i64 at = 0; at < span->count; ++at) start += span->values[at];
  return start + ANSWER;
}
"""


@pytest.fixture
def ops(tmp_path, monkeypatch):
    """A folder in the place of ops/, with two C files."""
    (tmp_path / "include").mkdir()
    shutil.copy(build.OPS / "include" / "base.h", tmp_path / "include")
    (tmp_path / "answer.h").write_text('#include "base.h"\nenum { ANSWER = 42 };\n')
    (tmp_path / "total.c").write_text(SOURCE)
    (tmp_path / "other.c").write_text('#include "base.h"\nEXPORT void clear(u8* a) { *a = 0; }\n')
    monkeypatch.setattr(build, "OPS", tmp_path)
    monkeypatch.setattr(build, "LIBRARIES", tmp_path / "lib")
    return tmp_path


def load():
    sources = build.read_sources("portable")
    texts = [text for files in sources.values() for text in files.values()]
    return Library(build.library(build.Target.host(), "portable", sources), "portable", texts)


def total(library):
    return library.total(library.Span(values=np.arange(4.0), count=3), start=0.5)


def test_an_edit_rebuilds_only_what_it_touches(ops):
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda _: total(load()), range(3))) == [45.5] * 3
    before = set((ops / "lib" / "objects").iterdir())
    (ops / "answer.h").write_text('#include "base.h"\nenum { ANSWER = 7 };\n')
    assert total(load()) == 10.5
    changed = before ^ set((ops / "lib" / "objects").iterdir())
    assert [path.name.partition("-")[0] for path in changed] == ["portable.total"] * 2
    assert len(list((ops / "lib").glob("portable-*"))) == 1


def test_only_a_stale_library_needs_the_compiler(ops, monkeypatch):
    load()
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert total(load()) == 45.5
    (ops / "total.c").write_text(SOURCE + "\n")
    with pytest.raises(build.BuildError, match="pip install ziglang=="):
        load()


def test_a_warning_is_an_error(ops):
    (ops / "other.c").write_text("void idle(void) { int unused; }\n")
    with pytest.raises(build.BuildError, match="other.c:1.*unused variable"):
        load()


def test_an_array_must_suit_its_pointer(ops):
    library, frozen = load(), np.ones(2, np.uint8)
    frozen.flags.writeable = False
    for unsuitable in (np.ones(2, np.int8), np.ones(4, np.uint8)[::2], frozen):
        with pytest.raises(TypeError, match="clear: a takes"):
            library.clear(unsuitable)


@pytest.mark.parametrize(("system", "magic"), [("darwin", b"\xcf\xfa"), ("win32", b"MZ")])
def test_libraries_link_for_other_systems(system, magic, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "LIBRARIES", tmp_path)
    sources = build.read_sources(build.PROCESSOR)
    image = build.library(build.Target(system, "x86_64"), build.PROCESSOR, sources).read_bytes()
    assert image.startswith(magic) and b"read_cpuid" in image


def test_the_compiler_is_pinned_once():
    assert f'"{build.COMPILER}"' in (build.OPS.parents[2] / "pyproject.toml").read_text()
