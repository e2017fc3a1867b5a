"""Figures per op and kernel that several tables of a rank share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from etgraph.analysis.paths import Segments
from etgraph.analysis.run import RankAnalysis
from etgraph.analysis.steps import kernel_steps
from etgraph.graph.tables import Column, objects, padded
from etgraph.model import names
from etgraph.model.columns import NONE, UNKNOWN, Bools, Ints, add_up, take
from etgraph.model.intervals import Union
from etgraph.model.kinds import Cause


@dataclass
class OnPath:
    """Time on a path per timed op, timed kernel and thread."""

    ops: Ints
    kernels: Ints
    kernel_delays: Ints
    threads: Ints


class Measures:
    def __init__(self, analysis: RankAnalysis) -> None:
        self.analysis = analysis
        self.rank, self.track = analysis.rank, analysis.track
        self.ops, self.kernels = analysis.rank.ops, analysis.rank.kernels
        self.scope_text: Column = objects([text or None for text in analysis.scopes.text])
        self.kernel_step = kernel_steps(analysis.marking, self.kernels.launch)
        self.kernel_scope = take(analysis.scopes.around, self.kernels.launch, 0)
        self.kernel_backward: Bools = np.append(self.rank.op_details.backward, False)[self.kernels.launch]
        self.busy = Union(self.track.kernels.start, self.track.kernels.end)
        self.critical = self.on_path(analysis.paths.detail)

    def on_path(self, segments: Segments) -> OnPath:
        ops, kernels, threads = len(self.track.ops), len(self.track.kernels), len(self.rank.threads)
        running = np.isin(segments.cause, (Cause.COMPUTE, Cause.COPY, Cause.COMM, Cause.COMM_WAIT))
        slot = np.where(segments.inner < 0, ops + 2 * kernels - 1 - segments.inner, segments.inner)
        slot = slot + kernels * ((segments.inner >= ops) & ~running)
        totals = add_up(slot, segments.duration, ops + 2 * kernels + threads)
        return OnPath(*np.split(totals, [ops, ops + kernels, ops + 2 * kernels]))

    def by_launch(self, amounts: Ints) -> Ints:
        """Per op: the sum over the kernels that it launched itself. `amounts` may cover only the timed kernels."""
        launch = self.kernels.launch[: len(amounts)]
        return add_up(launch, np.maximum(amounts, 0), len(self.ops) + 1)[:-1]

    @cached_property
    def dur_ns(self) -> Ints:
        return np.where(self.ops.start == UNKNOWN, UNKNOWN, self.ops.end - self.ops.start)

    @cached_property
    def self_ns(self) -> Ints:
        recorded = self.rank.op_details.recorded_self_ns
        return np.where(recorded != UNKNOWN, recorded, padded(self.track.self_ns, len(self.ops)))

    @cached_property
    def device_ns(self) -> Ints:
        return self.ops.inclusive(self.by_launch(self.rank.kernel_details.dur_ns))

    def describe(self, node: int) -> tuple[str, str | None, int]:
        """The name, scope and step of a path's node. Time in an annotation's own body is inside its scope."""
        if node < 0:
            return names.BETWEEN_OPS, None, NONE
        if (kernel := node - len(self.track.ops)) >= 0:
            return self.kernels.name[kernel], self.scope_text[self.kernel_scope[kernel]], int(self.kernel_step[kernel])
        scopes = self.analysis.scopes
        scope = scopes.around[node] if self.track.loader[node] != NONE else scopes.inside[node]
        return self.ops.name[node], self.scope_text[scope], int(self.analysis.marking.step[node])
