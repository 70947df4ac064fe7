"""The entry point of the `mddbd` command and of `python -m mddbd`."""

import atexit
import gc

from mddbd.late_imports import importing


def main() -> None:
    """Run the command line, without garbage collection during imports or at exit."""
    with importing():
        from mddbd import cli

    atexit.register(gc.freeze)
    cli.main()


if __name__ == "__main__":
    main()
