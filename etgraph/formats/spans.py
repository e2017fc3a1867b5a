"""Turns the times that a timeline states into spans that can be trusted."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from etgraph.model.columns import UNKNOWN, Bools, Ints, where

_DAY_NS = 86_400 * 10**9
_SECOND_NS = 10**9


def close_begun(
    begun: list[int],
    name: list[str],
    thread: Ints,
    start: Ints,
    dur: Ints,
    ends: tuple[list[str | None], Ints, Ints, Ints],
) -> int:
    """Give each begin event the duration up to its end event, in place. Returns how many ends close nothing.

    `ends` holds their names, threads and times, and how many host events came before each in the file.
    """
    end_names, end_thread, end_time, end_position = ends
    marks = [(int(start[row]), row, 1, row) for row in begun]
    marks += [(int(end_time[i]), int(end_position[i]), 0, i) for i in range(len(end_names))]
    stacks: dict[int, list[int]] = defaultdict(list)
    open_names: Counter[tuple[int, str | None]] = Counter()
    dur[begun] = UNKNOWN
    stray = 0
    for time, _, begins, index in sorted(marks):
        if time == UNKNOWN:
            continue
        if begins:
            stacks[int(thread[index])].append(index)
            open_names[int(thread[index]), name[index]] += 1
            continue
        on = int(end_thread[index])
        stack = stacks[on]
        if not stack:
            stray += 1
            continue
        # An end that names an outer scope also closes the scopes left open inside it.
        level = len(stack) - 1
        while open_names[on, end_names[index]] and name[stack[level]] != end_names[index]:
            level -= 1
        for row in stack[level:]:
            open_names[on, name[row]] -= 1
            dur[row] = time - start[row]
        del stack[level:]
    return stray


@dataclass
class Settled:
    start: Ints
    end: Ints
    unfinished: Bools
    base: int
    first: int

    def warnings(self, name: list[str]) -> list[str]:
        found = []
        if len(rows := where(self.start == UNKNOWN)):
            found.append(
                f"{len(rows):,} event(s) have no usable time, the first being {name[rows[0]][:80]!r}. "
                "They are kept, but left out of time bounds and paths."
            )
        if len(rows := where(self.unfinished)):
            found.append(
                f"{len(rows):,} event(s) never finished, the first being {name[rows[0]][:80]!r}. "
                "They are marked unfinished and end with the trace."
            )
        return found


def settle(start: Ints, dur: Ints, base: int) -> Settled:
    """Absolute spans. Events stamped 0 among real ones lose their time; endless ones end with the trace."""
    timed = start != UNKNOWN
    stamped = timed & (start != 0)
    if stamped.any():
        first, last = int(start[stamped].min()), int(start[stamped].max())
        # A clock that starts at 0 is real if the other events follow closely, as in generic traces.
        if first > max(_SECOND_NS, 100 * (last - first)):
            timed = stamped
        else:
            timed &= stamped | (dur != 0) | (first < 1000)
    if not timed.any():
        return Settled(np.full_like(start, UNKNOWN), np.full_like(start, UNKNOWN), timed, 0, 0)
    first, last = int(start[timed].min()), int(start[timed].max())
    unfinished = timed & ((dur < 0) | (dur > max(30 * _DAY_NS, last - first)))
    end = start + np.where(unfinished | ~timed, 0, dur)
    end[unfinished] = end[timed].max()
    # Some exporters state a base although their times are absolute already.
    base = base if 0 < base < 2**62 and first < base // 2 and last < 2**61 else 0
    return Settled(
        np.where(timed, start + base, UNKNOWN), np.where(timed, end + base, UNKNOWN), unfinished, base, first + base
    )
