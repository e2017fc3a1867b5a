"""Values as short text. Whatever a trace or a user wrote stays text: no control character reaches a terminal."""

from __future__ import annotations

import json
import re
from datetime import datetime
from typing import Any

# C0 and C1 controls, the marks that reorder text, and lone surrogates.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NAMESPACES = re.compile(r"\(anonymous namespace\)::|\b(?:at|c10|native|std|cuda|detail|cutlass|internal)::")
_FUNCTOR = re.compile(r"\w*(?:Functor|Ops?\b|_kernel|_impl|Kernel)\w*")
_WRAPPER = "autograd::engine::evaluate_function: "


def harmless(text: str, keep: str = "") -> str:
    """With control characters, other than those in `keep`, spelled out as escapes."""
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def duration(ns: float) -> str:
    for limit, unit, scale in ((999.5, "ns", 1), (999.5e3, "us", 1e3), (999.5e6, "ms", 1e6)):
        if abs(ns) < limit:
            return "0" if ns == 0 else f"{_three_digits(ns / scale) if scale > 1 else round(ns)} {unit}"
    return f"{_three_digits(ns / 1e9)} s"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < 999.5:
            return f"{_three_digits(count) if unit != 'B' else round(count)} {unit}"
        count /= 1000
    return f"{_three_digits(count)} TB"


def percent(share: float) -> str:
    return "0%" if share == 0 else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def _three_digits(value: float) -> str:
    return f"{value:,.{2 if abs(value) < 9.995 else 1 if abs(value) < 99.95 else 0}f}"


def short_name(name: str) -> str:
    """A kernel's name without its return type, parameters and template arguments, but with the functor it applies."""
    if name.startswith(_WRAPPER):
        return name.removeprefix(_WRAPPER)
    if name.startswith("enumerate(DataLoader)#"):
        return "DataLoader" + (" (no workers)" if "SingleProcess" in name else "")
    if (
        not name.startswith("void ")
        and not ("::" in name and name.endswith(")") and "<" in name)
        and "nccl" not in name[:4]
    ):
        return name
    head, bracket, rest = re.split(r"([<(]|$)", _NAMESPACES.sub("", name.removeprefix("void ")), maxsplit=1)
    if bracket != "<":
        return head or name
    inner = [
        word for word in _FUNCTOR.findall(rest) if not word.startswith(("gpu_kernel", "ReduceOp")) and word != head
    ]
    functors = [word for word in inner if "Functor" in word]
    detail = functors[-1:] or inner[:1] or re.findall(r"^[\w:]{12,}", rest)
    return f"{head}<{detail[0]}>" if detail else head


def shorten(text: str, width: int, *, keep_end: bool = False) -> str:
    from rich.cells import cell_len, set_cell_size

    if cell_len(text) <= width:
        return text
    if keep_end:
        return "…" + set_cell_size(text[::-1], width - 1)[::-1]
    return set_cell_size(text, width - 1) + "…"


def cell(column: str, value: Any) -> str:
    """A value for a table. The column's name gives its unit."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, (int, float)):
        return _number(column, value)
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d %H:%M")
    if isinstance(value, list) and all(isinstance(item, str) for item in value) and (value or "shape" not in column):
        return harmless(", ".join(value))
    if isinstance(value, (list, dict)):
        return harmless(json.dumps(value, default=str, ensure_ascii=False))
    return harmless(short_name(value) if isinstance(value, str) and column.endswith("name") else str(value))


def _number(column: str, value: float) -> str:
    if value != value or abs(value) == float("inf"):
        return str(value)
    if column == "start_ns":
        return f"{value / 1e6:,.3f} ms"
    if column.endswith("_ns"):
        return duration(value)
    if column.endswith("bytes"):
        return size(value)
    if column.endswith("share"):
        return percent(value)
    if isinstance(value, float):
        return _three_digits(value) if abs(value) >= 0.01 or value == 0 else f"{value:.2g}"
    return str(value) if column.endswith(("id", "step", "rank", "seq", "stream", "feeds", "fed_by")) else f"{value:,}"


def heading(column: str) -> str:
    return harmless(re.sub(r"(?<=.)_(ns|share|bytes)$", "", column).replace("_", " "))
