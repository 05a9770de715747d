"""A registry's URL and credentials, checked once."""

from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from solrroute._net.http.credentials import Tls
from solrroute._net.zookeeper.accessor import is_node_name
from solrroute._net.zookeeper.settings import DEFAULT_SESSION_TIMEOUT, Settings
from solrroute.discovery.etcd.store import EtcdStore
from solrroute.discovery.store import Store
from solrroute.discovery.zookeeper import ZooKeeperStore
from solrroute.errors import ConfigurationError

_DEFAULT_PORTS = {"etcd": 2379, "zk": 2181}
_DEFAULT_ROOT = "services"


@dataclass(frozen=True)
class Address:
    scheme: str
    hosts: tuple[str, ...]
    root: str
    auth: tuple[str, str] | None = field(repr=False)
    tls: Tls | None

    @classmethod
    def parse(cls, url: str, auth: tuple[str, str] | None, tls: Tls | None) -> "Address":
        scheme, _, rest = url.strip().partition("://")
        authority, _, path = rest.partition("/")
        login, _, hosts = authority.rpartition("@")
        names = [name for name in path.split("/") if name] or [_DEFAULT_ROOT]
        try:
            if not all(map(is_node_name, names)) or set(path) & set("?,@"):
                raise ValueError
            endpoints = tuple(
                _with_port(host.strip(), _DEFAULT_PORTS[scheme]) for host in hosts.split(",")
            )
        except (KeyError, ValueError):
            # The URL is not quoted, as it may hold a password.
            raise ConfigurationError(
                "A registry's URL is etcd://host:port,host:port/root or zk://host:port/root."
            ) from None
        if login and auth is None:
            user, _, password = login.partition(":")
            auth = unquote(user), unquote(password)
        return cls(scheme, endpoints, "/" + "/".join(names), auth, tls)

    def __str__(self) -> str:
        return f"{self.scheme}://{','.join(self.hosts)}{self.root}"

    def open(self, timeout: float) -> Store:
        if self.scheme == "etcd":
            return EtcdStore(self.hosts, self.auth, self.tls, timeout)
        return ZooKeeperStore(
            Settings(",".join(self.hosts), DEFAULT_SESSION_TIMEOUT, self.auth, self.tls), timeout
        )


def _with_port(host: str, default: int) -> str:
    parts = urlsplit(f"//{host}")
    if not parts.hostname:
        raise ValueError
    return host if parts.port else f"{host}:{default}"
