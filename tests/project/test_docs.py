"""The manual's links lead somewhere, its lists are complete, and its examples run."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main

from ferrule.cli import run
from ferrule.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(name):
    return PAGES[name].read_text(encoding="utf-8")


def prose(path):
    return BLOCK.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    headings = re.findall(r"^#+ (.+)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for link in re.findall(r"\]\((?!https://)(.+?)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("name", PAGES)
def test_named_source_files_exist(name):
    for path in re.findall(r"`(\w+/[\w/*]*(?:/|\.py|\.cuh?))`", prose(PAGES[name])):
        assert any([*ROOT.glob(path), *ROOT.glob(f"src/**/{path}")]), path


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.+?\]\(docs/(.+?)\)", text_of("README.md"), re.MULTILINE)
    assert sorted(listed) == sorted(set(PAGES) - {"README.md"})


def test_every_environment_variable_is_listed():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    read = set(re.findall(r'environ(?:\.get\(|\[)"(\w+)"', source))
    assert "FERRULE_DEVICE" in read
    assert read <= set(re.findall(r"`(\w+)`", text_of("limits.md")))


def options_of(command):
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield parameter.opts
    for below in getattr(command, "commands", {}).values():
        yield from options_of(below)


def test_the_commands_page_names_every_option_and_no_other():
    options = [*options_of(typer.main.get_command(app)), ["--help"]]
    named = set(re.findall(r"(?<=[` ])--?[a-z][a-z-]*", text_of("cli.md"))) - {"-m"}  # python's
    assert not [names for names in options if not named & set(names)]
    assert named <= {name for names in options for name in names}


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FERRULE_DEVICE", "cpu")


def run_python(name):
    names = {}
    for language, block in BLOCK.findall(text_of(name)):
        if language == "python":
            exec(compile(block, name, "exec"), names)


def test_the_readme_runs(clone, capfd):
    run_python("README.md")
    assert "neighbor_id" in capfd.readouterr().out
    commands = re.findall(r"^ferrule (.+)", text_of("README.md"), re.MULTILINE)
    assert {run(shlex.split(command, comments=True)) for command in commands} == {0}


@pytest.mark.parametrize("name", ["search.md", "limits.md"])
def test_a_guide_prints_what_it_shows(name, clone, capfd):
    run_python(name)
    shown = [block for language, block in BLOCK.findall(text_of(name)) if language == "text"]
    assert shown
    assert capfd.readouterr().out == "".join(shown)


@pytest.mark.parametrize(
    ("name", "written"), [("indexes.md", "stdlib.ferrule"), ("clustering.md", "map.html")]
)
def test_a_guide_writes_its_file(name, written, clone):
    if written.endswith(".html"):
        pytest.importorskip("plotly")
    run_python(name)
    assert Path(written).stat().st_size
