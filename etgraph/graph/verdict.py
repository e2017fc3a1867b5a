"""The rows of the query `critical-path`, made from the tables: to be shown at once, and to be stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from etgraph.analysis.in_run import StepSums
from etgraph.analysis.paths import Segments
from etgraph.graph import schema
from etgraph.graph.measures import Measures
from etgraph.graph.tables import Graph
from etgraph.model import names
from etgraph.model.columns import Ints, add_up, ints
from etgraph.model.kinds import Cause


class Contributor(NamedTuple):
    walk: int
    rank: int
    cause: str
    name: str
    scope: str


Contributions = dict[Contributor, tuple[int, int]]
"""How many events, and their time."""


def contributions(measures: Measures, segments: Segments) -> Contributions:
    ops, kernels, scopes = measures.track.ops, measures.track.kernels, measures.analysis.scopes
    order = np.lexsort((segments.event, segments.cause, segments.walk))
    table = np.array([segments.walk, segments.cause, segments.event])[:, order]
    opens = np.append(True, np.any(np.diff(table) != 0, axis=0))[: len(order)]
    times = add_up(np.cumsum(opens) - 1, segments.duration[order], int(opens.sum()))
    counts: Counter[tuple[int, int, str, int]] = Counter()
    sums: Counter[tuple[int, int, str, int]] = Counter()
    named, inside = [*ops.name, *kernels.name], scopes.inside.tolist()
    around = [*scopes.around[: len(ops)].tolist(), *measures.kernel_scope.tolist()]
    for walk, cause, event, time in zip(*table[:, opens].tolist(), times.tolist(), strict=True):
        if event < 0:
            key = (walk, cause, names.of_thread(cause), 0)
        else:
            key = (walk, cause, named[event], inside[event] if cause == Cause.UNTRACED else around[event])
        counts[key] += 1
        sums[key] += time
    rank = measures.recording.number
    return {
        Contributor(walk, rank, Cause(cause).text, name, scopes.text[scope]): (count, sums[walk, cause, name, scope])
        for (walk, cause, name, scope), count in counts.items()
    }


def add_path_totals(
    graph: Graph, steps: Ints, place: int, parts: Iterable[Contributions], *, timed: bool = True
) -> None:
    """`steps` has a node for each walk."""
    found = [(*who, count, time) for part in parts for who, (count, time) in part.items()]
    if found:
        walk, rank, cause, name, scope, count, time = zip(*found, strict=True)
        columns = {"rank": ints(rank), "cause": cause, "name": name, "scope": scope, "count": ints(count)}
        totals = graph.add_nodes(
            schema.PATH_TOTAL, len(found), place, {**columns, "dur_ns": ints(time) if timed else None}
        )
        graph.link(schema.HAS_PATH_TOTAL, steps[ints(walk)], totals)


def verdict_rows(
    run: str, path: str, steps: Sequence[StepSums], parts: Iterable[Contributions]
) -> list[dict[str, Any]]:
    return [
        {
            "run": run,
            "rank": who.rank,
            "step": (step := steps[who.walk]).step,
            "window_ns": step.end - step.start,
            "cause": who.cause,
            "name": who.name,
            "scope": who.scope,
            "count": count,
            "critical_ns": time,
            "path": path,
            "inferred_ns": step.inferred_ns,
            "unexplained_ns": step.by_cause[Cause.DEVICE_GAP] + step.by_cause[Cause.UNRECORDED],
            "partial": step.partial,
            "doubts": step.doubts,
        }
        for part in parts
        for who, (count, time) in part.items()
    ]
