"""Where in the user's program each op is: its chain of annotations and modules, and its source line."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from etgraph.model import names
from etgraph.model.columns import NONE, Ints, filled, take, where
from etgraph.model.kinds import OpKind
from etgraph.model.recording import Ops

# Recursion makes chains without end. Beyond this many characters a scope stops growing.
_LONGEST_SCOPE = 2000


@dataclass
class Scopes:
    """Columns of positions in `text`, where 0 is the empty scope."""

    text: list[str]
    around: Ints
    inside: Ints
    """Differs from `around` for the annotations and modules that open a scope."""


def find_scopes(ops: Ops, forward: Ints, markers: list[int]) -> Scopes:
    opens = (ops.kind == OpKind.ANNOTATION) & ~ops.named(
        lambda n: names.is_backend_call(n) or names.STEP_MARKER.match(n)
    )
    opens |= (ops.kind == OpKind.FRAME) & ops.named(lambda name: name.startswith(names.MODULE_PREFIX))
    opens[[marker for marker in markers if marker != NONE]] = False
    codes = {"": 0}
    plain = _chains(ops, opens, filled(len(ops), NONE), codes)
    backward = where(forward != NONE)
    if not len(backward):
        return plain
    # The engine's wrapper around a backward op moves with it.
    given = filled(len(ops), NONE)
    wrapper = ops.parent[backward]
    wrapped = np.append(ops.named(lambda name: name.startswith(names.BACKWARD_WRAPPER)), False)[wrapper]
    given[backward] = plain.around[forward[backward]]
    given[wrapper[wrapped]] = given[backward[wrapped]]
    return _chains(ops, opens, given, codes)


def _chains(ops: Ops, opens: np.typing.NDArray[np.bool_], given: Ints, codes: dict[str, int]) -> Scopes:
    marked = opens | (given != NONE)
    above = take(ops.nearest(marked), ops.parent)
    text = list(codes)
    inside = filled(len(ops), 0)
    inner: dict[int, int] = {NONE: 0}
    rows = where(marked)
    for op, parent, code, opening in zip(
        *(c.tolist() for c in (rows, above[rows], given[rows], opens[rows])), strict=True
    ):
        code = inner[parent] if code == NONE else code
        if opening and len(text[code]) < _LONGEST_SCOPE:
            name = ops.name[op].removeprefix(names.MODULE_PREFIX)
            scope = f"{text[code]}/{name}" if code else name
            code = codes.setdefault(scope, len(codes))
            if code == len(text):
                text.append(scope)
        inner[op] = code
    inside[rows] = list(inner.values())[1:]
    around = np.where(given != NONE, given, take(inside, above, 0))
    return Scopes(text, around, np.where(marked, inside, around))


def source_lines(ops: Ops, forward: Ints) -> list[str | None]:
    """The innermost frame outside PyTorch around each op. A backward op has that of its forward op."""
    own = (ops.kind == OpKind.FRAME) & ops.named(names.user_source)
    if not own.any():
        return [None] * len(ops)
    frame = ops.nearest(own)
    origin = take(forward, ops.nearest(forward != NONE))
    frame = np.where(origin != NONE, take(frame, origin), frame)
    lines = {row: names.user_source(ops.name[row]) for row in np.unique(frame[frame != NONE]).tolist()}
    return [lines.get(row) for row in frame.tolist()]
