"""An engine for django-haystack. docs/frameworks.md shows the settings."""

from typing import Any

from django.core.exceptions import ImproperlyConfigured
from haystack.backends.solr_backend import SolrEngine, SolrSearchBackend

from solrroute import Solr, connect

__all__ = ["SolrRouteBackend", "SolrRouteEngine"]

# Haystack makes a backend for each thread and drops it without a word, so one client for each
# collection stays here and keeps it followed. A cluster starts anew in a forked worker by itself.
_clients: dict[str, dict[str | None, Solr]] = {}


class SolrRouteBackend(SolrSearchBackend):  # type: ignore[misc]
    """Haystack's Solr backend, with a solrroute client as its `conn`."""

    def __init__(self, connection_alias: str, **settings: Any) -> None:
        source, name = settings.get("SOURCE") or settings.get("URL"), settings.get("COLLECTION")
        if not source or not (name or "://" in str(source)):
            raise ImproperlyConfigured(
                f"The Haystack connection {connection_alias!r} needs SOURCE and COLLECTION, or URL."
            )
        # The parent insists on a URL, for a plain client that is replaced before it is used.
        ours = {"URL": "", "KWARGS": {}}
        # By default Haystack would only log a write that has failed.
        super().__init__(connection_alias, **{"SILENTLY_FAIL": False, **settings, **ours})
        options = {"lazy": True, **settings.get("KWARGS", {})}
        if "TIMEOUT" in settings:  # Haystack's default of 10 s is shorter than a leader election
            options.setdefault("timeout", settings["TIMEOUT"])
        own = {key: v for key, v in options.items() if key == "lazy" or hasattr(Solr, key)}
        clients = _clients.setdefault(repr((source, settings.get("KWARGS"))), {})
        if name not in clients:
            shared = next((client.cluster for client in clients.copy().values()), None)
            clients.setdefault(name, connect(shared or source, name, **own if shared else options))
        self.conn = clients[name].cluster.client(clients[name].collection_name, **own)


class SolrRouteEngine(SolrEngine):  # type: ignore[misc]
    """The `ENGINE` of a Haystack connection.

    Its settings are `SOURCE` and `COLLECTION`, as for `solrroute.connect`, or else the `URL` that
    the stock engine takes. `TIMEOUT` defaults to 60 seconds, and `KWARGS` holds any other option.
    `SILENTLY_FAIL` is off by default.
    """

    backend = SolrRouteBackend
