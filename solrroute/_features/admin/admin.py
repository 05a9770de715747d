"""`Admin` and `AsyncAdmin`."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any

from solrroute._engine.caller import Caller
from solrroute._engine.job import Bridge, Job
from solrroute._engine.verbs import AwaitableVerbs, BlockingVerbs, Verb
from solrroute._features.admin import operations
from solrroute._features.admin.rebuild import rebuild
from solrroute._features.admin.rebuild.plan import Plan, RebuildReport, as_names
from solrroute._features.indexing.frames import Table

_Fields = Mapping[str, Any]
_Documents = Iterable[_Fields] | AsyncIterable[_Fields]


class AdminBase:
    """It acts for a `Cluster` or a client, with that one's credentials and time-out."""

    upload_configset = Verb(operations.upload_configset)
    create_collection = Verb(operations.create_collection)
    delete_collection = Verb(operations.delete_collection)
    set_alias = Verb(operations.set_alias)
    delete_alias = Verb(operations.delete_alias)
    run = Verb(operations.run)

    def __init__(self, caller: Caller) -> None:
        self._own_caller = caller

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._caller!r}>"

    @property
    def _caller(self) -> Caller:
        return self._own_caller

    def _rebuild(
        self, plan: Plan, progress: bool, is_cancelled: Callable[[], bool]
    ) -> RebuildReport:
        with Job.of(self._caller, is_cancelled).showing(progress) as job:
            return rebuild.rebuild(job, plan)

    def _abort(self, name: str, is_cancelled: Callable[[], bool]) -> bool:
        return rebuild.abort(Job.of(self._caller, is_cancelled), name)


class Admin(AdminBase, BlockingVerbs):
    """Manages configsets, collections and aliases. It is the `admin` of a `Cluster` or a client.

    A call fails over like any other, happens once, and returns when its result can be used.
    """

    def rebuild(
        self,
        name: str,
        into: str,
        *,
        configset: str | None = None,
        shards: int | None = None,
        replicas: int | None = None,
        transform: Callable[[dict[str, Any]], Mapping[str, Any] | None] | None = None,
        documents: Iterable[Mapping[str, Any]] | Table | None = None,
        fetch: Callable[[list[str]], Iterable[Mapping[str, Any]]] | None = None,
        drop: str | Iterable[str] = (),
        min_ratio: float = 0.9,
        rules_checked: bool = False,
        progress: bool = False,
    ) -> RebuildReport:
        """Make a new collection, fill it, catch up with writes, check it, and move `name` to it.

        Searches go on throughout, and writes wait out a short pause. The old collection is kept,
        read-only. After an error or a crash it goes on serving: run this again, or `abort_rebuild`.

        Args:
            name: An alias or a collection. Afterwards it is an alias of `into`.
            into: The name of the new collection.
            configset: By default a copy of the old collection's. `shards` and `replicas` are by
                default as they were.
            transform: Gets each document, and returns what to store, or None to leave it out.
            documents: What to fill it with, in place of the old collection's documents.
            fetch: Gets ids that changed meanwhile, and returns their present documents. By default
                they are read from the old collection.
            drop: Fields or globs that may be lost. They are neither copied nor compared.
            min_ratio: With fewer than this share of the old documents, the name does not move.
            rules_checked: Your word that `into` has the old collection's security rules, for when
                Solr does not show them.
            progress: Whether to show the phase, the rate and the time left on standard error.
        """
        sources, checks = (transform, documents, fetch), (as_names(drop), min_ratio, rules_checked)
        plan = Plan(name, into, configset, shards, replicas, *sources, *checks)
        return self._rebuild(plan, progress, lambda: False)

    def abort_rebuild(self, name: str) -> bool:
        """Undo a rebuild that has stopped: let writes go on, and delete its new collection.

        It returns True once every replica takes writes and, if it is NRT, agrees with its leader.
        It raises if that takes longer than the time-out. It returns False if there is nothing to
        undo, as when the name has already moved.
        """
        return self._abort(name, lambda: False)


class AsyncAdmin(AdminBase, AwaitableVerbs):
    """Manages configsets, collections and aliases. It is the `admin` of an `AsyncSolr`.

    A call fails over like any other, happens once, and returns when its result can be used.
    """

    async def rebuild(
        self,
        name: str,
        into: str,
        *,
        configset: str | None = None,
        shards: int | None = None,
        replicas: int | None = None,
        transform: Callable[[dict[str, Any]], _Fields | Awaitable[_Fields | None] | None]
        | None = None,
        documents: _Documents | Table | None = None,
        fetch: Callable[[list[str]], _Documents | Awaitable[_Documents]] | None = None,
        drop: str | Iterable[str] = (),
        min_ratio: float = 0.9,
        rules_checked: bool = False,
        progress: bool = False,
    ) -> RebuildReport:
        """Make a new collection, fill it, catch up with writes, check it, and move `name` to it.

        It has the arguments of `solrroute.Admin.rebuild`, and runs on a thread. So do `transform`,
        `documents` and `fetch`, unless they are asynchronous. Cancelling it lets writes go on.
        """
        bridge = Bridge()
        plan = Plan(
            *(name, into, configset, shards, replicas),
            transform and (lambda document: bridge.resolved(transform(document))),
            bridge.resolved(documents) if isinstance(documents, AsyncIterable) else documents,
            fetch and (lambda ids: bridge.resolved(fetch(ids))),
            *(as_names(drop), min_ratio, rules_checked),
        )
        return await bridge.run(partial(self._rebuild, plan, progress))

    async def abort_rebuild(self, name: str) -> bool:
        """Undo a rebuild that has stopped: let writes go on, and delete its new collection.

        It returns True once every replica takes writes and, if it is NRT, agrees with its leader.
        It raises if that takes longer than the time-out. It returns False if there is nothing to
        undo, as when the name has already moved.
        """
        return await Bridge().run(partial(self._abort, name))
