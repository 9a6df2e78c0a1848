"""The lowest version of each dependency that pyproject.toml allows. As a script, it prints them for pip."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement


def lowest_versions():
    """Return one requirement for each dependency, pinned to its lower bound."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    pins = []
    for requirement in map(Requirement, project["dependencies"]):
        bounds = [clause.version for clause in requirement.specifier if clause.operator == ">="]
        if len(bounds) != 1:
            raise ValueError(f"pyproject.toml must give {requirement.name} one lower bound, with >=")
        requirement.specifier &= f"=={bounds[0]}"
        pins.append(str(requirement))
    return pins


if __name__ == "__main__":
    print(*lowest_versions(), sep="\n")
