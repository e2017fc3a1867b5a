"""The command line. Each command parses, calls the API and prints."""

from __future__ import annotations

import gc
import os
import sys

from etgraph.errors import EtgraphError

_NEED_NUMPY = {"demo", "ingest", "rebuild", "validate", "what-if", "report", "export", "capture"}


def main() -> None:
    # A command is over in moments, and makes no cycles worth collecting.
    gc.disable()
    arguments = sys.argv[1:]
    own = arguments.index("--") if "--" in arguments else len(arguments)
    debug = "--debug" in arguments[:own]
    arguments = [word for word in arguments[:own] if word != "--debug"] + arguments[own:]
    _spare_imports(numpy_needed=bool(_NEED_NUMPY.intersection(arguments[:1])))
    if arguments[:1] != ["capture"]:
        # Nothing here multiplies matrices, and the threads that numpy starts for it would spin on the server's cores.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        _run(arguments)
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if debug:
            raise
        from etgraph.cli.console import complain

        if isinstance(error, EtgraphError):
            complain(str(error))
        elif isinstance(error, MemoryError):
            complain("Out of memory. Ingest with fewer --jobs or a shorter trace, or use a larger machine.")
        else:
            complain(f"Unexpected {type(error).__name__}: {error}. Run the command with --debug and report it.")
        sys.exit(2)
    finally:
        # Otherwise the interpreter collects garbage on its way out.
        gc.freeze()


def _spare_imports(*, numpy_needed: bool) -> None:
    """The driver imports these if they are installed, which takes longer than most queries."""
    for unused in ("pandas", "pyarrow", *(() if numpy_needed else ("numpy",))):
        sys.modules.setdefault(unused, None)  # type: ignore[arg-type]


def _run(arguments: list[str]) -> None:
    import click

    from etgraph.cli.commands import app

    try:
        app(arguments or ["--help"], prog_name="etgraph", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        # Not 1, which is a verdict.
        sys.exit(130)
