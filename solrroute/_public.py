"""The names that `solrroute` exports."""

import solrroute.events as events
import solrroute.facets as facets
import solrroute.fields as fields
import solrroute.query as query
import solrroute.routing as routing
from solrroute._client.handle import Stats
from solrroute._client.solr import Cluster, Solr, connect
from solrroute._engine.drivers.observing import CallObserver
from solrroute._features.admin.admin import Admin
from solrroute._features.admin.migrating.planning import SchemaChange
from solrroute._features.admin.on_call.problems import Problem
from solrroute._features.admin.rebuild.plan import RebuildReport
from solrroute._features.comparing.comparison import Difference
from solrroute._features.comparing.findings import Diff
from solrroute._features.comparing.syncing import SyncReport
from solrroute._features.indexing.indexer import Indexer
from solrroute._features.indexing.report import Delete, Outcome, Report
from solrroute._features.scanning.scan import Scan
from solrroute._features.searching.finding import Page
from solrroute._model.collection import (
    Collection,
    Replica,
    ReplicaState,
    ReplicaType,
    Router,
    Shard,
    ShardState,
)
from solrroute._model.hashing import HashRange
from solrroute._model.state import ClusterState, ConnectionState
from solrroute._net.http.credentials import Tls
from solrroute._net.zookeeper.accessor import ZooKeeperAccessor
from solrroute._pysolr_types import Results
from solrroute._version import __version__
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
    "Diff",
    "Difference",
    "FailureLimitError",
    "HashRange",
    "Indexer",
    "Outcome",
    "OutcomeUnknownError",
    "Page",
    "Problem",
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
    "SchemaChange",
    "ServerError",
    "Shard",
    "ShardState",
    "Solr",
    "SolrRouteError",
    "Stats",
    "SyncReport",
    "Tls",
    "UnavailableError",
    "ZooKeeperAccessor",
    "__version__",
    "connect",
    "events",
    "facets",
    "fields",
    "query",
    "routing",
]
