"""`Admin`, and what it shares with its asyncio twin."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from solrroute.client.methods import as_method
from solrroute.cluster.runtime import Runtime
from solrroute.drivers.runner import CallSettings
from solrroute.extras import needs_extra
from solrroute.indexing.frames import Table
from solrroute.operations import admin
from solrroute.operations.context import Context
from solrroute.operations.effects import Operation
from solrroute.operations.options import CREDENTIAL_NAMES
from solrroute.rebuilding import rebuild
from solrroute.rebuilding.plan import Plan, RebuildReport, Runner, as_names

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class AdminBase:
    """It acts for a `Cluster` or a client, with that one's credentials and time-out."""

    _cluster: Any
    _context: Callable[[], Context]
    _run: Callable[[str, Operation[Any]], Any]
    _settings: Callable[[], CallSettings]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._cluster!r}>"

    def _rebuild(
        self, plan: Plan, progress: bool, is_cancelled: Callable[[], bool]
    ) -> RebuildReport:
        display: Any = contextlib.nullcontext(lambda *_: None)
        if progress:
            with needs_extra("cli"):
                from solrroute.client.progress import rebuild_display
            display = rebuild_display()
        with display as show:
            return rebuild.rebuild(self._runner(plan.name).until(is_cancelled), plan, show)

    def _abort(self, name: str) -> bool:
        return rebuild.abort(self._runner(name), name)

    def _runner(self, name: str) -> Runner:
        context, settings = self._context(), self._settings()
        names = "timeout", "encoder", *CREDENTIAL_NAMES
        options = {each: getattr(context.options, each) for each in names}

        def indexer_for(collection: str, key: str) -> Any:
            client = self._cluster.client(collection, unique_key=key, **options)
            return client._indexer_of_a_copy()

        znodes = cast(Runtime, settings.target).source.znodes
        runner = Runner(context, settings, indexer_for, znodes).with_options(always_commit=None)
        if name == context.name_or_none:
            return runner
        return runner.with_options(unique_key=None, search_handler=None, use_qt_param=None)


def _method(
    operation: Callable[Concatenate[Context, P], Operation[T]],
) -> Callable[Concatenate[Any, P], T]:
    def method(self: "Admin", /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = self._run(operation.__name__, operation(self._context(), *args, **kwargs))
        return result

    return as_method("Admin", method, operation)


class Admin(AdminBase):
    """Manages configsets, collections and aliases. It is the `admin` of a `Cluster` or a client.

    A call fails over like any other, happens once, and returns when its result can be used.
    """

    upload_configset = _method(admin.upload_configset)
    create_collection = _method(admin.create_collection)
    delete_collection = _method(admin.delete_collection)
    set_alias = _method(admin.set_alias)
    delete_alias = _method(admin.delete_alias)
    run = _method(admin.run)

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
        return self._abort(name)
