"""The whole graph of an analysed run."""

from __future__ import annotations

from datetime import timezone
from pathlib import PurePath
from typing import Any

import numpy as np

from etgraph.analysis.run import RunAnalysis
from etgraph.graph import schema
from etgraph.graph.collectives import add_collectives
from etgraph.graph.devices import add_streams
from etgraph.graph.events import Ids, add_events
from etgraph.graph.measures import Measures
from etgraph.graph.steps import add_job_steps, add_steps
from etgraph.graph.tables import RUN_NODE, Graph
from etgraph.graph.totals import add_memory, add_totals
from etgraph.model.columns import NONE, where
from etgraph.model.kinds import OpKind
from etgraph.version import ANALYSIS, __version__

# The first warnings say what is wrong; a thousand ranks' worth would only swell the run's node.
_KEPT_WARNINGS = 100


def build_graph(run: RunAnalysis) -> Graph:
    graph, ids = Graph(run=_run_properties(run)), Ids()
    measures = [Measures(analysis) for analysis in run.ranks]
    placed = []
    for lane, own in enumerate(measures):
        path = run.job_paths.detail if run.job_paths else None
        job = None if path is None else own.on_path(path.part(where(path.lane == lane)))
        placed.append(add_events(graph, own, job, ids))
        steps, streams = add_steps(graph, own, placed[-1]), add_streams(graph, own, placed[-1])
        add_totals(graph, own, ids.event)
        add_memory(graph, own, ids.event)
        first = placed[-1].first_id
        rank = int(graph.add_rows(schema.RANK, first, [{**_rank_properties(own), "steps": len(steps)}])[0])
        groups = [group._asdict() for group in own.rank.process_groups]
        graph.add_rows(schema.PROCESS_GROUP, first, groups, rank=own.rank.number)
        graph.link(schema.HAS_RANK, RUN_NODE, rank)
        for kind, nodes in (
            (schema.HAS_STEP, steps),
            (schema.HAS_THREAD, placed[-1].threads),
            (schema.HAS_STREAM, streams),
        ):
            graph.link(kind, rank, nodes)
    if run.job_paths:
        add_job_steps(graph, run.job_windows, run.job_paths, run.job_doubts, placed)
    add_collectives(graph, run, measures, placed)
    return graph


def _run_properties(run: RunAnalysis) -> dict[str, Any]:
    ranks = [analysis.rank for analysis in run.ranks]
    has = {
        "timeline": any(analysis.windows for analysis in run.ranks),
        "every op": any(rank.has_timeline for rank in ranks) and not any(rank.thinned for rank in ranks),
        "execution trace": any(rank.et_nodes for rank in ranks),
        "kernels": any(len(analysis.track.kernels) for analysis in run.ranks),
        "collectives": bool(run.collectives),
        "ranks": run.job_paths is not None,
        "memory": any(rank.memory and len(rank.memory.time) for rank in ranks),
        "stacks": any(np.any(rank.ops.kind == OpKind.FRAME) for rank in ranks),
    }
    times = [rank.recorded_at for rank in ranks if rank.recorded_at]
    return {
        "version": __version__,
        "analysis": ANALYSIS,
        "recorded_at": min((time.replace(tzinfo=time.tzinfo or timezone.utc) for time in times), default=None),
        "partial": any(rank.partial for rank in ranks),
        "ranks": len(ranks),
        "world_size": max((rank.world_size for rank in ranks if rank.world_size), default=None),
        "same_recording": any(rank.link and rank.link.same_recording for rank in ranks),
        "origin_ns": run.origin,
        "has": [need for need in schema.NEEDS if has[need]],
        "warnings": [*(warning for rank in ranks for warning in rank.warnings), *run.warnings][:_KEPT_WARNINGS],
    }


def _rank_properties(measures: Measures) -> dict[str, Any]:
    rank, ops, kernels, link = measures.rank, measures.ops, measures.kernels, measures.rank.link
    launches = (ops.kind == OpKind.RUNTIME) & ops.named(lambda name: "Launch" in name and "HostFunc" not in name)
    launched = ops.inclusive(measures.by_launch(np.ones(len(kernels), dtype=np.int64)))
    used = set(kernels.device.tolist())
    row: dict[str, Any] = {
        "rank": rank.number,
        "files": [PurePath(file).name for file in rank.files],
        "host": rank.host_name,
        "world_size": rank.world_size,
        "devices": sorted({name for device, name in rank.device_names.items() if device in used}) or None,
        "clock_offset_ns": measures.analysis.clock_offset if rank.has_timeline else None,
        "et_schema": rank.et_schema,
        "et_nodes": rank.et_nodes,
        "ops": len(ops),
        "kernels": len(kernels),
        "launched_kernels": int(np.count_nonzero(kernels.launch != NONE)),
        "unmatched_launches": int(np.count_nonzero(ops.outermost(launches) & (launched == 0))),
        "early_kernels": int(np.count_nonzero(measures.analysis.queues.early)),
        "device_busy_ns": measures.busy.total if len(measures.track.kernels) else None,
    }
    if link:
        row.update(
            linked_nodes=link.linked,
            linked_share=link.share,
            link_method=link.method,
            same_recording=bool(link.same_recording),
            shape_mismatches=link.shape_mismatches,
        )
    return row
