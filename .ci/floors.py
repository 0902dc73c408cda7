"""Print the package's requirements, each pinned to the least version that it allows."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + [
    each for name in extras.keys() - {"docs", "dev"} for each in extras[name]
]:
    name, _, versions = requirement.partition(">=")
    if versions:
        print(f"{name}=={versions.partition(',')[0]}")
