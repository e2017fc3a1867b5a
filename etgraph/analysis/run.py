"""Everything that is computed once, at ingest, for all ranks of a run."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from etgraph.analysis import blame, clocks, collectives, doubts, job, matching
from etgraph.analysis.caveats import caveats
from etgraph.analysis.collectives import Collective, Member
from etgraph.analysis.coverage import Coverage
from etgraph.analysis.drains import Drains, find_drains
from etgraph.analysis.paths import Lane
from etgraph.analysis.queues import Queues, measure_queues
from etgraph.analysis.schedule import Schedule
from etgraph.analysis.scopes import Scopes, find_scopes
from etgraph.analysis.slack import find_slack
from etgraph.analysis.steps import Marking, Window, find_windows, kernel_steps, mark_steps, spread_by_order
from etgraph.analysis.track import Track
from etgraph.analysis.waits import find_waits
from etgraph.errors import UsageError
from etgraph.model.columns import NONE, UNKNOWN, Ints, ints
from etgraph.model.kinds import WaitKind
from etgraph.model.rank import Rank, Wait


@dataclass
class RankAnalysis:
    rank: Rank
    clock_offset: int
    marking: Marking
    scopes: Scopes
    schedule: Schedule
    queues: Queues
    windows: list[Window]
    paths: job.Paths
    slack: Ints
    gaps: blame.Gaps
    drains: list[Drains]
    doubts: list[list[str]] = field(default_factory=list)

    @property
    def track(self) -> Track:
        return self.schedule.track

    def node_of(self, member: Member) -> int:
        return job.node_of(member, self.track)


@dataclass
class RunAnalysis:
    origin: int | None
    """The moment that all stored times count from, on the first rank's clock."""
    ranks: list[RankAnalysis]
    lanes: list[Lane]
    collectives: list[Collective]
    job_windows: list[job.JobWindow] = field(default_factory=list)
    job_paths: job.Paths | None = None
    job_doubts: list[list[str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def analyse(ranks: list[Rank], step_marker: re.Pattern[str] | None = None) -> RunAnalysis:
    """Moves the ranks' times, in place, onto one clock that starts at 0."""
    markings = [_marking(rank, step_marker) for rank in ranks]
    if step_marker and all(NONE in marking.markers.values() for marking in markings):
        raise UsageError(f"No op's name matches the step marker {step_marker.pattern!r}. Check --step-marker.")
    members = [collectives.members_of(lane, *entry) for lane, entry in enumerate(zip(ranks, markings, strict=True))]
    matched = matching.match(members, [rank.number for rank in ranks])
    hosts = [rank.host_name for rank in ranks]
    matched = clocks.believed_as_recorded(matched, hosts)
    offsets = clocks.clock_offsets(matched, hosts)
    origin = _move_clocks(ranks, members, offsets)
    matched = clocks.confirm_by_time(matched)
    measured = [_schedule(rank, marking) for rank, marking in zip(ranks, markings, strict=True)]
    coverages = [Coverage(schedule, rank.suspicions) for rank, (schedule, _, _) in zip(ranks, measured, strict=True)]
    lanes = job.make_lanes([schedule for schedule, _, _ in measured], coverages, matched)
    run = RunAnalysis(origin, [], lanes, matched)
    for lane, (rank, marking, (schedule, queues, _)) in enumerate(zip(ranks, markings, measured, strict=True)):
        windows = find_windows(schedule.track, marking)
        run.ranks.append(
            RankAnalysis(
                rank=rank,
                clock_offset=offsets[lane],
                marking=marking,
                scopes=find_scopes(rank.ops, rank.op_details.forward, list(marking.markers.values())),
                schedule=schedule,
                queues=queues,
                windows=windows,
                paths=job.rank_paths(lanes, lane, windows),
                slack=find_slack(schedule, windows, kernel_steps(marking, schedule.track.kernels.launch)),
                gaps=blame.device_gaps(lanes, lane, windows),
                drains=[find_drains(schedule, queue) for queue in queues.streams],
            )
        )
    if sum(1 for rank in run.ranks if rank.windows) > 1:
        run.job_windows = job.job_windows([rank.windows for rank in run.ranks])
        run.job_paths = job.job_paths(lanes, run.job_windows)
    _add_doubts(run, [otherwise for _, _, otherwise in measured])
    run.warnings = list(caveats(run, custom_marker=step_marker is not None))
    return run


def _marking(rank: Rank, step_marker: re.Pattern[str] | None) -> Marking:
    marking = mark_steps(rank.ops, step_marker)
    if not rank.has_timeline:
        spread_by_order(marking, rank.op_details.et_id)
    return marking


def _schedule(rank: Rank, marking: Marking) -> tuple[Schedule, Queues, list[Wait] | None]:
    ops = rank.ops.timed()
    track = Track(ops, rank.kernels.timed(len(ops)))
    queues = measure_queues(track)
    waits, otherwise = find_waits(rank, track, marking, queues)
    releasing = ints([wait.target - len(ops) for wait in waits if wait.kind == WaitKind.QUEUE_FULL])
    return Schedule(track, waits), queues.filling(releasing), otherwise


def _add_doubts(run: RunAnalysis, other_waits: list[list[Wait] | None]) -> None:
    unmatched: list[list[int]] = [[] for _ in run.ranks]
    for collective in matching.incomplete(run.collectives, [analysis.rank.number for analysis in run.ranks]):
        for member in collective.members:
            if member.timed:
                unmatched[member.lane].append(run.ranks[member.lane].node_of(member))
    witnesses = [
        doubts.Witness(
            own.rank,
            lane,
            own.rank.suspicions + doubts.undecided(lane, own.windows, own.paths.detail, waits),
            ints(nodes),
        )
        for own, lane, waits, nodes in zip(run.ranks, run.lanes, other_waits, unmatched, strict=True)
    ]
    matches = Counter(member.lane for found in run.collectives if found.comparable for member in found.members)
    guessed = [
        doubt
        for lane, own in enumerate(run.ranks)
        for doubt in doubts.of_clock(own.rank.number, own.clock_offset, matches[lane])
    ][:1]
    by_step: dict[int, list[tuple[int, list[doubts.Doubt]]]] = defaultdict(list)
    for analysis, witness in zip(run.ranks, witnesses, strict=True):
        recording = witness.of_recording(analysis.marking, analysis.windows)
        path = doubts.of_paths(witnesses, analysis.paths.detail, len(analysis.windows))
        analysis.doubts = [[doubt.text for doubt in a + guessed + b] for a, b in zip(recording, path, strict=True)]
        for window, own in zip(analysis.windows, recording, strict=True):
            by_step[window.step].append((analysis.rank.number, own))
    if run.job_paths:
        path = doubts.of_paths(witnesses, run.job_paths.detail, len(run.job_windows))
        run.job_doubts = [
            [doubt.text for doubt in doubts.of_ranks(by_step[window.step]) + guessed + own]
            for window, own in zip(run.job_windows, path, strict=True)
        ]


def _move_clocks(ranks: list[Rank], members: list[list[Member]], offsets: list[int]) -> int | None:
    firsts = [
        int(start[start != UNKNOWN].min()) + offset
        for rank, offset in zip(ranks, offsets, strict=True)
        for start in (rank.ops.start, rank.kernels.start)
        if np.any(start != UNKNOWN)
    ]
    if not firsts:
        return None
    for rank, own, offset in zip(ranks, members, offsets, strict=True):
        shift = offset - min(firsts)
        memory = [rank.memory.time] if rank.memory else []
        suspect = [times for suspicion in rank.suspicions for times in (suspicion.start, suspicion.end)]
        for times in (rank.ops.start, rank.ops.end, rank.kernels.start, rank.kernels.end, *memory, *suspect):
            times[times != UNKNOWN] += shift
        for member in own:
            if member.timed:
                member.start, member.end = member.start + shift, member.end + shift
    return min(firsts)
