"""Calls on tensor subclasses, such as DTensor. They record no real storage, and pass the work on to local tensors."""

from __future__ import annotations

import numpy as np

from etgraph.model import names
from etgraph.model.columns import NONE, Bools, encode, filled, take, where
from etgraph.model.recording import Ops


def subclass_calls(ops: Ops, operator: Bools) -> tuple[Bools, Bools]:
    """The operators that give way to the local ones inside them; and those of them that a local one repeats by name."""
    dispatch = ops.named(lambda name: name == names.SUBCLASS_DISPATCH)
    wrapper = np.zeros(len(ops), dtype=bool)
    if not dispatch.any():
        return wrapper, wrapper
    name = encode(ops.name)
    called = take(ops.parent, take(ops.nearest(dispatch), ops.parent))
    repeats = where(operator & (called != NONE) & (take(name, called) == name))
    wrapper[called[repeats]] = True
    # A custom op keeps its place even if it uses a subclass inside, since its own arguments may be real.
    composite = ops.named(lambda text: text.startswith("aten::"))
    passing = filled(len(ops) + 1, 0)
    passing[ops.parent[dispatch]] = 1
    around = (passing[:-1] > 0) | (composite & (ops.inclusive(passing[:-1]) > 0))
    return around & operator, wrapper
