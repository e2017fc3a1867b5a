"""What a report is made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from etgraph.present.tables import Row, by


@dataclass
class Events:
    """The material for the timeline, of the ranks that it shows."""

    threads: Sequence[Row]
    ops: Sequence[Row]
    """Longest first, each with its `thread`."""
    kernels: Sequence[Row]
    op_count: int
    kernel_count: int
    paths: dict[int | None, list[Row]]
    """Segments by rank, where None is the job. Those on the host have a `thread`."""
    steps: Sequence[Row]
    queues: Sequence[Row]


@dataclass
class Detail:
    """One run. The row lists are those of the catalogue's queries."""

    run: Row
    ranks: Sequence[Row]
    path: Sequence[Row]
    breakdown: Sequence[Row]
    findings: Sequence[Row]
    stragglers: Sequence[Row]
    queues: Sequence[Row]
    devices: Sequence[Row]
    top_ops: Sequence[Row]
    notes: list[str]
    events: Events | None = None

    @cached_property
    def timed(self) -> list[Row]:
        """The critical path's rows that have times."""
        return [row for row in self.path if row["critical_ns"] is not None]

    @cached_property
    def judged(self) -> list[Row]:
        """Those of whole steps, if there are any."""
        return [row for row in self.timed if not row["partial"]] or self.timed

    @cached_property
    def steps(self) -> list[Row]:
        """One row for each judged step."""
        return [rows[0] for rows in by(self.judged, "step").values()]

    @cached_property
    def total_ns(self) -> int:
        return sum(step["window_ns"] for step in self.steps)

    def of_judged_steps(self, rows: Sequence[Row]) -> list[Row]:
        numbers = {step["step"] for step in self.steps}
        return [row for row in rows if row["step"] in numbers]


@dataclass
class Comparison:
    """Several runs. `diff` sets the last of the trend against the one before it."""

    trend: Sequence[Row] = ()
    diff: Sequence[Row] = ()
    notes: list[str] = field(default_factory=list)
