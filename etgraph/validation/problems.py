"""The wording of what a check finds."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from etgraph.model.columns import Ints

ERROR, WARNING = "error: ", "warning: "
_NAMED = 3
_NAME_LENGTH = 60


def grouped(level: str, what: str, rows: Ints | Sequence[int], describe: Callable[[int], str]) -> list[str]:
    """One problem for all `rows`, which counts them and names the first few. None if there are no rows."""
    if not len(rows):
        return []
    named = "; ".join(describe(int(row)) for row in rows[:_NAMED])
    rest = f"; and {len(rows) - _NAMED:,} more" if len(rows) > _NAMED else ""
    return [f"{level}{len(rows):,} {what}: {named}{rest}"]


def quoted(name: str) -> str:
    return repr(name if len(name) <= _NAME_LENGTH else name[:_NAME_LENGTH] + "...")
