"""Matches collectives across ranks by what needs no common clock: groups, sequence numbers and order."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from etgraph.analysis.collectives import END_SPREAD_NS, EXCHANGES, Collective, Member
from etgraph.model.columns import NONE, UNKNOWN, Ints, ints

# How far from its expected place a recording's first collective is looked for.
_MOST_MISSED = 64
# The ends of rightly matched collectives keep their distance to within a few microseconds, or at worst this.
_STEADY_NS, _UNSTEADY_NS = 5_000, 100_000
# Another order is believed if it steadies the ends by this factor, over this many collectives or more.
_DECISIVE, _FEWEST_PAIRS = 8, 3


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
    if comm.name in EXCHANGES and len(comm.group_ranks or numbers) > 2:
        return member
    if comm.name not in ("send", "recv"):
        return group, comm.name, comm.algorithm, member.on_device
    own = numbers[member.lane]
    if comm.peer is not None:
        # A peer that cannot be a rank of the job's is a place in the group.
        group_ranks = comm.group_ranks or ()
        local = comm.peer < len(group_ranks) and (comm.peer not in group_ranks or comm.peer == own)
        peer = group_ranks[comm.peer] if local else comm.peer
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
    found: list[Collective] = []
    for part in parts.values():
        longest = max(part.values(), key=len)
        collectives: dict[int, Collective] = defaultdict(lambda: Collective([], "order"))
        reference = _columns(longest)
        for members in part.values():
            shift = 0 if members is longest else _shift(reference, _columns(members), Collective(members).synchronising)
            for place, member in enumerate(members, shift):
                collectives[place].members.append(member)
        found += collectives.values()
    return found


def _columns(members: list[Member]) -> tuple[Ints, Ints]:
    return ints([member.end for member in members]), ints([member.comm.bytes or 0 for member in members])


def _shift(longest: tuple[Ints, Ints], other: tuple[Ints, Ints], together: bool) -> int:
    """Where among the longest recording's collectives another's first belongs. Both give ends and sizes."""
    (ends, sizes), (own_ends, own_sizes) = longest, other
    timed = UNKNOWN not in ends and UNKNOWN not in own_ends

    def fit(shift: int) -> tuple[int, int, float, float]:
        """The pairs, those that differ in size, and how much the distance of their ends varies and what it is."""
        first, last = max(0, -shift), min(len(own_ends), len(ends) - shift)
        if last <= first:
            return 0, 0, 0.0, 0.0
        ours, theirs = slice(first + shift, last + shift), slice(first, last)
        apart = ends[ours] - own_ends[theirs] if timed else ints([0])
        centre = np.sort(apart)[len(apart) // 2]
        differing = int(np.count_nonzero(sizes[ours] != own_sizes[theirs]))
        return last - first, differing, float(np.abs(apart - centre).mean()), abs(float(centre))

    fits = {shift: fit(shift) for shift in range(min(len(ends) - len(own_ends), _MOST_MISSED) + 1)}
    within = min(fits, key=lambda shift: (fits[shift][1], fits[shift][2] + fits[shift][3] / 100))
    _, differing, varying, _ = fits[within]
    if not (timed and together) or varying <= _STEADY_NS or len(own_ends) < _FEWEST_PAIRS:
        return within
    # The ranks may have recorded different iterations, so that each has collectives which the other lacks.
    by_clock = int(np.searchsorted(ends, own_ends[0])) - int(np.searchsorted(own_ends, ends[0]))
    reach = min(_MOST_MISSED, len(ends))
    fits = {shift: fit(shift) for shift in {c + step for c in (0, by_clock) for step in range(-reach, reach + 1)}}
    better = [
        shift
        for shift, (pairs, misfits, spread, apart) in fits.items()
        if pairs >= max(_FEWEST_PAIRS, 0 if apart <= END_SPREAD_NS else len(own_ends) // 4)
        and misfits <= differing
        and spread <= min(varying / _DECISIVE, _UNSTEADY_NS)
    ]
    return min(better, key=lambda s: (max(fits[s][2], _STEADY_NS), -fits[s][0], fits[s][3]), default=within)


def incomplete(collectives: list[Collective], numbers: list[int]) -> list[Collective]:
    """Those that lack a rank which was recorded and should have taken part. `numbers` are the lanes' ranks."""
    partners: dict[object, dict[int, frozenset[int]]] = defaultdict(dict)
    for collective in sorted(collectives, key=lambda collective: len(collective.members)):
        if len(lanes := frozenset(member.lane for member in collective.members)) > 1:
            partners[collective.members[0].comm.name].update(dict.fromkeys(lanes, lanes))
    recorded = set(numbers)

    def lacks(members: list[Member]) -> bool:
        comm, lanes = members[0].comm, {member.lane for member in members}
        if comm.name in ("send", "recv", *EXCHANGES):
            return len(members) == 1 and (len(numbers) > 1 if comm.peer is None else comm.peer in recorded)
        if comm.group_ranks:
            return len(members) < len(recorded.intersection(comm.group_ranks))
        if len(members) >= min(comm.group_size or len(numbers), len(numbers)):
            return False
        # With no groups on record, a rank that has such collectives only with other ranks is in another group.
        known = partners[comm.name]
        return any(lane not in known or known[lane] & lanes for lane in range(len(numbers)) if lane not in lanes)

    return [collective for collective in collectives if lacks(collective.members)]
