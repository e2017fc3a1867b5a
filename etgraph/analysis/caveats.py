"""What a user should know before trusting a run's answers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from etgraph.model.columns import NONE

if TYPE_CHECKING:
    from etgraph.analysis.run import RankAnalysis, RunAnalysis


def caveats(run: RunAnalysis, *, custom_marker: bool) -> Iterator[str]:
    marked = any(NONE not in analysis.marking.markers.values() for analysis in run.ranks)
    for analysis in run.ranks:
        for text in _of_rank(analysis, custom_marker=custom_marker, others_marked=marked):
            yield f"{analysis.rank.files[0]}: {text}"
        if analysis.clock_offset:
            yield (
                f"Rank {analysis.rank.number}'s clock was moved by {analysis.clock_offset / 1e6:+,.3f} ms, "
                "so that its collectives end with the other ranks'."
            )
    alone = sum(len(collective.members) == 1 for collective in run.collectives)
    if len(run.ranks) > 1 and alone:
        yield f"{alone:,} of {len(run.collectives):,} collective(s) have no partner on another rank."


def _of_rank(analysis: RankAnalysis, *, custom_marker: bool, others_marked: bool) -> Iterator[str]:
    early, track = analysis.queues.early, analysis.track
    if early.any():
        yield (
            f"{np.count_nonzero(early):,} kernel(s) are stamped before their launch, by up to "
            f"{early.max() / 1000:,.1f} us of clock skew. Their launch delay counts as 0."
        )
    if analysis.marking.renumbered:
        yield "the step numbers repeat or go backwards, so steps are numbered from 0 in order."
    if not analysis.windows:
        return
    if others_marked and NONE in analysis.marking.markers.values():
        yield "it marks no steps although other ranks do, so its own steps are not part of the job's."
    covered, span = sum(window.end - window.start for window in analysis.windows), int(np.ptp(track.time))
    if custom_marker and 2 * covered < span:
        yield f"the steps cover only {covered / span:.0%} of it. --step-marker should name a whole step."
