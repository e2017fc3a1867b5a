"""Names for shell completion. Pressing Tab never starts a server, and never prints an error."""

from __future__ import annotations

import os
from typing import Any

from etgraph.api import connect
from etgraph.cli.console import say
from etgraph.errors import EtgraphError
from etgraph.server import PrivateServer


def run_names(incomplete: str) -> list[str]:
    try:
        if not os.environ.get("NEO4J_URI") and not PrivateServer().status().running:
            return []
        with connect() as store:
            return [row["run"] for row in store.runs() if row["run"].startswith(incomplete)]
    except EtgraphError:
        return []


def query_names(incomplete: str) -> list[str]:
    try:
        return [row["name"] for row in connect().catalogue() if row["name"].startswith(incomplete)]
    except EtgraphError:
        return []


def answer_shell(app: Any, request: str) -> int:
    """Print what a completion script asks for, or the script itself. Returns the exit status."""
    from typer import completion

    completion.completion_init()  # type: ignore[attr-defined]
    shell, _, action = request.partition("_")
    if action not in ("complete", "source"):
        return completion.shell_complete(app, {}, "etgraph", "_ETGRAPH_COMPLETE", request)
    if action == "source":
        return answer_shell(app, f"source_{shell}")
    say(_for_first_release(app, shell))
    return 0


def _for_first_release(app: Any, shell: str) -> list[str]:
    """The scripts of release 0.1.0, which people may have saved, ask and read in another form than Typer's."""
    from typer._click.shell_completion import split_arg_string
    from typer._completion_classes import BashComplete

    words, at = split_arg_string(os.environ.get("COMP_WORDS", "")), os.environ.get("COMP_CWORD", "")
    place = len(words) - bool(at) if shell == "fish" else int(at)
    items = BashComplete(app, {}, "etgraph", "").get_completions(words[1:place], "".join(words[place : place + 1]))
    offers = [("plain", str(item.value)) for item in items] or [("file", "".join(words[place : place + 1]))]
    return [f"{kind}\n{value}\n_" if shell == "zsh" else f"{kind},{value}" for kind, value in offers]
