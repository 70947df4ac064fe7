"""The entry point of the `mddbd` command and of `python -m mddbd`."""

import atexit
import gc
import os

from mddbd.late_imports import importing


def main() -> None:
    """Run the command line, without garbage collection during imports or at exit."""
    # Otherwise pydantic reads the metadata of every installed package, to look for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    with importing():
        from mddbd import cli

    atexit.register(gc.freeze)
    cli.main()


if __name__ == "__main__":
    main()
