"""The names that `solrroute` exports."""

import solrroute.events as events
import solrroute.facets as facets
import solrroute.query as query
import solrroute.routing as routing
from solrroute.client.admin import Admin
from solrroute.client.blocking import Cluster, Solr, connect
from solrroute.client.indexer import Indexer
from solrroute.client.scan import Scan
from solrroute.client.stats import Stats
from solrroute.drivers.observing import CallObserver
from solrroute.errors import (
    AttemptRecord,
    ClosedError,
    CollectionNotFoundError,
    ConfigurationError,
    FailureLimitError,
    OutcomeUnknownError,
    RebuildError,
    RejectedError,
    SandboxError,
    ServerError,
    SolrRouteError,
    UnavailableError,
)
from solrroute.http.credentials import Tls
from solrroute.indexing.report import Delete, Outcome, Report
from solrroute.model.collection import (
    Collection,
    Replica,
    ReplicaState,
    ReplicaType,
    Router,
    Shard,
    ShardState,
)
from solrroute.model.hashing import HashRange
from solrroute.model.state import ClusterState, ConnectionState
from solrroute.operations.finding import Page
from solrroute.pysolr_types import Results
from solrroute.rebuilding.plan import RebuildReport
from solrroute.version import __version__
from solrroute.zookeeper import ZooKeeperAccessor

__all__ = [
    "Admin",
    "AttemptRecord",
    "CallObserver",
    "ClosedError",
    "Cluster",
    "ClusterState",
    "Collection",
    "CollectionNotFoundError",
    "ConfigurationError",
    "ConnectionState",
    "Delete",
    "FailureLimitError",
    "HashRange",
    "Indexer",
    "Outcome",
    "OutcomeUnknownError",
    "Page",
    "RebuildError",
    "RebuildReport",
    "RejectedError",
    "Replica",
    "ReplicaState",
    "ReplicaType",
    "Report",
    "Results",
    "Router",
    "SandboxError",
    "Scan",
    "ServerError",
    "Shard",
    "ShardState",
    "Solr",
    "SolrRouteError",
    "Stats",
    "Tls",
    "UnavailableError",
    "ZooKeeperAccessor",
    "__version__",
    "connect",
    "events",
    "facets",
    "query",
    "routing",
]
