"""Picks the reader for a stream by its content."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from etgraph.errors import TraceError
from etgraph.formats.chakra import looks_like_chakra, read_chakra
from etgraph.formats.document import Document, NotATrace, looks_like_json
from etgraph.formats.execution_trace import read_execution_trace
from etgraph.formats.limits import Limits
from etgraph.formats.sources import File, Source, open_sources
from etgraph.formats.timeline import read_timeline
from etgraph.model.traces import ExecutionTrace, Timeline

Trace = ExecutionTrace | Timeline

_TRACE_NAME = re.compile(r"\.(json|et|trace)(\.(gz|bz2|xz))?$", re.IGNORECASE)


def read_source(source: Source, limits: Limits, *, salvage: bool) -> Trace:
    head = source.peek(4096)
    if not head.strip() and len(head) < 4096:
        # An empty log in a folder is noise, but an empty trace is a rank that went missing.
        if _TRACE_NAME.search(source.name):
            raise TraceError(f"{source.name} is empty. Record the trace again, or remove the file.")
        raise NotATrace(source.name, "it is empty")
    if looks_like_chakra(head):
        return read_chakra(source, limits, salvage=salvage)
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        raise NotATrace(source.name, "it is packed with Zstandard, which must be unpacked first")
    if head.startswith(b"version https://git-lfs"):
        raise NotATrace(source.name, "it is a Git LFS pointer, whose content `git lfs pull` fetches")
    if not looks_like_json(head):
        raise NotATrace(source.name, "it is neither JSON nor a Chakra file")
    document = Document(source, limits, salvage=salvage)
    return read_execution_trace(document) if document.key == "nodes" else read_timeline(document)


def read_file(
    file: File, limits: Limits, *, salvage: bool, advance: Callable[[int], None]
) -> Iterator[Trace | NotATrace]:
    """Each trace in a file or archive, and the reason for each stream that may be skipped."""
    for source in open_sources(file, limits, advance):
        try:
            yield read_source(source, limits, salvage=salvage)
        except NotATrace as error:
            if file.named and not source.member:
                raise
            yield error
