"""Chooses the Maven repository to fetch from, and the way to reach it."""

from __future__ import annotations

import base64
import os
import re
import ssl
import urllib.request
from dataclasses import dataclass, field
from fnmatch import fnmatch
from http.client import HTTPResponse
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from xml.etree import ElementTree

from jgo.constants import MAVEN_CENTRAL_URL
from jgo.maven import MavenContext

from etgraph.errors import ServerError
from etgraph.server.jars import Jar


@dataclass(frozen=True)
class Repository:
    url: str  # Without credentials, so that it can be shown.
    login: str | None = field(default=None, repr=False)
    proxy: str | None = field(default=None, repr=False)


class Client:
    """Opens the files of a repository. Threads may share it."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        proxies = urllib.request.getproxies()
        if repository.proxy:
            proxies = {"http": repository.proxy, "https": repository.proxy, **proxies}
        context = ssl.create_default_context()
        if not context.cert_store_stats()["x509_ca"] and find_spec("certifi"):
            import certifi  # Some Pythons, such as the official one for macOS, come without root certificates.

            context.load_verify_locations(certifi.where())
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=context)
        )

    def open(self, path: str, timeout_s: float) -> HTTPResponse:
        request = urllib.request.Request(f"{self.repository.url}/{path}", headers={"User-Agent": "etgraph"})
        if login := self.repository.login:
            request.add_unredirected_header("Authorization", "Basic " + base64.b64encode(login.encode()).decode())
        response: HTTPResponse = self._opener.open(request, timeout=timeout_s)
        return response


def places_of(jar: Jar) -> tuple[str, Path | None]:
    """A jar's path in any repository, and where Maven would keep it on this machine."""
    group, name, version, *classifier = jar.coordinates.split(":")
    component = MavenContext(offline=True).project(group, name).at_version(version)
    artifact = component.artifact(*classifier)
    return (component.path_prefix / artifact.filename).as_posix(), artifact.cached_path


def choose_repository() -> Repository:
    """`ETGRAPH_MAVEN_URL`, else the mirror in Maven's `settings.xml`, else Maven's default."""
    if url := os.environ.get("ETGRAPH_MAVEN_URL", "").strip():
        return Repository(*_split_login(url, "ETGRAPH_MAVEN_URL"))
    file = Path("~/.m2/settings.xml").expanduser()
    settings = _read_settings(file)
    if mirror := _central_mirror(_entries(settings, "mirrors")):
        url, login = _split_login(mirror.get("url", ""), f"The mirror in {file}")
        for server in _entries(settings, "servers"):
            if server.get("id") == mirror.get("id") and "username" in server:
                login = f"{server['username']}:{server.get('password', '')}"
    else:
        url, login = MAVEN_CENTRAL_URL, None
    return Repository(url, login, _proxy(_entries(settings, "proxies"), urlsplit(url).hostname or ""))


def _split_login(url: str, source: str) -> tuple[str, str | None]:
    if url.startswith("file:"):
        return url.rstrip("/"), None
    parts = re.fullmatch(r"(https?://)(?:(.*)@)?((?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?(?:/\S*)?)", url)
    if parts is None:
        raise ServerError(f"{source} is not the address of a Maven repository. Give an https, http or file URL.")
    return parts[1] + parts[3].rstrip("/"), unquote(parts[2]) if parts[2] else None


def _read_settings(file: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(file).getroot()
    except OSError:
        return ElementTree.Element("settings")
    except ElementTree.ParseError as error:
        raise ServerError(f"{file} is not valid XML ({error}). Fix it, or set ETGRAPH_MAVEN_URL.") from error


def _entries(settings: ElementTree.Element, section: str) -> list[dict[str, str]]:
    def text(element: ElementTree.Element) -> str:
        return re.sub(r"\$\{env\.(\w+)\}", lambda name: os.environ.get(name[1], ""), (element.text or "").strip())

    return [
        {child.tag.rpartition("}")[2]: text(child) for child in entry}
        for entry in settings.iterfind(f"{{*}}{section}/*")
    ]


def _central_mirror(mirrors: list[dict[str, str]]) -> dict[str, str] | None:
    """As in Maven, a mirror of exactly `central` wins over the first whose pattern covers it."""
    covering = []
    for mirror in mirrors:
        patterns = {pattern.strip() for pattern in mirror.get("mirrorOf", "").split(",")}
        if patterns == {"central"}:
            return mirror
        if patterns & {"central", "*", "external:*"} and "!central" not in patterns:
            covering.append(mirror)
    return covering[0] if covering else None


def _proxy(proxies: list[dict[str, str]], host: str) -> str | None:
    for proxy in proxies:
        exempt = any(fnmatch(host, pattern.strip()) for pattern in re.split("[|,]", proxy.get("nonProxyHosts", "-")))
        if proxy.get("active") != "false" and "host" in proxy and not exempt:
            login = ":".join(quote(proxy.get(part, ""), safe="") for part in ("username", "password"))
            return f"http://{login + '@' if proxy.get('username') else ''}{proxy['host']}:{proxy.get('port', 8080)}"
    return None
