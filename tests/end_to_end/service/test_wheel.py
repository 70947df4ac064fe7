import subprocess
import sys
import sysconfig
import urllib.request
import venv
from pathlib import Path

from tests.support.processes import Workspace
from tests.support.wire import PROJECT_ROOT


def test_the_wheel_works_away_from_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=PROJECT_ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--quiet", wheel], check=True)
    # Borrows the dependencies. The checkout stays out of reach, since .pth files do not nest.
    [packages] = home.glob("lib/*/site-packages")
    Path(packages, "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    with Workspace(tmp_path, command=home / "bin/mddbd") as workspace:
        # Enough to need the index's worker process, which must not import these packages.
        workspace.write({f"notes/{n}.md": f"word{n} " + "filler " * 500 for n in range(700)})
        workspace.write({f"{name}/__init__.py": "1 / 0" for name in ("config", "storage")})
        assert workspace.json("import", "notes", "--collection", "notes")["added"] == 700
        daemon = workspace.serve()
        assert daemon.rest("fts", query="word7")["results"][0]["document"]["key"] == "7.md"
        assert daemon.rest("render", contentMd="*a*")["html"] == "<p><em>a</em></p>\n"
        with urllib.request.urlopen(
            daemon.rest_url.replace("v1", "console/views/mcp.js")
        ) as script:
            assert b"mcpView" in script.read()
        assert daemon.log.read_text() == ""
