"""Decides which files belong together, and to which rank."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePath

from etgraph.errors import TraceError
from etgraph.model.traces import ExecutionTrace, Timeline, TraceFile

_RANK_IN_NAME = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?<![a-z])rank[-_ ]?([0-9]{1,6})(?![0-9])",
        r"(?<![a-z])worker[-_]?([0-9]{1,5})(?![0-9])",
        r"(?<![a-z])(?:et|eg|kineto)[-_]([0-9]{1,4})(?![0-9a-z-])",
        r"\.([0-9]{1,4})\.et(?![a-z])",
    )
]


@dataclass
class Pair:
    rank: int
    trace: ExecutionTrace | None
    timeline: Timeline | None
    warning: str | None = None


def pair_files(files: Sequence[ExecutionTrace | Timeline]) -> list[Pair]:
    """Match by pid, else by rank, else the only two left. Ranks may still repeat: see `check_distinct`."""
    by_folder = len({PurePath(file.file).parent for file in files}) > 1
    stated = {id(file): _stated_rank(file, by_folder) for file in files}
    traces = [file for file in files if isinstance(file, ExecutionTrace)]
    timelines = [file for file in files if isinstance(file, Timeline)]
    pairs: list[Pair] = []

    def add(trace: ExecutionTrace | None, timeline: Timeline | None, warning: str | None = None) -> None:
        present = [file for file in (timeline, trace) if file is not None]
        ranks = [file.rank for file in present] + [stated[id(file)] for file in present]
        pairs.append(Pair(next((rank for rank in ranks if rank is not None), 0), trace, timeline, warning))

    keys: list[Callable[[TraceFile], object]] = [
        lambda file: file.pid,
        # Processes in different containers or on different hosts can share a pid.
        lambda file: stated[id(file)] or 0,
    ]
    for key in keys:
        for trace, timeline in _unique_matches(traces, timelines, key):
            add(trace, timeline)
            traces = [other for other in traces if other is not trace]
            timelines = [other for other in timelines if other is not timeline]
    if len(traces) == len(timelines) == 1:
        trace, timeline = traces.pop(), timelines.pop()
        add(trace, timeline, f"Paired {trace.file} with {timeline.file}, though they differ in both pid and rank.")
    for trace in traces:
        add(trace, None)
    for timeline in timelines:
        add(None, timeline)
    return sorted(pairs, key=lambda pair: pair.rank)


def check_distinct(pairs: Sequence[Pair]) -> None:
    for first, second in pairwise(pairs):
        if first.rank == second.rank:
            one, other = ((pair.timeline or pair.trace) for pair in (first, second))
            assert one is not None and other is not None
            raise TraceError(
                f"{one.file} and {other.file} would both be rank {first.rank}. If they are different recordings, "
                "ingest each as a run of its own. If they are ranks of one job, put the rank in each file's name, "
                "as in rank1.json."
            )


def _unique_matches(
    traces: list[ExecutionTrace], timelines: list[Timeline], key: Callable[[TraceFile], object]
) -> list[tuple[ExecutionTrace, Timeline]]:
    found: dict[object, tuple[list[ExecutionTrace], list[Timeline]]] = {}
    for trace in traces:
        found.setdefault(key(trace), ([], []))[0].append(trace)
    for timeline in timelines:
        found.setdefault(key(timeline), ([], []))[1].append(timeline)
    return [(a[0], b[0]) for value, (a, b) in found.items() if value is not None and len(a) == len(b) == 1]


def _stated_rank(file: TraceFile, by_folder: bool) -> int | None:
    if file.rank is not None:
        return file.rank
    path = PurePath(file.file)
    # A folder that all files share says nothing about any one of them.
    for name in (path.name, path.parent.name) if by_folder else (path.name,):
        for pattern in _RANK_IN_NAME:
            if match := pattern.search(name):
                return int(match[1])
    return None
