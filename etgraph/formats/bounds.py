"""Checks a piece of JSON against the limits on nesting and string length, before it is decoded."""

from __future__ import annotations

import re

import numpy as np

from etgraph.errors import TraceError
from etgraph.formats.limits import Limits

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_ESCAPE = re.compile(rb"\\.")


def longest_record(limits: Limits) -> int:
    """How much text may pass without a record ending. It leaves room for a few strings of the greatest length."""
    return max(4 * limits.max_string, 2**26)


def check(text: bytes, name: str, limits: Limits) -> None:
    """`text` must begin outside any string. Clean text costs one pass, which counts brackets inside strings too."""
    if len(text) <= limits.max_string and _depth(text) <= limits.max_nesting:
        return
    # A string never spans lines in valid JSON, so an unescaped quote misleads only until its line ends.
    outside: list[bytes] = []
    for line in _ESCAPE.sub(b"__", text).split(b"\n"):
        parts = line.split(b'"')
        outside += parts[::2]
        if max(map(len, parts[1::2]), default=0) > limits.max_string:
            raise TraceError(
                f"{name} has a string longer than the limit of {limits.max_string:,} bytes. "
                "If it really is a trace, raise the limit with --max-string."
            )
    if _depth(b"".join(outside)) > limits.max_nesting:
        raise TraceError(
            f"{name} nests deeper than the limit of {limits.max_nesting} levels. "
            "If it really is a trace, raise the limit with --max-nesting."
        )


def _depth(text: bytes) -> int:
    steps = np.frombuffer(text.translate(_STEPS, _NOT_BRACKETS), dtype=np.int8)
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))
