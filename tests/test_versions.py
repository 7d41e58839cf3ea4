import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[1]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
PINS = [line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
TESTED = {canonicalize_name(name): Version(version) for name, version in PINS}


@pytest.mark.parametrize("dependency", list(map(Requirement, DEPENDENCIES)), ids=lambda dependency: dependency.name)
def test_a_lower_bound_is_the_release_that_is_tested(dependency):
    (lowest,) = (Version(bound.version) for bound in dependency.specifier if bound.operator == ">=")
    tested = TESTED[canonicalize_name(dependency.name)]
    assert lowest.release[:2] == tested.release[:2] and tested in dependency.specifier
