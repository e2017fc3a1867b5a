"""Finds the Neo4j server to talk to: an external one, or a private one that is fetched and started on demand."""

from __future__ import annotations

import os
from pathlib import Path

from etgraph.progress import Reporter
from etgraph.server.endpoint import Endpoint, external_endpoint
from etgraph.server.private import PrivateServer, ServerStatus

__all__ = ["Endpoint", "PrivateServer", "ServerStatus", "locate"]


def locate(reporter: Reporter, home: Path | None = None) -> Endpoint:
    """The server named by `NEO4J_URI`, or else the private one, started if need be. A `home` overrides both."""
    if home is None and os.environ.get("NEO4J_URI", "").strip():
        return external_endpoint()
    return PrivateServer(home).start(reporter)
