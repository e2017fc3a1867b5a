"""PyTorch execution traces and Kineto timelines as one Neo4j graph.

The names in `__all__` are the public API. Every submodule is private and may change in any release.
"""

from __future__ import annotations

from etgraph.api import Store, connect, validate
from etgraph.errors import EtgraphError, ServerError, TraceError, UsageError
from etgraph.formats.limits import Limits
from etgraph.progress import Reporter
from etgraph.recording.markers import scope
from etgraph.recording.script import capture_script
from etgraph.recording.session import Capture, capture
from etgraph.result import Result
from etgraph.server import PrivateServer, ServerStatus

__version__ = "0.1.0"

__all__ = [
    "Capture",
    "EtgraphError",
    "Limits",
    "PrivateServer",
    "Reporter",
    "Result",
    "ServerError",
    "ServerStatus",
    "Store",
    "TraceError",
    "UsageError",
    "capture",
    "capture_script",
    "connect",
    "scope",
    "validate",
]
