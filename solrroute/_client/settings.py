"""What a `Cluster` was asked to connect to, checked once. It is all that a pickle holds."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict
from urllib.parse import unquote, urlsplit

from solrroute._client.sources.registry import RegisteredService, RegistrySource
from solrroute._client.sources.source import Interests, Publish, Simulation, Source
from solrroute._client.sources.urls import UrlSource
from solrroute._client.sources.zookeeper import ZooKeeperSource
from solrroute._engine.drivers.runner import Environment
from solrroute._net.http.credentials import Credentials, Tls
from solrroute._net.zookeeper.settings import Settings as ZooKeeperSettings
from solrroute.errors import ConfigurationError

Rewrite = Callable[[str], str] | Mapping[str, str] | None


class SourceKeywords(TypedDict, total=False):
    """Those of `Cluster`'s keywords that a client passes on, and has no use for itself."""

    rewrite_url: Rewrite
    session_timeout: float
    zk_auth: tuple[str, str] | None
    zk_tls: Tls | None
    registry_auth: tuple[str, str] | None
    registry_tls: Tls | None


class _PysolrUrls(tuple[str, ...]):
    """Each ends in the name of a core or a collection."""


def with_name(source: Any, collection: str | None) -> tuple[Any, str]:
    """A client's source and name, where the source may hold the name as pysolr's URLs do."""
    urls = _urls_in(source) if isinstance(source, Sequence) else []
    if collection is not None:
        is_repeated = urls and all(url.endswith(f"/solr/{collection}") for url in urls)
        return _PysolrUrls(urls) if is_repeated else source, collection
    if not urls or any(url.count("/") < 3 or url.endswith("/solr") for url in urls):
        raise ConfigurationError(
            "Name a collection, or give a URL that ends in one, as in http://host:8983/solr/books."
        )
    return _PysolrUrls(urls), unquote(urls[0].rpartition("/")[2])


def _urls_in(source: str | Sequence[str]) -> list[str]:
    text = (source if isinstance(source, str) else ",".join(source)).strip(", \t\r\n")
    is_http = text.lower().startswith(("http://", "https://"))
    return [url.rstrip("/") for url in re.split(r"\s*,\s*(?=\w+://)", text)] if is_http else []


class ClusterSettings:
    def __init__(
        self,
        source: str | Sequence[str] | Simulation,
        credentials: Credentials,
        rewrite_url: Rewrite,
        for_zookeeper: tuple[float, tuple[str, str] | None, Tls | None],
        for_registry: tuple[tuple[str, str] | None, Tls | None],
    ) -> None:
        self.credentials = credentials
        self.zookeeper: ZooKeeperSettings | None = None
        self.registered: RegisteredService | None = None
        self.seeds: tuple[str, ...] = ()
        self._names: tuple[str, ...] = ()
        if isinstance(rewrite_url, Mapping):
            rewrite_url = {url.rstrip("/"): reachable for url, reachable in rewrite_url.items()}
        self._rewrite_url, self.rewrites_by_function = rewrite_url, callable(rewrite_url)
        self.environment = source if isinstance(source, Simulation) else Environment()
        if isinstance(source, Simulation):
            self.source = type(source).__name__
            return
        text = (source if isinstance(source, str) else ",".join(source)).strip()
        if urls := _urls_in(source):
            self.seeds = tuple(self._seed(url) for url in urls)
            if isinstance(source, _PysolrUrls):
                if len({urlsplit(url).netloc.rpartition("@")[0] for url in urls} - {""}) > 1:
                    raise ConfigurationError("The URLs must not have different credentials.")
                self._names = tuple(unquote(url.rpartition("/")[2]) for url in urls)
                self.seeds = tuple(seed.rpartition("/")[0] for seed in self.seeds)
            self.source = ",".join(self.seeds)
        elif text.startswith("etcd://") or (text.startswith("zk://") and "?" in text):
            self.registered = RegisteredService.parse(text, *for_registry)
            self.source = str(self.registered)
        else:
            self.source = text.removeprefix("zk://")
            self.zookeeper = ZooKeeperSettings(self.source, *for_zookeeper)

    def address(self, base_url: str) -> str:
        """Where this process reaches a node that advertises `base_url`."""
        rewrite = self._rewrite_url
        if rewrite is None:
            return base_url
        reachable = rewrite.get(base_url) if isinstance(rewrite, Mapping) else rewrite(base_url)
        return (reachable or base_url).rstrip("/")

    def open_source(self, interests: Interests, publish: Publish) -> Source:
        if isinstance(self.environment, Simulation):
            return self.environment.open_source(interests, publish)
        if self.zookeeper:
            return ZooKeeperSource(self.zookeeper, interests, publish)
        if self.registered:
            return RegistrySource(self.registered, self, interests, publish)
        return UrlSource(self.seeds, self._names, self, interests, publish)

    def _seed(self, text: str) -> str:
        """The URL without its credentials, which move to `credentials`."""
        try:
            url = urlsplit(text)
            valid = url.hostname and url.port != 0 and url.scheme in ("http", "https")
            valid = valid and not (url.query or url.fragment or re.search(r"[\s,@]", url.path))
        except ValueError:
            valid = False
        if not valid:
            # The URL is not quoted, as it may hold a password.
            raise ConfigurationError("Each Solr URL must have the form http(s)://host:port/solr.")
        if url.username and self.credentials.auth is None:
            auth = unquote(url.username), unquote(url.password or "")
            self.credentials = replace(self.credentials, auth=auth)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/') or '/solr'}"
