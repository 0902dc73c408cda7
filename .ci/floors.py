"""Print the package's requirements, each pinned to the least version that it allows."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [each for name in ("parquet", "dask", "sklearn", "test") for each in project["optional-dependencies"][name]]
for requirement in project["dependencies"] + extras:
    name, _, versions = requirement.partition(">=")
    if versions:
        print(f"{name}=={versions.partition(',')[0]}")
# pandas 2.2 cannot use the time zones of dateutil 4.
print("python-dateutil<3")
