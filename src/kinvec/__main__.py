"""The entry point of the `kinvec` script and of `python -m kinvec`."""

import gc


def run() -> int:
    """Run the command in `sys.argv` and return its exit code.

    Imports allocate many objects and no garbage, so garbage collection is deferred, and skipped at
    exit: it would be a large fraction of a short command's run time.
    """
    gc.set_threshold(100_000)
    from kinvec.cli.main import main

    exit_code = main()
    gc.freeze()
    return exit_code


if __name__ == "__main__":
    raise SystemExit(run())
