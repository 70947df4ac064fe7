"""Build the MCP bundle (`.mcpb`) for Claude Desktop, and print its path.

    python -m scripts.build_bundle [FOLDER]

A bundle is a ZIP archive with a manifest. This one has mddbd's source as a project for uv, with
which the host installs Python and the pinned dependencies.
"""

import json
import sys
import tomllib
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from mddbd import __version__

_ROOT = Path(__file__).parents[1]
_TEMPLATE = _ROOT / "deploy" / "bundle"
_PYTHON_VERSION = "3.11"
"""The version that the pins are tested with. The newest one may lack wheels for them."""


def build_bundle(folder: Path) -> Path:
    """Write the bundle into a folder, and return its path."""
    project = tomllib.loads((_ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    manifest = json.loads((_TEMPLATE / "manifest.json").read_text()) | {"version": __version__}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"mddbd-{__version__}.mcpb"
    with ZipFile(path, "w", ZIP_DEFLATED, strict_timestamps=False) as bundle:
        bundle.writestr("manifest.json", json.dumps(manifest, indent=2))
        bundle.writestr("pyproject.toml", _render_project(project, packages))
        bundle.writestr(".python-version", _PYTHON_VERSION)
        bundle.write(_TEMPLATE / "server.py", "server.py")
        for package in packages:
            for file in sorted((_ROOT / package).rglob("[!.]*")):
                if file.is_file() and "__pycache__" not in file.parts:
                    bundle.write(file, file.relative_to(_ROOT))
    return path


def _render_project(project: dict[str, Any], packages: list[str]) -> str:
    """Return a `pyproject.toml` with the pins, and without the extras, which uv would resolve."""
    lines = (_ROOT / "constraints.txt").read_text().splitlines()
    pins = [pin for line in lines if (pin := line.partition("#")[0].strip())]
    metadata = {key: project["project"][key] for key in ("name", "requires-python", "dependencies")}
    tables = {
        "build-system": project["build-system"],
        "project": metadata | {"version": __version__},
        "tool.hatch.build.targets.wheel": {"packages": packages},
        "tool.uv": {"constraint-dependencies": pins, "build-constraint-dependencies": pins},
    }
    # Strings and lists of them are written the same in TOML as in JSON.
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for name, table in tables.items()
    )


if __name__ == "__main__":
    print(build_bundle(Path(sys.argv[1] if len(sys.argv) > 1 else "dist")))
