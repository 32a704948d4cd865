"""Runs the blocks of docs/recipes.md, and compares what they print with what it shows."""

import re
import shlex
from pathlib import Path

import pytest

from ferrule.cli import run

ROOT = Path(__file__).parents[2]
_, *SECTIONS = (ROOT / "docs/recipes.md").read_text().split("\n## ")
RECIPES = dict(section.split("\n", 1) for section in SECTIONS)


@pytest.mark.parametrize("title", RECIPES)
def test_recipe(title, tmp_path, monkeypatch, capfd):
    if "import duckdb" in RECIPES[title]:
        pytest.importorskip("duckdb")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FERRULE_DEVICE", "cpu")
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", RECIPES[title], re.DOTALL | re.MULTILINE)
    for language, block in blocks:
        if language == "sh":
            _, *arguments = shlex.split(block.replace("\\\n", ""))
            assert run(arguments) == 0
            named = [word for word in arguments if re.fullmatch(r"\w+\.[a-z]+", word)]
            assert all(Path(name).stat().st_size for name in named)
        elif language == "python":
            exec(compile(block, title, "exec"), {})
    shown = "".join(block for language, block in blocks if language == "text")
    assert shown
    assert capfd.readouterr().out == shown
