"""Runs the analysis on builder traces or timeline documents, without a server."""

import json
import re
import tempfile
from collections import Counter
from pathlib import Path

from formats.loading import ranks_in

from etgraph.analysis.replay import Recording, Timing
from etgraph.analysis.run import analyse
from etgraph.analysis.what_if import predict
from etgraph.model.kinds import Cause


def analysed(*traces, marker=None):
    with tempfile.TemporaryDirectory() as folder:
        for number, trace in enumerate(traces):
            document = trace if isinstance(trace, dict) else trace.timeline()
            Path(folder, f"rank{number}.json").write_text(json.dumps(document))
        return analyse(ranks_in(Path(folder)), marker and re.compile(marker))


def by_cause(paths, walk=None, unit=1000):
    """Microseconds per cause, of one step or all."""
    causes, segments = Counter(), paths.detail
    for own, cause, duration in zip(segments.walk, segments.cause, segments.duration.tolist(), strict=True):
        if walk in (None, own):
            causes[Cause(cause).text] += duration
    return {cause: time / unit if unit > 1 else time for cause, time in causes.items()}


def node_name(analysis, node):
    return [*analysis.track.ops.name, *analysis.track.kernels.name][node] if node >= 0 else None


def path(analysis):
    """(cause, name, microseconds) in order."""
    segments = analysis.paths.detail.merged()
    return [
        (Cause(cause).text, node_name(analysis, node), duration / 1000)
        for cause, node, duration in zip(segments.cause, segments.node, segments.duration.tolist(), strict=True)
    ]


def waits(analysis):
    return [
        (wait.kind.text, node_name(analysis, wait.waiter), node_name(analysis, wait.target))
        for wait in analysis.schedule.waits
    ]


def timing(run):
    recordings = [
        Recording(
            own.rank.number,
            own.track.ops,
            own.track.kernels,
            own.schedule.waits,
            own.marking.markers,
            own.marking.step[: len(own.track.ops)],
        )
        for own in run.ranks
    ]
    meetings = [
        (c.members[0].comm.name, [(m.lane, run.ranks[m.lane].node_of(m)) for m in c.members])
        for c in run.collectives
        if c.comparable
    ]
    return Timing(recordings, meetings)


def predicted(run, scales, lane=None):
    rows, _ = predict(timing(run), scales, 0 if len(run.ranks) == 1 else lane)
    return [row["predicted_ns"] for row in rows]


def assert_tiles(windows, paths):
    for walk, window in enumerate(windows):
        own = paths.detail.walk == walk
        edges = [window.start, *paths.detail.end[own].tolist()]
        assert paths.detail.start[own].tolist() == edges[:-1]
        assert edges[-1] == window.end
        assert (paths.detail.duration[own] > 0).all()
