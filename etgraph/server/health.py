"""Tells when a private server has run out of memory or disk, and what to do about it."""

from __future__ import annotations

import os

from etgraph.errors import ServerError
from etgraph.server.home import Home

HEAP_SETTING = "server.memory.heap.max_size"
# Neo4j grows a store file by up to 32 MiB at once, and a write that fails for space disables the whole database.
_LEAST_FREE_BYTES = 64 * 2**20


def is_full(home: Home) -> bool:
    try:
        disk = os.statvfs(home.data)
    except OSError:
        return False
    # Some network file systems report no size at all.
    return disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES


def disk_full(home: Home) -> ServerError:
    return ServerError(
        f"The disk that holds {home.root} is full. The stored runs are safe. Free some space there, or set "
        "ETGRAPH_HOME to a folder on another disk."
    )


def more_heap(home: Home) -> str:
    return f"Raise {HEAP_SETTING} in {home.settings_file}, then run `etgraph db stop`"


def died_for_memory(home: Home) -> bool:
    return "OutOfMemoryError" in home.read_log()


def this_start(home: Home) -> str:
    """The server's detailed log, from its latest start on."""
    return home.read_log("debug.log").rpartition("Logging config in use")[2]


def has_panicked(home: Home) -> bool:
    """After a failed write, Neo4j neither answers nor stops when it is asked to."""
    return "Database panic" in this_start(home)
