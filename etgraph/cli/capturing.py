"""The command that records traces."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from etgraph.cli.console import ConsoleReporter
from etgraph.recording.script import capture_script
from etgraph.recording.settings import STEPS, WARMUP


def capture(
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="-- SCRIPT [ARG]...", help="A script, -m MODULE, or a program such as torchrun.", show_default=False
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the traces.")],
    steps: Annotated[int, typer.Option("--steps", metavar="N", min=1, help="Steps to record.")] = STEPS,
    warmup: Annotated[int, typer.Option("--warmup", metavar="N", min=0, help="Steps to let pass first.")] = WARMUP,
    shapes: Annotated[bool, typer.Option("--shapes/--no-shapes", help="Input shapes in the timeline.")] = True,
    stacks: Annotated[bool, typer.Option("--stacks", help="Record Python stacks and modules too.")] = False,
    memory: Annotated[bool, typer.Option("--memory", help="Record allocations too.")] = False,
    execution_trace: Annotated[
        bool,
        typer.Option(
            "--execution-trace/--no-execution-trace", help="Without it, times are truer but there is no data flow."
        ),
    ] = True,
    level: Annotated[
        int | None,
        typer.Option("--level", metavar="N", min=0, help="Leave out etgraph.scope markers above this level."),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Delete an earlier capture in the folder.")] = False,
) -> None:
    """Record an unmodified script, taking optimizer steps as steps. Exits with the script's status."""
    status = capture_script(
        output,
        command,
        steps=steps,
        warmup=warmup,
        shapes=shapes,
        stacks=stacks,
        memory=memory,
        execution_trace=execution_trace,
        level=level,
        replace=replace,
        reporter=ConsoleReporter(),
    )
    raise typer.Exit(status)
