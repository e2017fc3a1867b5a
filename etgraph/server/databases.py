"""The database folders of a stopped server."""

from __future__ import annotations

from etgraph.server.files import write_atomically
from etgraph.server.home import DATABASE, Home

SYSTEM = "system"  # Holds the accounts and nothing of the graph. Neo4j rebuilds it when it is missing.
_CREATING = "creating"


def exists(home: Home, name: str) -> bool:
    return any((home.data / folder / name).exists() for folder in ("databases", "transactions"))


def drop(home: Home, name: str) -> None:
    import shutil

    for folder in ("databases", "transactions"):
        if (home.data / folder / name).exists():
            shutil.rmtree(home.data / folder / name)


def begin_creation(home: Home) -> None:
    """Note which databases the coming start creates: Neo4j cannot open one whose creation was cut off."""
    note = home.data / _CREATING
    if note.exists() and " Started." not in home.read_log():
        for name in {SYSTEM, DATABASE}.intersection(note.read_text().split()):
            drop(home, name)
    home.data.mkdir(exist_ok=True)
    write_atomically(note, " ".join(name for name in (SYSTEM, DATABASE) if not exists(home, name)))


def end_creation(home: Home) -> None:
    """Call this before any client is let in, so that nothing a client wrote can be dropped."""
    (home.data / _CREATING).unlink(missing_ok=True)
