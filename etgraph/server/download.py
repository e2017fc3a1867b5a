"""Downloads jars in parallel. A jar gets its name only after its checksum has matched."""

from __future__ import annotations

import hashlib
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from http.client import HTTPException
from pathlib import Path
from typing import BinaryIO
from urllib.error import HTTPError, URLError

from etgraph.errors import ServerError
from etgraph.server.jars import Jar
from etgraph.server.repository import Client, choose_repository, places_of

# Most jars are small, so round trips rather than bandwidth set the pace.
_CONNECTIONS = 8
_RETRY_DELAYS_S = (0.2, 1.0, 3.0)
_TIMEOUT_S = 20
_IMPATIENT_TIMEOUT_S = 5


class _TransferError(Exception):
    def __init__(self, reason: object, *, retry: bool = True) -> None:
        super().__init__(reason)
        self.retry = retry


def download(jars: Sequence[Jar], folder: Path, advance: Callable[[int], None], *, patient: bool) -> None:
    """Fetch `jars` into `folder`. `advance` is called on this thread, with byte counts that add up to their size."""
    _Download(jars, folder, patient).run(advance)


class _Download:
    def __init__(self, jars: Sequence[Jar], folder: Path, patient: bool) -> None:
        self._client = Client(choose_repository())
        self._folder = folder
        self._patient = patient
        self._waiting = sorted(jars, key=lambda jar: jar.size)  # Taken from the end, so no large jar starts last.
        self._cancelled = threading.Event()
        self._events: queue.SimpleQueue[int | Exception | None] = queue.SimpleQueue()

    def run(self, advance: Callable[[int], None]) -> None:
        # Daemon threads, unlike a pool's, do not make Ctrl-C wait for a stalled connection.
        for _ in range(_CONNECTIONS):
            threading.Thread(target=self._work, daemon=True).start()
        try:
            for _ in range(_CONNECTIONS):
                while (event := self._events.get()) is not None:
                    if isinstance(event, Exception):
                        raise event
                    advance(event)
        finally:
            self._cancelled.set()

    def _work(self) -> None:
        while not self._cancelled.is_set():
            try:
                jar = self._waiting.pop()
            except IndexError:
                break
            try:
                self._fetch(jar)
            except Exception as error:
                self._events.put(error)
                break
        self._events.put(None)

    def _fetch(self, jar: Jar) -> None:
        partial = self._folder / f"{jar.name}.{os.urandom(4).hex()}.part"
        reported = 0
        for delay_s in (*_RETRY_DELAYS_S, None):
            try:
                with partial.open("wb") as file:
                    for chunk in self._verified_chunks(jar):
                        file.write(chunk)
                        self._events.put(max(file.tell() - reported, 0))
                        reported = max(file.tell(), reported)
                partial.replace(self._folder / jar.name)
                return
            except _TransferError as error:
                if delay_s is None or not error.retry or self._cancelled.wait(delay_s):
                    raise ServerError(
                        f"Cannot fetch {jar.name} from {self._client.repository.url}: {error}. Check the network "
                        "and HTTPS_PROXY, set ETGRAPH_MAVEN_URL to a Maven mirror, or copy a filled cache to "
                        f"{self._folder.parent}."
                    ) from None
            finally:
                partial.unlink(missing_ok=True)

    def _open(self, jar: Jar) -> BinaryIO:
        remote, local = places_of(jar)
        if local and jar.is_intact(local):
            return local.open("rb")
        return self._client.open(remote, _TIMEOUT_S if self._patient else _IMPATIENT_TIMEOUT_S)

    def _verified_chunks(self, jar: Jar) -> Iterator[bytes]:
        digest = hashlib.sha256()
        left = jar.size
        try:
            with self._open(jar) as body:
                while left and not self._cancelled.is_set() and (chunk := body.read(min(left, 1 << 17))):
                    digest.update(chunk)
                    left -= len(chunk)
                    yield chunk
        except HTTPError as error:
            error.close()
            raise _TransferError(f"HTTP {error.code}", retry=error.code >= 500 or error.code in (408, 429)) from None
        except URLError as error:
            raise _TransferError(error.reason, retry=self._patient) from None
        except OSError as error:
            raise _TransferError(error) from None
        except (HTTPException, ValueError) as error:  # Their text may quote a proxy's password.
            raise _TransferError(f"bad address or reply ({type(error).__name__})") from None
        if left:
            raise _TransferError("the download was cut short")
        if digest.hexdigest() != jar.sha256:
            raise _TransferError("its SHA-256 is not the expected one")
