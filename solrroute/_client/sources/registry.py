"""The cluster's state over HTTP, from Solr nodes that are found in a service registry."""

import logging
from dataclasses import dataclass
from urllib.parse import parse_qsl

from solrroute._client.sources.http import HttpSource, Reach
from solrroute._client.sources.source import Interests, Publish
from solrroute._net.http.credentials import Tls
from solrroute.discovery.address import Address
from solrroute.discovery.instance import Instance, is_plain_host
from solrroute.discovery.registry import Registry
from solrroute.errors import ConfigurationError, RejectedError, UnavailableError

# Short, so that a client with a short deadline still learns why it cannot connect.
_LISTING_TIMEOUT = 1.5
_MOST_REFUSALS_PASSED_OVER = 2

_log = logging.getLogger("solrroute")


@dataclass(frozen=True)
class RegisteredService:
    address: Address
    service: str
    zone: str | None

    @classmethod
    def parse(
        cls, source: str, auth: tuple[str, str] | None, tls: Tls | None
    ) -> "RegisteredService":
        url, _, query = source.partition("?")
        params = dict(parse_qsl(query))
        if "service" not in params or params.keys() - {"service", "zone"}:
            raise ConfigurationError(
                "A registry as a source ends in ?service=NAME, and perhaps &zone=ZONE."
            )
        return cls(Address.parse(url, auth, tls), params["service"], params.get("zone"))

    def __str__(self) -> str:
        return f"{self.address}?service={self.service}" + (
            f"&zone={self.zone}" if self.zone else ""
        )


class RegistrySource(HttpSource):
    def __init__(
        self, registered: RegisteredService, reach: Reach, interests: Interests, publish: Publish
    ) -> None:
        self._registered = registered
        self._registry = Registry(registered.address, _LISTING_TIMEOUT)
        self._urls: list[str] = []
        self._skipped_hosts: set[str] = set()
        self._refusals = 0
        super().__init__(self._seeds, reach, interests, publish)
        self._registry.watch(registered.service, registered.zone).subscribe(self._follow)

    def close(self) -> None:
        super().close()
        self._registry.close()

    def _seeds(self) -> list[str]:
        urls = self._urls
        first = self._refusals % (len(urls) or 1)
        return urls[first:] + urls[:first]

    def _follow(self, instances: frozenset[Instance]) -> None:
        self._use(instances)
        self.refresh()

    def _use(self, instances: frozenset[Instance]) -> None:
        skipped = {each.host for each in instances if not is_plain_host(each.host)}
        for host in skipped - self._skipped_hosts:
            _log.warning(
                "Skipping %r at %s: it is no host name or IP address", host, self._registered
            )
        self._skipped_hosts = skipped
        self._urls = sorted(_url_of(each) for each in instances if each.host not in skipped)

    def _poll(self) -> None:
        if not (self._urls or self._learned):
            # Unlike the watch, this says why it has nothing.
            registered = self._registered
            self._use(self._registry.instances(registered.service, registered.zone))
            if not self._urls:
                skipped = "".join(f" {host!r} is no valid host." for host in self._skipped_hosts)
                raise UnavailableError(f"No instance is registered at {registered}.{skipped}")
        # An entry may name a server that is not Solr, so one refusal does not speak for all.
        for _ in range(min(len(self._urls) - 1, _MOST_REFUSALS_PASSED_OVER)):
            try:
                return super()._poll()
            except RejectedError:
                self._refusals += 1
        return super()._poll()


def _url_of(instance: Instance) -> str:
    scheme = "https" if instance.metadata.get("scheme") == "https" else "http"
    return f"{scheme}://{instance.address}/solr"
