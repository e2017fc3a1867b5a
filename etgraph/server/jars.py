"""The lock: every jar that etgraph may fetch, with its size and SHA-256."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from etgraph.server.files import sha256_of

_LOCK = Path(__file__).with_name("jars.lock")


@dataclass(frozen=True)
class Jar:
    coordinates: str  # group:artifact:version[:classifier]
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return "-".join(self.coordinates.split(":")[1:]) + ".jar"

    def is_intact(self, file: Path) -> bool:
        try:
            return file.stat().st_size == self.size and sha256_of(file) == self.sha256
        except OSError:
            return False


def locked(role: str) -> list[Jar]:
    """The jars of the `server`, the `browser` or the `compiler`."""
    rows = (line.split() for line in _LOCK.read_text().splitlines() if line.startswith(f"{role} "))
    return [Jar(coordinates, int(size), sha256) for _, coordinates, size, sha256 in rows]


def neo4j_version(jar_names: Iterable[str]) -> str:
    return next((found[1] for name in jar_names if (found := re.fullmatch(r"neo4j-kernel-(\d.*)\.jar", name))), "")
