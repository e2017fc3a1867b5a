"""The command line. Each command parses, calls the API and prints."""

from __future__ import annotations

import os
import sys

from etgraph.errors import EtgraphError


def main() -> None:
    # The driver imports these if they are installed, which takes longer than most queries.
    for unused in ("pandas", "pyarrow"):
        sys.modules.setdefault(unused, None)  # type: ignore[arg-type]
    from etgraph.cli import commands
    from etgraph.cli.console import complain

    arguments = sys.argv[1:]
    own = arguments.index("--") if "--" in arguments else len(arguments)
    debug = "--debug" in arguments[:own]
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        commands.app([word for word in arguments[:own] if word != "--debug"] + arguments[own:], prog_name="etgraph")
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if debug:
            raise
        if isinstance(error, EtgraphError):
            complain(str(error))
        elif isinstance(error, MemoryError):
            complain("Out of memory. Ingest fewer ranks or a shorter trace, or use a larger machine.")
        else:
            complain(f"Unexpected {type(error).__name__}: {error}. Run the command with --debug and report it.")
        sys.exit(2)
