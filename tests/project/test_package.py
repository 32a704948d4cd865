"""The public names, what importing them costs, and the demo."""

import subprocess
import sys
from pathlib import Path

import pytest

import ferrule
from tests.cli.running import ENVIRONMENT

EXAMPLES = Path(__file__).parents[2] / "examples"


def python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], env=ENVIRONMENT, text=True)


@pytest.mark.parametrize("name", ferrule.__all__)
def test_every_public_name_resolves(name):
    assert getattr(ferrule, name).__name__ == name


def test_public_modules_load_on_first_use():
    assert python("-c", "import ferrule; print(ferrule.testing.Latch.__name__)") == "Latch\n"


def test_a_description_of_vectors_shows_no_data():
    assert repr(ferrule.vectors([[1.0], [2.0]])) == "<Vectors: list>"
    described = ferrule.vectors(Path("a.parquet"), column="v", id="key", invalid="skip")
    assert repr(described) == "<Vectors: 'a.parquet', column='v', id='key', invalid='skip'>"


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="nothing"):
        _ = ferrule.nothing


def test_importing_and_help_load_nothing_heavy():
    # Only what is new counts: cuda-bindings 12 loads `cuda` into every interpreter as it starts.
    program = (
        "import sys; before = set(sys.modules); import ferrule.cli;"
        "ferrule.cli.run(['knn', '--help']);"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = set(python("-c", program).splitlines()[-1].split())
    assert "typer" in loaded
    assert not loaded & {"cuda", "dask", "sklearn", "matplotlib", "numpy", "pyarrow"}


def test_the_demo_finds_what_means_the_same():
    found = python(EXAMPLES / "same_meaning.py", "os.remove").splitlines()[1:]
    assert found[0].split()[1] == "os.unlink"
    assert (EXAMPLES / "stdlib.parquet").stat().st_size <= 2_000_000


@pytest.mark.parametrize("name", [name for name in ferrule.__all__ if name.endswith("Error")])
def test_an_error_can_be_rebuilt_as_dask_does(name):
    kind = getattr(ferrule, name)
    assert type(kind.__new__(kind)) is kind
