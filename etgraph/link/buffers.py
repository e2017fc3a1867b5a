"""Which writes are visible in which bytes of one allocation."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from functools import lru_cache
from typing import NamedTuple

from etgraph.model.traces import Slot

_ENDLESS = 2**80


class View(NamedTuple):
    """A tensor as an op saw it. `low` and `high` bound its bytes in the storage."""

    storage: tuple[str, int]
    tensor_id: int
    offset: int
    bytes: int
    low: int
    high: int
    stripe: tuple[int, int] | None
    """For a view with holes: it covers `stripe[1]` bytes out of every `stripe[0]`. A period of 0 is irregular."""
    slot: Slot

    def may_overlap(self, other: View) -> bool:
        if self.high <= other.low or other.high <= self.low:
            return False
        if self.stripe and other.stripe and (period := self.stripe[0]) == other.stripe[0] > 0:
            ahead = (other.low - self.low) % period
            return ahead < self.stripe[1] or period - ahead < other.stripe[1]
        return True


@lru_cache(maxsize=65536)
def footprint(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, tuple[int, int] | None]:
    """How many elements a view spans, and its stripe in elements if it has holes."""
    axes = sorted((abs(stride), size) for size, stride in zip(shape, strides, strict=False) if size > 1 and stride)
    span = 1 + sum(stride * (size - 1) for stride, size in axes)
    solid = 1
    for index, (stride, size) in enumerate(axes):
        if stride > solid:
            regular = all(outer % stride == 0 for outer, _ in axes[index:])
            return span, (stride if regular else 0, solid)
        solid += stride * (size - 1)
    return span, None


class Version:
    """The contents that one write left. `value` is its row among the stored values, once it has one."""

    __slots__ = ("read", "value", "view", "writer")

    def __init__(self, view: View, writer: int | None) -> None:
        self.view = view
        self.writer = writer
        self.value: int | None = None
        self.read = False


class Buffer:
    __slots__ = ("_bounds", "_pieces", "_striped", "dtypes", "number", "size", "tensor_ids")

    def __init__(self, number: int, first: Version, size: int | None) -> None:
        self.number = number
        self.size = size
        """The bytes allocated, where the trace shows them."""
        self.dtypes = {first.view.slot.dtype}
        self.tensor_ids = {first.view.tensor_id}
        self._bounds = [0, _ENDLESS]
        self._pieces = [first]
        # A write with holes hides nothing beneath it, so it lies on top of the solid pieces.
        self._striped: dict[tuple[int, int, object], Version] = {}

    def versions(self) -> list[Version]:
        return [*self._pieces, *self._striped.values()]

    def visible(self, view: View) -> list[Version]:
        exact = self._striped.get((view.low, view.high, view.stripe)) if view.stripe else None
        striped = [version for version in self._striped.values() if version.view.may_overlap(view)]
        if striped == [exact] and exact is not None and self._newest_under(view, exact):
            return striped
        if len(self._pieces) == 1:
            return self._pieces + striped
        pieces = self._pieces[bisect_right(self._bounds, view.low) - 1 : bisect_left(self._bounds, view.high)]
        return [*dict.fromkeys(pieces), *striped]

    def _newest_under(self, view: View, version: Version) -> bool:
        pieces = self._pieces[bisect_right(self._bounds, view.low) - 1 : bisect_left(self._bounds, view.high)]
        return all((piece.value or 0) <= (version.value or 0) for piece in pieces)

    def write(self, version: Version) -> list[Version]:
        """Record a write. Returns the versions of which it leaves nothing."""
        view = version.view
        if view.stripe:
            key = (view.low, view.high, view.stripe)
            replaced = self._striped.get(key)
            self._striped[key] = version
            return [replaced] if replaced else []
        covered = [key for key in self._striped if view.low <= key[0] and key[1] <= view.high]
        gone = [self._striped.pop(key) for key in covered]
        first, last = bisect_right(self._bounds, view.low) - 1, bisect_left(self._bounds, view.high) - 1
        old = self._pieces[first : last + 1]
        bounds, pieces = [view.low], [version]
        if self._bounds[first] < view.low:
            bounds, pieces = [self._bounds[first], *bounds], [old[0], *pieces]
        if view.high < self._bounds[last + 1]:
            bounds, pieces = [*bounds, view.high], [*pieces, old[-1]]
        self._bounds[first : last + 1], self._pieces[first : last + 1] = bounds, pieces
        return gone + [piece for piece in old if view.low <= piece.view.low and piece.view.high <= view.high]
