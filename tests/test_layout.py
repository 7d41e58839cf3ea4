import re
from pathlib import Path

import pytest

import mogr

LEVELS = [{"data"}, {"models"}, {"measure"}, {"vector", "tracing", "sae", "curate"}, {"report"}, {"commands"}]
PACKAGES = set().union(*LEVELS)


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_a_package_imports_only_those_below_it(package):
    level = next(number for number, names in enumerate(LEVELS) if package in names)
    source = "\n".join(path.read_text() for path in (Path(mogr.__file__).parent / package).rglob("*.py"))
    imported = set(re.findall(r"(?:from|import) mogr\.(\w+)", source)) & PACKAGES
    assert imported <= {package}.union(*LEVELS[:level])
