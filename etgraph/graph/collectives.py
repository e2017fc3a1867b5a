"""The nodes that join ranks, with who waited for whom and what the late rank was doing."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from etgraph.analysis.blame import verdicts
from etgraph.analysis.collectives import Collective, Member
from etgraph.analysis.paths import Walker
from etgraph.analysis.run import RunAnalysis
from etgraph.analysis.track import Track
from etgraph.graph import schema
from etgraph.graph.events import Placed
from etgraph.graph.measures import Measures
from etgraph.graph.tables import Graph
from etgraph.model import names
from etgraph.model.columns import NONE, ints, where
from etgraph.model.intervals import Union
from etgraph.model.kinds import Cause, KernelKind


def add_collectives(graph: Graph, run: RunAnalysis, measures: list[Measures], placed: list[Placed]) -> None:
    found = sorted(run.collectives, key=lambda c: (min(m.start for m in c.members), c.members[0].issued or 0))
    members = [(index, member) for index, collective in enumerate(found) for member in collective.members]
    waits = {member: _wait(run, member) if found[index].comparable else None for index, member in members}
    fresh = _fresh_waits(waits)
    rows = [{"id": index, **_describe(run, collective, fresh)} for index, collective in enumerate(found)]
    _explain_lateness(run, measures, found, rows)
    nodes = graph.add_rows(schema.COLLECTIVE, 0, rows)
    computing: dict[tuple[int, int | None], Union] = {}
    graph.link(
        schema.PART_OF,
        ints([(placed[m.lane].kernels if m.on_device else placed[m.lane].ops)[m.row] for _, m in members]),
        nodes[ints([index for index, _ in members])],
        wait_ns=list(waits.values()),
        transfer_ns=[m.end - m.start - (waits[m] or 0) if m.timed else None for _, m in members],
        hidden_ns=[_hidden(measures[m.lane], m, computing) if m.timed else None for _, m in members],
    )


def _wait(run: RunAnalysis, member: Member) -> int:
    late = run.lanes[member.lane].late.get(run.ranks[member.lane].node_of(member))
    return min(late.time, member.end) - member.start if late else 0


def _fresh_waits(waits: dict[Member, int | None]) -> dict[Member, int]:
    """Each wait, less its overlap with earlier ones of its rank: one late arrival holds up several collectives."""
    fresh: dict[Member, int] = {}
    reach: dict[int, int] = {}
    for member, wait in sorted(waits.items(), key=lambda entry: entry[0].start):
        if wait:
            until = reach.get(member.lane, member.start)
            fresh[member] = max(0, member.start + wait - max(member.start, until))
            reach[member.lane] = max(until, member.start + wait)
    return fresh


def _last(collective: Collective) -> Member:
    return max(collective.members, key=lambda member: member.start)


def _describe(run: RunAnalysis, collective: Collective, fresh: dict[Member, int]) -> dict[str, Any]:
    members = collective.members

    def stated(field: str) -> Any:
        return next((value for member in members if (value := getattr(member.comm, field)) is not None), None)

    first, last = min(member.start for member in members), _last(collective)
    row = {
        "name": "send_recv" if {member.comm.name for member in members} == {"send", "recv"} else stated("name"),
        "group": stated("group"),
        "group_size": stated("group_size"),
        "seq": stated("seq"),
        "bytes": max((member.comm.bytes for member in members if member.comm.bytes is not None), default=None),
        "step": None if last.step == NONE else last.step,
        "ranks": len(members),
        "matched_by": collective.method if len(members) > 1 else None,
        "start_ns": first if all(member.timed for member in members) else None,
    }
    if collective.comparable:
        row["last_rank"], row["late_ns"] = run.ranks[last.lane].rank.number, last.start - first
        row["caused_wait_ns"] = sum(fresh.get(member, 0) for member in members)
    return row


def _explain_lateness(
    run: RunAnalysis, measures: list[Measures], found: list[Collective], rows: list[dict[str, Any]]
) -> None:
    by_lane: dict[int, list[tuple[Member, dict[str, Any]]]] = defaultdict(list)
    for collective, row in zip(found, rows, strict=True):
        if row.get("late_ns"):
            by_lane[_last(collective).lane].append((_last(collective), row))
    for lane, late in by_lane.items():
        analysis, walker = run.ranks[lane], Walker(run.lanes)
        for member, row in late:
            walker.walk(lane, analysis.track.point(analysis.node_of(member), end=False), row["start_ns"], member.start)
        blame = verdicts(walker.segments(), len(late), analysis.track)
        for (_, row), cause, node in zip(late, blame.cause.tolist(), blame.node.tolist(), strict=True):
            row["late_name"], row["late_scope"], _ = measures[lane].describe(node)
            if node < 0 or node in analysis.marking.markers.values():
                row["late_name"] = names.of_thread(cause)
            row["late_cause"] = Cause(cause).text


def _hidden(measures: Measures, member: Member, computing: dict[tuple[int, int | None], Union]) -> int:
    """The member's time under compute kernels of its device; without kernels, under the host's operators."""
    kernels = measures.track.kernels
    device = int(kernels.device[member.row]) if member.on_device else None
    if (member.lane, device) not in computing:
        if len(kernels):
            rows = (kernels.kind == KernelKind.COMPUTE) & ((kernels.device == device) | np.bool_(device is None))
            computing[member.lane, device] = Union(kernels.start[rows], kernels.end[rows])
        else:
            computing[member.lane, device] = _host_computing(measures.track)
    return computing[member.lane, device].within(member.start, member.end)


def _host_computing(track: Track) -> Union:
    """Inside operators, but not in the calls that issue a collective or wait for one, however deep those lie."""
    ops = track.ops
    communicating = track.gloo | ops.named(lambda name: "c10d" in name or name == names.COMM_RECORD)
    working = (ops.nearest(ops.operator) != NONE) & (ops.nearest(communicating) == NONE)
    points = where(np.append(working, False)[track.inner])
    return Union(track.time[points], track.time[points + 1])
