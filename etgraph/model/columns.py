"""Integer columns, and the two values that stand for "nothing" in them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]

NONE = -1
"""In a column of row numbers or ids: no such row."""

UNKNOWN = -(2**63)
"""In a column of measures: not recorded. It is never stored."""


def ints(values: Iterable[int] = ()) -> Ints:
    return np.array(values if isinstance(values, list) else list(values), dtype=np.int64)


def filled(size: int, value: int) -> Ints:
    return np.full(size, value, dtype=np.int64)


def where(mask: Bools) -> Ints:
    return np.flatnonzero(mask).astype(np.int64, copy=False)


def take(column: Ints, rows: Ints, missing: int = NONE) -> Ints:
    """`column[rows]`, with `missing` wherever a row number is NONE."""
    result: Ints = np.append(column, missing)[rows]
    return result


def add_up(rows: Ints, amounts: Ints, size: int) -> Ints:
    """Sum `amounts` per row. Unlike `bincount`, this never passes through floating point."""
    totals = filled(size, 0)
    np.add.at(totals, rows, amounts)
    return totals


def groups(key: Ints) -> dict[int, Ints]:
    """The row numbers of each distinct key, in row order."""
    order = np.argsort(key, kind="stable").astype(np.int64, copy=False)
    values, firsts = np.unique(key[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, firsts[1:]), strict=False))


def encode(values: Iterable[Any], codes: dict[Any, int] | None = None) -> Ints:
    """A small integer per distinct value. Passing `codes` shares the numbering between columns."""
    codes = {} if codes is None else codes
    return ints([codes.setdefault(value, len(codes)) for value in values])
