"""The direction of imports, and the conventions that let a reader find things."""

import ast
import inspect
import pydoc
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import mogr
from mogr.cli import COMMANDS

PACKAGE = Path(mogr.__file__).parent
FLOORS = {"data", "models", "report", "runs"}
FEATURES = {
    "evaluation": set(),
    "vector": {"evaluation"},
    "sae": {"evaluation"},
    "tracing": {"evaluation", "sae"},
    "baselines": {"evaluation", "vector", "tracing"},
    "easy_options": {"evaluation"},
    "pools": {"evaluation"},
    "studies": {"evaluation"},
    "diagnostics": {"evaluation", "vector"},
}
"""The other features that each one may import."""
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def imported_features(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package, _, rest = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").partition(".")
                if package == "mogr" and rest.partition(".")[0] in FEATURES:
                    yield rest.partition(".")[0]


def public_definitions(tree):
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
            yield node


def test_every_folder_is_a_floor_or_a_feature_and_has_its_tests():
    folders = {path.parts[0] for path in TREES if len(path.parts) > 1}
    assert (
        folders
        == FLOORS | FEATURES.keys()
        == {path.parent.name for path in Path(__file__).parent.glob("*/test_*")} - {"docs"}
    )
    assert not folders & set(mogr.__all__)


def test_floors_import_no_feature_and_features_only_those_that_they_build_on():
    wrong = {
        f"{path} imports {feature}"
        for path, tree in TREES.items()
        for feature in imported_features(tree)
        if path != Path("__init__.py") and feature not in {path.parts[0], *FEATURES.get(path.parts[0], ())}
    }
    assert not wrong


def test_the_command_line_starts_without_torch():
    assert (
        subprocess.run([sys.executable, "-c", "import sys, mogr.cli; sys.exit('torch' in sys.modules)"]).returncode == 0
    )


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name for tree in TREES.values() for node in public_definitions(tree) if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_every_public_function_and_class_has_a_docstring():
    bare = [
        f"{path}: {node.name}"
        for path, tree in TREES.items()
        for node in public_definitions(tree)
        if not ast.get_docstring(node)
    ]
    assert bare == []


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_a_commands_real_arguments(command):
    function = getattr(mogr, name := command.replace(" ", "_").replace("-", "_"))
    assert name in dir(mogr) and "out" in inspect.signature(function).parameters
    shown = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert all(f"        {argument}: " in shown for argument in inspect.signature(function).parameters)
