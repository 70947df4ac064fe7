"""The entry point of the `mddbd` command and of `python -m mddbd`."""

import atexit
import gc


def main() -> None:
    """Run the command line, without garbage collection during imports or at exit.

    Modules and classes live as long as the process, so those collections free almost nothing,
    and they took over a third of a short command's time.
    """
    gc.disable()
    from mddbd import cli

    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
    cli.main()


if __name__ == "__main__":
    main()
