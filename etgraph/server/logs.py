"""Finds the reason for a failure in what Java printed."""

from __future__ import annotations

import re

_MAX_LENGTH = 300
_EXCEPTION_PREFIX = re.compile(r'^(?:Exception in thread "\w+" )?(?:(?:[a-z]\w*\.)+[\w$]+: )+')
_CHATTER = re.compile(r"\s|$|\S+ \S+ (?:INFO|WARN) |WARNING: ")


def cause(log: str) -> str:
    """The innermost cause of the first error, else its message, else the last words."""
    first_error = re.search(r"^\S+ \S+ ERROR +(.*?)(?=^\d{4}-\d\d-\d\d |\Z)", log, re.MULTILINE | re.DOTALL)
    text = first_error[1] if first_error else log
    if causes := re.findall(r"^Caused by: (.+)", text, re.MULTILINE):
        lines = causes[-1:]
    else:
        lines = [line for line in text.splitlines() if not _CHATTER.match(line)]
        lines = lines[:2] if first_error else lines[-3:]
    reason = " ".join(_EXCEPTION_PREFIX.sub("", line) for line in lines)
    return "".join(filter(str.isprintable, reason))[:_MAX_LENGTH].rstrip(". ") or "it ended without giving a reason"
