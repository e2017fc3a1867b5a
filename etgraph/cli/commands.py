"""The tree of commands."""

from __future__ import annotations

import click

import etgraph
from etgraph.cli import asking, capturing, comparing, db, demo, storing, viewing


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_InOrderOfUse, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(etgraph.__version__, message="etgraph %(version)s")
# `main` takes --debug off the command line, wherever it stands. It is declared here for the help text.
@click.option("--debug", is_flag=True, expose_value=False, help="Show a traceback on error. Allowed anywhere.")
def app() -> None:
    """Load PyTorch traces into Neo4j, and ask where the time goes. New here? Try `etgraph demo`."""


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that makes Tab complete commands, runs and queries.

    For bash or zsh, put eval "$(etgraph completion bash)" or its like in the shell's start-up file.
    """
    from click.shell_completion import shell_complete

    shell_complete(app, {}, "etgraph", "_ETGRAPH_COMPLETE", f"{shell}_source")


for command in (
    demo.demo,
    capturing.capture,
    storing.ingest,
    storing.rebuild,
    storing.validate,
    storing.runs,
    storing.rm,
    asking.query,
    asking.cypher,
    comparing.diff,
    comparing.check,
    asking.what_if,
    viewing.report,
    viewing.export,
    viewing.browser,
    db.app,
    completion,
):
    app.add_command(command)
