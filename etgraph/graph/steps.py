"""Steps, with their critical paths and their longest chains of data dependencies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from etgraph.analysis.chains import longest_chains
from etgraph.analysis.job import JobWindow, Paths
from etgraph.analysis.steps import Window
from etgraph.graph import schema
from etgraph.graph.events import Placed
from etgraph.graph.measures import Measures
from etgraph.graph.tables import RUN_NODE, Graph, objects
from etgraph.model.columns import NONE, Ints, add_up, filled, groups, ints, take
from etgraph.model.kinds import Cause


def add_steps(graph: Graph, measures: Measures, placed: Placed) -> Ints:
    analysis, ops, flow = measures.analysis, measures.ops, measures.rank.flow
    marking, timed = analysis.marking, bool(analysis.windows)
    if not timed and not len(ops):
        return ints()
    weight = np.where(measures.device_ns > 0, measures.device_ns, np.maximum(measures.dur_ns, 0))
    weight = weight if timed else filled(len(ops), 1)
    members = ints(sorted({access.op for access in (*flow.reads, *flow.writes)}))
    # Among chains of equal time, as where ops have none, the one with more ops wins.
    chains = longest_chains(flow.feeds, members, marking.step, weight * 1024 + 1)
    by_step = groups(marking.step)
    untimed: list[dict[str, Any]] = [{"step": step} for step in marking.markers]
    rows = _window_rows(analysis.windows, analysis.paths, analysis.doubts) if timed else untimed
    for row in rows:
        own, chain = by_step.get(row["step"], ints()), chains.get(row["step"])
        row.update(ops=len(own), dataflow_ops=len(chain) if chain else None, partial=row.get("partial", False))
        if timed and chain:
            row.update(dataflow_ns=int(weight[chain].sum()), operator_ns=int(weight[own[ops.operator[own]]].sum()))
    nodes = graph.add_rows(schema.STEP, placed.first_id, rows, rank=measures.rank.number)
    graph.link(schema.MARKED_BY, nodes, take(placed.ops, ints([marking.markers[row["step"]] for row in rows])))
    found = [
        (node, chains[row["step"]]) for node, row in zip(nodes.tolist(), rows, strict=True) if row["step"] in chains
    ]
    step, op = ints([node for node, chain in found for _ in chain]), ints([op for _, chain in found for op in chain])
    seq = ints([position for _, chain in found for position in range(len(chain))])
    graph.link(schema.DATAFLOW, step, placed.ops[op], seq=seq, dur_ns=weight[op] if timed else None)
    if timed:
        _link_paths(graph, nodes, analysis.paths, lambda _: placed)
    else:
        graph.link(schema.CRITICAL, step, placed.ops[op], seq=seq, cause=["dataflow"] * len(op))
    return nodes


def add_job_steps(
    graph: Graph, windows: list[JobWindow], paths: Paths, doubts: list[list[str]], placed: list[Placed]
) -> None:
    nodes = graph.add_rows(schema.JOB_STEP, 0, _window_rows(windows, paths, doubts))
    graph.link(schema.HAS_STEP, RUN_NODE, nodes)
    _link_paths(graph, nodes, paths, placed.__getitem__)


def _window_rows(windows: Sequence[Window | JobWindow], paths: Paths, doubts: list[list[str]]) -> list[dict[str, Any]]:
    detail = paths.detail
    by_cause = add_up(detail.walk * len(Cause) + detail.cause, detail.duration, len(windows) * len(Cause))
    return [
        {
            "step": window.step,
            "start_ns": window.start,
            "dur_ns": window.end - window.start,
            "partial": bool(window.partial),
            "inferred_ns": inferred,
            "doubts": own,
            **{f"{cause.text}_ns": time for cause, time in zip(Cause, times, strict=True)},
        }
        for window, inferred, own, times in zip(
            windows, paths.inferred_ns, doubts, by_cause.reshape(-1, len(Cause)).tolist(), strict=True
        )
    ]


def _link_paths(graph: Graph, steps: Ints, paths: Paths, placed: Callable[[int], Placed]) -> None:
    segments = paths.detail.merged()
    target = filled(len(segments), NONE)
    for lane, rows in groups(segments.lane).items():
        target[rows] = placed(lane).of_track[segments.node[rows]]
    graph.link(
        schema.CRITICAL,
        steps[segments.walk],
        target,
        seq=np.arange(len(segments)) - np.searchsorted(segments.walk, segments.walk),
        start_ns=segments.start,
        dur_ns=segments.duration,
        cause=objects([cause.text for cause in Cause])[segments.cause],
    )
