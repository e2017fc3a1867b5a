"""Matches collectives across ranks, and aligns the ranks' clocks by them."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from etgraph.analysis.steps import Marking, kernel_steps
from etgraph.model import names
from etgraph.model.columns import NONE, UNKNOWN, ints
from etgraph.model.rank import Rank
from etgraph.model.traces import Comm

# A broadcast's root or a sender can leave before the others come.
_ONE_SIDED = ("broadcast", "reduce", "gather", "scatter", "send", "recv")
# Batches of sends and receives, which do not say who takes part.
_EXCHANGES = ("send_recv", "coalesced")
# When this share of collectives end together as recorded, the clocks agree.
_AGREEING = 0.8
# How far the clocks of one host, and of its devices, may be seen to disagree.
_CLOCK_NOISE_NS = 100_000
# Ranks leave a collective within this long of each other.
_END_SPREAD_NS = 1_000_000
# How many collectives a recording may have missed at its start.
_MOST_MISSED = 64
_FAR = 2**62


@dataclass(eq=False)
class Member:
    """One rank's part in a collective: a kernel, or a host op where there is none."""

    lane: int
    row: int
    on_device: bool
    comm: Comm
    step: int
    start: int
    end: int
    issued: int | None
    """Its place in the rank's program order, if the trace shows it."""

    @property
    def timed(self) -> bool:
        return self.start != UNKNOWN


@dataclass
class Collective:
    members: list[Member]
    method: str | None = None

    @property
    def synchronising(self) -> bool:
        """No rank can leave it before all have entered."""
        return self.members[0].comm.name not in (*_ONE_SIDED, *_EXCHANGES)

    @property
    def comparable(self) -> bool:
        return len(self.members) > 1 and all(member.timed for member in self.members)


def members_of(lane: int, rank: Rank, marking: Marking) -> list[Member]:
    ops, kernels = rank.ops, rank.kernels
    step = kernel_steps(marking, kernels.launch)
    any_launched = any(kernels.launch[row] != NONE for row in rank.kernel_details.comms)
    members = []
    for row, comm in rank.kernel_details.comms.items():
        launch, start, end = int(kernels.launch[row]), int(kernels.start[row]), int(kernels.end[row])
        issued = None if launch == NONE and any_launched else row
        if start != UNKNOWN and issued is not None:
            issued = start if launch == NONE else int(ops.start[launch])
        members.append(Member(lane, row, True, comm, int(step[row]), start, end, issued))
    for row, comm in rank.op_details.comms.items():
        name, place = ops.name[row], int(ops.start[row])
        if rank.has_timeline and place == UNKNOWN:
            continue
        place = place if rank.has_timeline else int(rank.op_details.et_id[row])
        if names.is_gloo(name):
            start, end = int(ops.start[row]), int(ops.end[row])
            members.append(Member(lane, row, False, comm, int(marking.step[row]), start, end, place))
        elif name == names.COMM_RECORD and not rank.kernel_details.comms and names.collective_name(comm.name or ""):
            # The call only queues the work, so its times say nothing about the collective.
            members.append(Member(lane, row, False, comm, int(marking.step[row]), UNKNOWN, UNKNOWN, place))
    if any(not member.on_device and member.timed for member in members):
        members = [member for member in members if member.on_device or member.timed]
    return sorted(members, key=lambda member: (member.issued is None, member.issued or 0, member.start))


def match(members: list[list[Member]], numbers: list[int]) -> list[Collective]:
    """Every member ends up in exactly one collective. `numbers` are the lanes' ranks."""
    everyone = [member for lane in members for member in lane]
    # Coalesced collectives may lack their group. With a single group in the job, there is no doubt which it is.
    groups = {member.comm.group for member in everyone} - {None}
    channels: dict[object, dict[int, list[Member]]] = defaultdict(lambda: defaultdict(list))
    for member in everyone:
        if member.issued is not None:
            channels[_channel(member, numbers, by_group=len(groups) > 1)][member.lane].append(member)
    found: list[Collective] = []
    for lanes in channels.values():
        matched = _by_sequence(lanes) or _by_order(lanes)
        found += [c for c in matched if 1 < len(c.members) <= (c.members[0].comm.group_size or len(numbers))]
    used = {member for collective in found for member in collective.members}
    return found + [Collective([member]) for member in everyone if member not in used]


def _channel(member: Member, numbers: list[int], *, by_group: bool) -> object:
    comm = member.comm
    group = (comm.group, comm.group_ranks) if by_group else None
    if comm.name in _EXCHANGES and len(comm.group_ranks or numbers) > 2:
        return member
    if comm.name not in ("send", "recv"):
        return group, comm.name, member.on_device
    own = numbers[member.lane]
    if comm.peer is not None:
        peer = comm.group_ranks[comm.peer] if comm.group_ranks and comm.peer < len(comm.group_ranks) else comm.peer
    else:
        others = [rank for rank in comm.group_ranks or numbers if rank != own]
        if len(others) != 1:
            return member
        peer = others[0]
    return (group, own, peer) if comm.name == "send" else (group, peer, own)


def _by_sequence(lanes: dict[int, list[Member]]) -> list[Collective]:
    everyone = [member for lane in lanes.values() for member in lane]
    # Each rank counts its own sends and receives, so those numbers do not pair up.
    if any(m.comm.seq is None or m.comm.group is None or m.comm.name in ("send", "recv") for m in everyone):
        return []
    repeats: Counter[tuple[int, int | None]] = Counter()
    found: dict[object, Collective] = {}
    for member in everyone:
        repeats[member.lane, member.comm.seq] += 1
        key = (member.comm.seq, repeats[member.lane, member.comm.seq])
        found.setdefault(key, Collective([], "sequence")).members.append(member)
    return list(found.values()) if any(len(collective.members) > 1 for collective in found.values()) else []


def _by_order(lanes: dict[int, list[Member]]) -> list[Collective]:
    """Step by step where the ranks have steps in common, so that one missing collective spoils no other step."""
    steps = [{member.step for member in lane} - {NONE} for lane in lanes.values()]
    by_step = bool(set.intersection(*steps))
    parts: dict[int, dict[int, list[Member]]] = defaultdict(lambda: defaultdict(list))
    for lane, members in lanes.items():
        for member in members:
            parts[member.step if by_step else 0][lane].append(member)
    found = []
    for part in parts.values():
        longest = max(part.values(), key=len)
        collectives = [Collective([], "order") for _ in longest]
        for members in part.values():
            for collective, member in zip(collectives[_missed(longest, members) :], members, strict=False):
                collective.members.append(member)
        found += collectives
    return found


def _missed(longest: list[Member], members: list[Member]) -> int:
    """How many collectives a shorter recording missed at its start: sizes must agree, and ends keep their distance."""

    def misfit(shift: int) -> tuple[int, float]:
        pairs = list(zip(longest[shift:], members, strict=False))
        apart = np.array([float(a.end - b.end) for a, b in pairs if a.timed and b.timed] or [0.0])
        centre = float(np.median(apart))
        return sum(a.comm.bytes != b.comm.bytes for a, b in pairs), float(np.abs(apart - centre).mean()) + abs(
            centre
        ) / 100

    return (
        min(range(min(len(longest) - len(members), _MOST_MISSED) + 1), key=misfit) if len(members) < len(longest) else 0
    )


def believed_as_recorded(collectives: list[Collective], hosts: list[str | None]) -> list[Collective]:
    """Ranks of one host share a clock, so time overrules order there, unless hardly anything then matches."""
    if None in hosts or len(set(hosts)) > 1:
        return collectives

    def joined(found: list[Collective]) -> int:
        return sum(len(c.members) for c in found if c.comparable and c.synchronising)

    by_time = confirm_by_time(collectives)
    return by_time if joined(by_time) >= _AGREEING * joined(collectives) else collectives


def clock_offsets(collectives: list[Collective], hosts: list[str | None]) -> list[int]:
    """What to add to each lane's times. Ranks leave a collective together, so its ends show how their clocks differ.

    Clocks are left alone unless the ranks are on different hosts or their times are impossible as they stand.
    """
    evidence = [
        c for c in collectives if c.comparable and (c.synchronising or c.members[0].comm.name in ("send", "recv"))
    ]
    taking_part: dict[int, list[Collective]] = defaultdict(list)
    for collective in evidence:
        for member in collective.members:
            taking_part[member.lane].append(collective)
    offsets: dict[int, int] = {}
    for origin in range(len(hosts)):
        pending = [] if origin in offsets else [origin]
        offsets.setdefault(origin, 0)
        while pending and len(offsets) < len(hosts):
            known = pending.pop()
            shared: dict[int, list[tuple[Member, Member]]] = defaultdict(list)
            for collective in taking_part[known]:
                ours = next(member for member in collective.members if member.lane == known)
                for theirs in collective.members:
                    if theirs.lane not in offsets:
                        shared[theirs.lane].append((ours, theirs))
            for lane, pairs in shared.items():
                apart = None not in (hosts[known], hosts[lane]) and hosts[known] != hosts[lane]
                offsets[lane] = offsets[known] + _offset(pairs, different_hosts=apart)
                pending.append(lane)
    return [offsets[lane] for lane in range(len(hosts))]


def _offset(pairs: list[tuple[Member, Member]], *, different_hosts: bool) -> int:
    # A rank that waits for the other cannot end before the other starts. A sender waits for nobody.
    pairs = [pair for pair in pairs if pair[0].comm.name not in _ONE_SIDED] or pairs
    low = ints([-_FAR if theirs.comm.name == "send" else ours.start - theirs.end for ours, theirs in pairs])
    high = ints([_FAR if ours.comm.name == "send" else ours.end - theirs.start for ours, theirs in pairs])
    estimate = median_low(ours.end - theirs.end for ours, theirs in pairs)
    different_hosts &= pairs[0][0].comm.name not in _ONE_SIDED

    def impossible(offset: int) -> int:
        return int(np.count_nonzero((low > offset + _CLOCK_NOISE_NS) | (high < offset - _CLOCK_NOISE_NS)))

    if not different_hosts and impossible(0) - impossible(estimate) <= len(pairs) // 10:
        return 0
    return int(np.clip(estimate, low.max(), high.min())) if low.max() <= high.min() else estimate


def confirm_by_time(collectives: list[Collective]) -> list[Collective]:
    """With clocks aligned, mend what order got wrong because a trace lacks some collectives.

    A match in which one rank left before another arrived is undone. Those left alone are joined if they end together.
    """
    kept: list[Collective] = []
    alone: dict[object, list[Member]] = defaultdict(list)
    for collective in collectives:
        members = collective.members
        mutual = members[0].comm.name not in _ONE_SIDED
        doubtful = mutual and collective.method != "sequence" and all(m.timed for m in members)
        if not doubtful or (len(members) > 1 and (_overlap(members) or _end_together(members))):
            kept.append(collective)
        else:
            for member in members:
                comm = member.comm
                alone[comm.name, comm.group, comm.group_ranks, comm.seq if collective.synchronising else None].append(
                    member
                )
    for members in alone.values():
        found: list[Collective] = []
        for member in sorted(members, key=lambda member: member.end):
            joined = [*found[-1].members, member] if found else []
            distinct = len({m.lane for m in joined}) == len(joined) <= (member.comm.group_size or len(joined))
            if joined and distinct and _overlap(joined) and _end_together(joined):
                found[-1].members = sorted(joined, key=lambda member: member.lane)
            else:
                found.append(Collective([member], "time"))
        kept += found
    return kept


def _overlap(members: list[Member]) -> bool:
    return max(member.start for member in members) <= min(member.end for member in members)


def _end_together(members: list[Member]) -> bool:
    return max(member.end for member in members) - min(member.end for member in members) <= _END_SPREAD_NS


def awaited(collective: Collective) -> list[Member | None]:
    """For each member: the last to arrive of those that it can have waited for, or None if that is itself."""
    if not collective.comparable:
        return [None] * len(collective.members)
    grace = _END_SPREAD_NS if collective.synchronising else 0
    arrivals = sorted(collective.members, key=lambda member: member.start)
    starts = [member.start for member in arrivals]
    last = [arrivals[bisect_right(starts, member.end + grace) - 1] for member in collective.members]
    return [late if late.start > own.start else None for own, late in zip(collective.members, last, strict=True)]
