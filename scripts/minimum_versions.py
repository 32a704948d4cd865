"""Print pip constraints that hold each dependency to the lowest release that we declare."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
extras = project["optional-dependencies"]
# The other extras are for working on ferrule, and cu13 cannot be installed beside cu12.
for_users = [name for name in extras if name not in ("test", "lint", "bench", "bench-gpu", "cu13")]
for requirement in project["dependencies"] + [one for name in for_users for one in extras[name]]:
    if floor := re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement):
        print(f"{floor[1]}=={floor[2]}")
