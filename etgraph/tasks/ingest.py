"""From paths to the graph of a run: read, pair, link, analyse."""

from __future__ import annotations

import gc
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from etgraph.analysis.run import analyse
from etgraph.errors import TraceError, UsageError
from etgraph.formats.document import NotATrace
from etgraph.formats.limits import Limits
from etgraph.formats.read import Trace, read_file
from etgraph.formats.sources import File, shown
from etgraph.graph.build import build_graph
from etgraph.graph.tables import Graph
from etgraph.link.assemble import assemble
from etgraph.link.excerpt import excerpt
from etgraph.link.pairing import check_distinct, pair_files
from etgraph.model.communication import Pattern
from etgraph.progress import Reporter

_SUFFIXES = re.compile(r"(\.(gz|bz2|xz|tgz|tar|zip|json|trace|pt|et))+$", re.IGNORECASE)
_LISTED_SKIPS = 5


class Phases(dict[str, float]):
    """Seconds spent per phase."""

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self[name] = self.get(name, 0.0) + time.perf_counter() - began


def default_name(paths: Sequence[Path]) -> str:
    """The folder's or file's name. Several files give the name of the folder that they are in."""
    path = paths[0].absolute() if paths[0].name not in ("", "..") else paths[0].resolve()
    if len(paths) > 1 and len({other.absolute().parent for other in paths}) == 1:
        path = path.parent
    return shown(Path(path.name if path.is_dir() else _SUFFIXES.sub("", path.name) or path.name))


def step_pattern(text: str | None) -> re.Pattern[str] | None:
    try:
        return None if text is None else re.compile(text)
    except re.error as error:
        raise UsageError(f"--step-marker {text!r} is not a regular expression: {error}.") from error


def prepare(
    paths: Sequence[Path],
    files: Sequence[File],
    *,
    limits: Limits,
    salvage: bool,
    step_marker: re.Pattern[str] | None,
    reporter: Reporter,
    phases: Phases,
    steps: Collection[int] = (),
    comm_kernels: Sequence[Pattern] = (),
) -> Graph:
    with without_collection():
        with phases.timing("read"):
            pairs = pair_files(_read(paths, files, limits, salvage, reporter))
        check_distinct(pairs)
        with phases.timing("link"), reporter.task("Linking", len(pairs)) as advance:
            ranks = []
            while pairs:
                # Each pair's raw values are let go as soon as its rank is built.
                ranks.append(
                    assemble(excerpt(pairs.pop(0), steps, step_marker) if steps else pairs.pop(0), comm_kernels)
                )
                advance(1)
        with phases.timing("analyse"), reporter.task("Analysing"):
            return build_graph(analyse(ranks, step_marker))


@contextmanager
def without_collection() -> Iterator[None]:
    """Millions of small objects are made and none forms a cycle, so the collector would only halve the speed."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _read(
    paths: Sequence[Path], files: Sequence[File], limits: Limits, salvage: bool, reporter: Reporter
) -> list[Trace]:
    traces: list[Trace] = []
    skipped: list[NotATrace] = []
    with reporter.task("Reading", sum(file.size for file in files)) as advance:
        for file in files:
            for found in read_file(file, limits, salvage=salvage, advance=advance):
                if isinstance(found, NotATrace):
                    skipped.append(found)
                else:
                    traces.append(found)
    for reason in skipped[:_LISTED_SKIPS]:
        reporter.note(reason.brief)
    if len(skipped) > _LISTED_SKIPS:
        reporter.note(f"Skipped {len(skipped) - _LISTED_SKIPS:,} more files that are not traces.")
    if not traces:
        raise TraceError(
            f"There is no trace in {', '.join(map(shown, paths))}. Give a PyTorch execution trace, a Kineto or Chrome "
            "timeline, or a Chakra .et file; `etgraph capture` records them."
        )
    return traces
