"""Prepares a database for etgraph, and brings a store of an older format up to date."""

from __future__ import annotations

import random
import time
from collections.abc import Callable

from etgraph.errors import EtgraphError, ServerError
from etgraph.graph import schema
from etgraph.store.connection import SETTLED, Connection, Transaction

MIGRATIONS: dict[int, Callable[[Connection], None]] = {}
"""By the format that each starts from. One must be safe to run again, since a client can die in the middle of it."""

_CONSTRAINTS = {"EtgraphStore": "key", "EtgraphRun": "name", "EtgraphEntry": "id"}
_SCHEMA_ATTEMPTS = 5


def open_store(connection: Connection) -> bool:
    """Whether the database holds a store. Asks the leader, so that later reads see all that was written before."""
    rows = connection.write(f"{SETTLED}MATCH (s:EtgraphStore) RETURN s.format AS format")
    if not rows:
        return False
    found = rows[0]["format"]
    if (
        not isinstance(found, int)
        or found > schema.FORMAT
        or any(n not in MIGRATIONS for n in range(found, schema.FORMAT))
    ):
        raise ServerError(
            f"The store at {connection.endpoint.uri} has format {found}, and this etgraph reads format "
            f"{schema.FORMAT}. Upgrade etgraph; the store was left as it is."
        )
    for older in range(found, schema.FORMAT):
        MIGRATIONS[older](connection)
        connection.write("MATCH (s:EtgraphStore {format: $older}) SET s.format = $older + 1", {"older": older})
    return True


def create_store(connection: Connection) -> None:
    """The marker node comes last, so a store that has one has all its indexes."""
    statements = [
        f"CREATE CONSTRAINT {label.lower()}_{key} IF NOT EXISTS FOR (n:{label}) REQUIRE n.{key} IS UNIQUE"
        for label, key in _CONSTRAINTS.items()
    ]
    indexes = [
        f"CREATE INDEX etgraph_{label.lower()} IF NOT EXISTS FOR (n:{label}) ON (n.run_id)"
        for kind in schema.NODES
        for label in kind.indexed
    ]

    def create_indexes(tx: Transaction) -> None:
        for statement in indexes:
            tx.run(statement).consume()

    for attempt in range(_SCHEMA_ATTEMPTS, 0, -1):
        try:
            for statement in statements:
                connection.write(statement)
            connection.transact(create_indexes)
            connection.write("CALL db.awaitIndexes(300)")
            break
        except EtgraphError:
            # Clients that race to create the same index get errors in spite of IF NOT EXISTS.
            if attempt == 1:
                raise
            time.sleep(random.uniform(0.1, 0.6))
    connection.write(
        "MERGE (s:EtgraphStore {key: 'store'}) ON CREATE SET s.format = $format", {"format": schema.FORMAT}
    )
