"""Transactions on one database, with retries, causal consistency and errors that say what to do."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import neo4j
from neo4j import exceptions
from neo4j.graph import Node, Path, Relationship
from neo4j.time import Date, DateTime, Duration, Time

from etgraph.errors import EtgraphError, ServerError, UsageError
from etgraph.server import Endpoint

T = TypeVar("T")
Row = dict[str, Any]
Transaction = neo4j.ManagedTransaction

# A cluster needs this long to elect a leader. A private server that is gone stays gone, so only deadlocks are retried.
_RETRY_SECONDS = {False: 30.0, True: 4.0}
_CONNECT_SECONDS = 10.0
_LOST_COMMITS = 3

SETTLED = "CYPHER 5 replan=skip "
"""Opens a statement whose plan does not depend on the store's size. Else each ingest has it planned anew."""

# The driver warns of every retry; what matters is the error once they are used up.
logging.getLogger("neo4j").addHandler(logging.NullHandler())


class Conflict(UsageError):
    """A uniqueness constraint refused the write."""


class Vanished(ServerError):
    """A node was deleted while a statement was reading it."""


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        with self._explained():
            self._driver = neo4j.GraphDatabase.driver(
                endpoint.uri,
                auth=(endpoint.username, endpoint.password) if endpoint.password else None,
                connection_timeout=_CONNECT_SECONDS,
                max_transaction_retry_time=_RETRY_SECONDS[endpoint.private],
                initial_retry_delay=0.1,
                notifications_min_severity="OFF",
                telemetry_disabled=True,
                user_agent="etgraph",
            )
            try:
                # Without this, a wrong address would be retried as if a cluster were electing a leader.
                self._driver.verify_connectivity()
            except BaseException:
                self._driver.close()
                raise

    def close(self) -> None:
        self._driver.close()

    def read(self, statement: str, parameters: Mapping[str, Any] | None = None) -> list[Row]:
        return self.table(statement, parameters)[1]

    def table(self, statement: str, parameters: Mapping[str, Any] | None = None) -> tuple[list[str], list[Row]]:
        """The columns and rows of a statement, in a transaction that the server refuses to write in."""
        with self._explained(), self._session() as session:
            return session.execute_read(_table, statement, parameters)

    def write(self, statement: str, parameters: Mapping[str, Any] | None = None) -> list[Row]:
        return self.transact(lambda tx: _table(tx, statement, parameters)[1])

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` on the leader. It must be safe to repeat, even after a commit whose answer was lost."""
        with self._explained():
            for _ in range(_LOST_COMMITS):
                try:
                    with self._session() as session:
                        return session.execute_write(work)
                except exceptions.IncompleteCommit:
                    continue
            raise exceptions.ServiceUnavailable("the connection keeps breaking during commits")

    def run_once(self, statement: str, parameters: Mapping[str, Any]) -> tuple[list[str], list[Row], dict[str, int]]:
        """A writing statement that is never repeated. Also returns what it changed."""
        with self._explained(), self._session() as session:
            result = session.run(statement, dict(parameters))
            columns, rows = _rows(result)
            counters = vars(result.consume().counters)
            return columns, rows, {name: n for name, n in counters.items() if n and not name.startswith("_")}

    def profile(self, statement: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
        with self._explained(), self._session() as session:
            return (
                session.execute_read(lambda tx: tx.run(f"PROFILE {statement}", dict(parameters)).consume().profile)
                or {}
            )

    def _session(self) -> neo4j.Session:
        return self._driver.session(
            database=self.endpoint.database, bookmark_manager=self._driver.execute_query_bookmark_manager, fetch_size=-1
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except exceptions.Neo4jError as error:
            raise self._from_server(error) from error
        except (exceptions.DriverError, OSError) as error:
            raise self._unreachable(error) from error
        except ValueError as error:
            if "resolve" not in str(error) and "port" not in str(error).lower():
                raise
            raise self._unreachable(error) from error

    def _unreachable(self, error: Exception) -> ServerError:
        uri, cause = self.endpoint.uri, str(error).partition("\n")[0].rstrip(":. ")[:200]
        if self.endpoint.private:
            return ServerError(
                f"The private Neo4j server at {uri} stopped answering. Run the command again to restart it."
            )
        return ServerError(
            f"Cannot reach Neo4j at {uri} ({cause}). Check NEO4J_URI and that the server is running, "
            "or unset NEO4J_URI to use a private server."
        )

    def _from_server(self, error: exceptions.Neo4jError) -> EtgraphError:
        code, message, uri = error.code or "", (error.message or str(error)).strip(), self.endpoint.uri
        if isinstance(error, exceptions.AuthError) or "AuthenticationRateLimit" in code or "CredentialsExpired" in code:
            remedy = (
                "Run `etgraph db reset-password`"
                if self.endpoint.private
                else "Check NEO4J_USERNAME and NEO4J_PASSWORD"
            )
            return ServerError(f"Neo4j at {uri} refused the login as {self.endpoint.username!r}. {remedy}.")
        if "DatabaseNotFound" in code:
            return ServerError(f"Neo4j at {uri} has no database {self.endpoint.database!r}. Check NEO4J_DATABASE.")
        if "AccessMode" in code:
            return UsageError("The statement writes to the store. To allow that, run it with `etgraph cypher --write`.")
        if "ConstraintValidationFailed" in code:
            return Conflict(message)
        if "EntityNotFound" in code:
            return Vanished(f"{message.rstrip('.')}. A run was removed meanwhile; try again.")
        if "Memory" in code:
            return ServerError(f"Neo4j at {uri} ran out of memory. Ask about fewer runs at once, or give it more heap.")
        if (
            isinstance(error, exceptions.ClientError)
            and "Security" not in code
            and "Procedure.ProcedureCall" not in code
        ):
            return UsageError(f"Neo4j refused the statement: {message}")
        remedy = (
            "If its disk is full, free some space; then try again"
            if "Security" not in code
            else "Check the user's rights"
        )
        # A failed commit is described with a dump of the transaction, in braces.
        cause = re.sub(r" \{.*\}", "", message.partition("\n")[0]).rstrip(".")[:300]
        return ServerError(f"Neo4j at {uri} failed: {cause}. {remedy}.")


def _table(tx: Transaction, statement: str, parameters: Mapping[str, Any] | None) -> tuple[list[str], list[Row]]:
    return _rows(tx.run(statement, dict(parameters or {})))


def _rows(result: neo4j.Result) -> tuple[list[str], list[Row]]:
    columns = list(result.keys())
    return columns, [dict(zip(columns, map(_plain, record), strict=True)) for record in result]


def _plain(value: Any) -> Any:
    """The driver's own types as those of Python, so that no caller depends on the driver."""
    if value is None or type(value) in (int, str, float, bool):
        return value
    if isinstance(value, Duration):
        return value.iso_format()
    if isinstance(value, (list, tuple)):
        return [item if type(item) is int else _plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Node):
        return {"labels": sorted(value.labels), **_plain(dict(value))}
    if isinstance(value, Relationship):
        return {"type": value.type, **_plain(dict(value))}
    if isinstance(value, Path):
        steps = zip(value.relationships, value.nodes[1:], strict=True)
        return _plain([value.start_node, *(part for step in steps for part in step)])
    return value.to_native() if isinstance(value, (Date, DateTime, Time)) else value
