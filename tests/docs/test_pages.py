"""What the manual says about the code's names and places, which `make docs` cannot check."""

import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import griffe
import pytest

import mogr
from mogr.cli import COMMANDS
from mogr.models.presets import PRESETS

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
EXTENSION = str(DOCS / "hooks" / "command_arguments.py")


def test_the_glossary_is_the_one_that_reports_use():
    page = runpy.run_path(str(DOCS / "hooks" / "pages.py"))["glossary_page"]()
    assert (DOCS / "glossary.md").read_text() == page, "run `make docs`, which writes it anew"


def test_the_reference_lists_every_public_name():
    listed = {name for page in DOCS.glob("reference/*.md") for name in re.findall(r"::: mogr\.(\S+)", page.read_text())}
    assert set(mogr.__all__) <= listed


def test_the_reference_shows_each_commands_real_arguments():
    package = griffe.load("mogr", search_paths=[ROOT], extensions=griffe.load_extensions(EXTENSION))
    for command, settings in COMMANDS.items():
        function, expected = package[re.sub("[ -]", "_", command)], list(inspect.signature(settings).parameters)
        (section,) = (each for each in function.docstring.parse("google") if each.kind.value == "parameters")
        assert [parameter.name for parameter in function.parameters] == expected
        assert [parameter.name for parameter in section.value if parameter.description] == expected


def test_the_reference_is_made_without_torch():
    load = f"griffe.load('mogr', extensions=griffe.load_extensions({EXTENSION!r}))"
    script = f"import griffe, sys; {load}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def test_the_readme_says_where_each_commands_method_is():
    rows = re.findall(r"^\|.*\| (`.*`) \| `(mogr/\S+/)`: (.*) \|$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert {name for commands, _, _ in rows for name in re.findall("`(.*?)`", commands)} == COMMANDS.keys()
    for _, folder, files in rows:
        for name in re.findall("`(.*?)`", files):
            assert (ROOT / folder / name).exists() or (ROOT / name).is_dir(), f"{folder}{name}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    named = re.findall(r"`((?:mogr|tests|probes|train|configs|docs)/[\w/]+\.\w+)`", page.read_text())
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_preset_is_listed_with_its_hub_id():
    listed = dict(re.findall(r"^\| `(\S+)`[^|]*\| `(\S+/\S+)` \|", (DOCS / "models.md").read_text(), re.MULTILINE))
    assert listed == {name: preset.hub_id for name, preset in PRESETS.items()}
