"""The traces that ship with etgraph."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from etgraph.errors import UsageError

if TYPE_CHECKING:
    from etgraph.api import Store

GPU, CONVNET, DDP = "demo-gpu-simulated", "demo-cpu-convnet", "demo-cpu-ddp"
_SOURCES = {GPU: "simulated", CONVNET: "captured", DDP: "captured"}


def ingest_demo(store: Store) -> list[str]:
    stored = {row["run"]: row["tags"] for row in store.runs()}
    for name, source in _SOURCES.items():
        if name not in stored:
            folder = Path(__file__).parents[1] / "demo" / name.removeprefix("demo-")
            store.ingest(folder, run=name, tags={"demo": source})
        elif f"demo={source}" not in stored[name]:
            raise UsageError(f"A run of your own is named {name}, which the demo needs. Remove it with `etgraph rm`.")
    return list(_SOURCES)
