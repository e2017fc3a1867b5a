"""The folders of the private server."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

DATABASE = "neo4j"


def _folder(variable: str, kind: str) -> Path:
    if chosen := os.environ.get(variable):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    default = platformdirs.user_data_path if kind == "data" else platformdirs.user_cache_path
    return default("etgraph", appauthor=False).resolve()


def cache_folder() -> Path:
    """Where jars are kept. Several homes, users and hosts may share it."""
    return _folder("ETGRAPH_CACHE", "cache")


@dataclass(frozen=True)
class Home:
    """One store, with the settings, logs and password of its server."""

    root: Path

    @classmethod
    def at(cls, root: Path | None) -> Home:
        return cls(_folder("ETGRAPH_HOME", "data") if root is None else Path(root).expanduser().resolve())

    @property
    def password_file(self) -> Path:
        return self.root / "password"

    @property
    def settings_file(self) -> Path:
        """The user's own settings, never overwritten."""
        return self.root / "neo4j.conf"

    @property
    def neo4j(self) -> Path:
        """What Neo4j calls its home."""
        return self.root / "server"

    @property
    def data(self) -> Path:
        return self.neo4j / "data"

    @property
    def replaced_data(self) -> Path:
        """Where the old store waits while a restored one is moved into place."""
        return self.neo4j / "data.replaced"

    @property
    def staging(self) -> Path:
        """The home into which a backup is unpacked, on the store's disk so that it can be renamed into place."""
        return self.neo4j / "restore"

    @property
    def backup_link(self) -> Path:
        """Leads to the unfinished file while a backup is written."""
        return self.neo4j / "run" / "backup"

    def has_leftovers(self) -> bool:
        """Of a backup or restore that was killed, or is under way."""
        return any(map(os.path.lexists, (self.staging, self.backup_link, self.replaced_data)))

    @property
    def log_file(self) -> Path:
        """What the server has printed since it was last started."""
        return self.neo4j / "logs" / "console.log"

    @property
    def state_file(self) -> Path:
        return self.neo4j / "run" / "state.json"

    @property
    def control_lock(self) -> Path:
        """Held by the etgraph process that starts, stops, backs up or restores."""
        return self.neo4j / "run" / "control.lock"

    @property
    def server_lock(self) -> Path:
        """Held by the server for as long as it lives."""
        return self.neo4j / "run" / "server.lock"

    def read_log(self, name: str = "console.log") -> str:
        try:
            return self.log_file.with_name(name).read_text("utf-8", "replace")
        except FileNotFoundError:
            return ""

    def has_store(self) -> bool:
        return any((data / "databases" / DATABASE).is_dir() for data in (self.data, self.replaced_data))

    def create(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that holds other things, or is another user's, keeps its mode. Ours inside it are private anyway.
        if self.root.stat().st_uid == os.getuid() and not any(self.root.iterdir()):
            self.root.chmod(0o700)
        self.neo4j.mkdir(mode=0o700, exist_ok=True)
        for name in ("conf", "import", "logs", "plugins", "run", "web"):
            (self.neo4j / name).mkdir(exist_ok=True)
