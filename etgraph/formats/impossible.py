"""Mends records that cannot be true: kernels that overrun, frames that lost their return, events after the stop."""

from __future__ import annotations

import numpy as np

from etgraph.model import names
from etgraph.model.columns import NONE, UNKNOWN, Ints, encode, groups, take, where
from etgraph.model.kinds import KernelKind, OpKind
from etgraph.model.traces import DeviceEvents, HostEvents, Suspicion, Timeline

# Dependent launch lets neighbours on a stream overlap by microseconds, and clocks disagree by less than this.
_OVERRUN_NS = 1_000_000
# Where more of a stream's kernels hold others than this share, and than a few, the stream runs several at once.
_CONCURRENT_SHARE, _A_FEW = 0.01, 3
# Older timelines round to microseconds, so that a frame may seem to outlast its caller by a few.
_ROUNDING_NS = 5_000
# If more of the ops than this lie beyond the profiler's own span, it is the span that is wrong.
_BELIEVABLE_SHARE = 0.1


def mend_records(timeline: Timeline, stopped: int | None) -> None:
    """Changes the reader's new timeline in place, and counts each kind of repair in a warning."""
    host, device = timeline.host, timeline.device
    late = _after_stop(host, device, stopped)
    host.start[late] = host.end[late] = UNKNOWN
    orphans = _clip_frames(host)
    overruns = _clip_kernels(host, device)
    for rows, name, what, done in (
        (late, host.name, "event(s) began after the profiler had stopped", "They are kept without a time"),
        (orphans, host.name, "Python frame(s) outlive their caller", "They lost their return, and now end with it"),
        (overruns, device.name, "kernel(s) claim to outlast what followed them", "They now end where that shows"),
    ):
        if len(rows):
            timeline.warnings.append(
                f"{timeline.file}: {len(rows):,} {what}, the first being {name[rows[0]][:80]!r}. {done}."
            )
    if len(overruns):
        text = "goes to kernels whose recorded end was impossible, so their length is only an upper bound"
        timeline.suspicions.append(Suspicion(text, device.start[overruns], device.end[overruns]))


def _after_stop(host: HostEvents, device: DeviceEvents, stopped: int | None) -> Ints:
    """The runtime's callbacks stay on for a while, and record the polling of threads such as NCCL's watchdog."""
    if stopped is None:
        return where(np.zeros(0, dtype=bool))
    after = host.start > stopped + _ROUNDING_NS
    launching = np.isin(host.correlation, device.correlation[device.correlation != NONE])
    working = (host.kind != OpKind.RUNTIME) | launching
    if np.count_nonzero(after & working) > _BELIEVABLE_SHARE * np.count_nonzero(working):
        after[:] = False
    return where(after & ~launching)


def _clip_frames(host: HostEvents) -> Ints:
    frames = where((host.kind == OpKind.FRAME) & (host.start != UNKNOWN))
    frames = frames[np.lexsort((-host.end[frames], host.start[frames], host.thread[frames]))]
    clipped = []
    for own in groups(host.thread[frames]).values():
        rows = frames[own]
        callers: list[int] = []
        for row, start, end in zip(rows.tolist(), host.start[rows].tolist(), host.end[rows].tolist(), strict=True):
            while callers and callers[-1] <= start + _ROUNDING_NS and callers[-1] < end:
                callers.pop()
            if callers and end > callers[-1] + _ROUNDING_NS:
                end = host.end[row] = callers[-1]
                clipped.append(row)
            callers.append(end)
    return np.array(clipped, dtype=np.int64)


def _clip_kernels(host: HostEvents, device: DeviceEvents) -> Ints:
    long = where((device.start != UNKNOWN) & (device.end - device.start > _OVERRUN_NS))
    if not len(long):
        return long
    streams = groups(encode(zip(device.device.tolist(), device.stream.tolist(), strict=True)))
    synced = _end_by_sync(host, device, single_stream=len(streams) == 1)
    followed = device.end.copy()
    for rows in streams.values():
        _end_by_successor(device, rows[device.start[rows] != UNKNOWN], followed)
    # Most of the claimed time must be refuted: a clock that drifts over a long kernel is no overrun.
    refuted = device.end - np.minimum(synced, followed)
    rows = where((refuted > _OVERRUN_NS) & (2 * refuted > device.end - device.start) & ~device.unfinished)
    rows = np.union1d(rows, where(device.unfinished & (refuted > _OVERRUN_NS)))
    following = _next_start(device, streams, rows)
    device.end[rows] = np.minimum(np.minimum(synced, followed)[rows], following)
    return rows


def _next_start(device: DeviceEvents, streams: dict[int, Ints], rows: Ints) -> Ints:
    """When the next kernel of each one's stream began, or else its own end."""
    found = device.end.copy()
    for own in streams.values() if len(rows) else ():
        own = own[np.argsort(device.start[own], kind="stable")]
        found[own[:-1]] = device.start[own[1:]]
    result: Ints = found[rows]
    return result


def _end_by_successor(device: DeviceEvents, rows: Ints, ends: Ints) -> None:
    """A stream runs one launch at a time, so a kernel was over when the next one, which it seems to hold, began."""
    rows = rows[np.argsort(device.start[rows], kind="stable")]
    this, following = rows[:-1], rows[1:]
    holds = device.end[this] > device.end[following] + _OVERRUN_NS
    if np.count_nonzero(holds) <= max(_A_FEW, _CONCURRENT_SHARE * len(rows)):
        # A graph's branches, and on some runtimes collectives, share a stream's number with what runs beside them.
        apart = (device.correlation[this] != device.correlation[following]) | (device.correlation[this] == NONE)
        holds &= apart & (device.kind[this] != KernelKind.COMM)
        ends[this[holds]] = device.start[following[holds]]


def _end_by_sync(host: HostEvents, device: DeviceEvents, *, single_stream: bool) -> Ints:
    """A kernel that was running when a sync of its whole device began, or began during one, ended before that did."""
    passing = {n for n in set(host.name) if names.is_device_sync(n) or (single_stream and names.is_stream_sync(n))}
    if not passing or len(np.unique(device.device)) > 1:
        return device.end
    calls = where(host.correlation != NONE)
    syncs = where(np.array([name in passing for name in host.name]) & (host.start != UNKNOWN))
    syncs = syncs[np.argsort(host.start[syncs])]
    launched = dict(zip(host.correlation[calls].tolist(), host.end[calls].tolist(), strict=True))
    issued = np.array([launched.get(number, UNKNOWN) for number in device.correlation.tolist()], dtype=np.int64)
    place = np.searchsorted(host.start[syncs], np.where(issued == UNKNOWN, device.start, issued))
    returned = take(host.end[syncs], place, UNKNOWN)
    # With one stream in the trace, a sync of some other, empty stream returns at once and shows nothing.
    blocked = take(host.end[syncs] - host.start[syncs], place, 0) > _OVERRUN_NS // 10
    whole = np.append([names.is_device_sync(host.name[row]) for row in syncs.tolist()], False).astype(bool)[place]
    return np.where((returned > device.start) & (blocked | whole), np.minimum(returned, device.end), device.end)
