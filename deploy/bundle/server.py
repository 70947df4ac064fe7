"""The bundle's entry point: serve the folder that the user picked, on stdin and stdout.

`mddbd connect` chooses the database. It is therefore outside both the folder and the bundle, which
an update replaces, and other clients that are connected to the same folder share it.
"""

import json
import os
import subprocess
import sys


def main(folder: str, write_back: str) -> None:
    access = ["--write-back"] if write_back == "true" else ["--mode", "read"]
    connect = ["connect", "claude-desktop", "--watch", f"notes={folder}", *access]
    printed = subprocess.run(
        [sys.executable, "-P", "-m", "mddbd", *connect],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if printed.returncode:
        sys.exit(printed.stderr)
    [server] = json.loads(printed.stdout)["mcpServers"].values()
    os.execv(server["command"], [server["command"], *server["args"]])


if __name__ == "__main__":
    main(*sys.argv[1:])
