"""Fetches one page of `find`, whatever the handler adds to it and whichever replicas answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from solrroute.errors import ConfigurationError, RejectedError
from solrroute.model.collection import Collection
from solrroute.operations.context import Context
from solrroute.operations.cursors import Cursor, checksum
from solrroute.operations.effects import Operation
from solrroute.operations.reading import answer_to, read
from solrroute.operations.schemas import KEPT_FOR
from solrroute.routing.freshness import echoed
from solrroute.routing.handler_request import BUILD_PARAMS, READABLE_REPLY, HandlerRequest
from solrroute.routing.reads import Read
from solrroute.routing.task import Attempt

# What Solr echoes in place of these, the handler forces on every request.
_MATCHING_NOTHING = {
    "q": "{!bool}",
    "defType": "lucene",
    "group": "false",
    "rows": "0",
    "sort": "_docid_ asc",
}
_OF_INTEREST = ("defType", "group", "rq", "rows", "sort", "shards.preference")
_ONLY_THE_ORDER = dict.fromkeys(("facet", "hl", "stats", "spellcheck", "mlt"), "false")
# Solr then chooses among a shard's replicas by the time of the first page.
_SAME_REPLICAS = "replica.base:stable:hash:NOW"
_TRIES_ON_THE_SAME_REPLICAS = 3


def handler_params(
    context: Context, collection: str, search: HandlerRequest
) -> Operation[dict[str, str]]:
    """What the handler adds or forces. Unlike the Config API, this needs no further permission."""
    known, now = context.cluster.memory.handler_params, context.cluster.clock.now()
    own = {name: search.param(name) for name in ("qt", "useParams") if search.param(name)}
    key = collection, search.handler, *own.values()
    if key not in known or now - known[key][0] >= KEPT_FOR:
        echo = {**READABLE_REPLY, "echoParams": "all", "distrib": "false"}
        params = {**own, **dict.fromkeys(BUILD_PARAMS, "false"), **_MATCHING_NOTHING, **echo}
        task = Read(context.name, HandlerRequest("GET", search.handler, params))
        try:
            response = (
                yield from answer_to(context, task.as_search(context.options.hedge))
            ).response
        except RejectedError as error:
            if error.status != 400:
                raise
            response = dict(error.body or {})  # a default may need a parameter of the caller's
        applied = {name: echoed(response, name) for name in _OF_INTEREST}
        known[key] = now, {n: v for n, v in applied.items() if v and v != _MATCHING_NOTHING.get(n)}
    return known[key][1]


@dataclass
class Pager:
    """
    Attributes:
        request: The search, without what selects a page.
        added: The result of `handler_params`.
        is_plain: Whether the request is sure to be nothing but a search.
    """

    context: Context
    collections: Sequence[Collection]
    request: HandlerRequest
    added: Mapping[str, str]
    is_plain: bool

    def page(self, at: Cursor, limit: int) -> Operation[tuple[dict[str, Any], Cursor | None]]:
        """The response, and the cursor for what follows it."""
        request, added = self.request, self.added
        is_grouped = request.is_true("group") or added.get("group") in ("true", "on")
        if is_grouped:
            request = request.with_params({"group.main": "true"})
        # Solr has no cursor for these.
        if is_grouped or request.param("rq") or not added.keys().isdisjoint(("rq", "rows", "sort")):
            at = replace(at, mark="")
        if goes_by_score := self._replicas_may_differ():
            request = self._on_the_same_replicas(request)
        if not at.mark:
            return (yield from self._by_offset(request, at, limit))
        request = request.with_params({"rows": str(limit), "cursorMark": at.mark, "start": "0"})
        answer = yield from self._ask(request)
        for _ in range(_TRIES_ON_THE_SAME_REPLICAS if at.replicas else 0):
            if _replicas_of(answer) == at.replicas or "response" not in answer.response:
                break
            at = yield from self._found_again(request, at, answer.response["response"]["numFound"])
            answer = yield from self._ask(request.with_params({"cursorMark": at.mark}))
        response, found = answer.response, _documents_in(answer.response)
        count, is_first = len(found["docs"]), at.mark == "*"
        if is_first and not is_partial(response) and count != min(limit, found["numFound"]):
            # A component of the site's own has changed the number of rows.
            request = request.with_params({"cursorMark": ()})
            return (yield from self._by_offset(request, replace(at, mark=""), limit))
        is_last = count < limit or (is_first and found["numFound"] <= limit)
        if (is_last and not is_partial(response)) or "nextCursorMark" not in response:
            return response, None
        replicas = _replicas_of(answer) if goes_by_score else ""
        return response, Cursor(at.now, response["nextCursorMark"], at.seen + count, replicas)

    def _by_offset(
        self, request: HandlerRequest, at: Cursor, limit: int
    ) -> Operation[tuple[dict[str, Any], Cursor | None]]:
        """A handler that caps `rows` takes several requests."""
        request = request.with_params({"rows": str(limit), "start": str(at.seen)})
        response = (yield from self._ask(request)).response
        found = _documents_in(response)
        documents, wanted = found["docs"], min(limit, found["numFound"] - at.seen)
        while documents and len(documents) < wanted and not is_partial(response):
            rest = {"start": str(at.seen + len(documents)), "json.facet": ()}
            more = (yield from self._ask(request.with_params(rest))).response
            response.get("highlighting", {}).update(more.get("highlighting", {}))
            if is_partial(more):
                response["responseHeader"]["partialResults"] = True
            if not more["response"]["docs"]:
                break  # with groups, the total is that of their members
            documents += more["response"]["docs"]
        del documents[limit:]
        seen = at.seen + len(documents)
        has_more = (len(documents) == limit or is_partial(response)) and seen < found["numFound"]
        return response, replace(at, seen=seen) if has_more else None

    def _found_again(self, request: HandlerRequest, at: Cursor, total: int) -> Operation[Cursor]:
        """The scores in a mark mean nothing to other replicas, so this counts its way there."""
        ours = {"cursorMark": "*", "rows": min(at.seen, total), "fl": "score", "json.facet": ()}
        answer = yield from self._ask(request.with_params({**_ONLY_THE_ORDER, **ours}))
        return replace(at, mark=answer.response["nextCursorMark"], replicas=_replicas_of(answer))

    def _replicas_may_differ(self) -> bool:
        """Each replica scores by its own index, in which deleted documents still count."""
        shards = (shard for each in self.collections for shard in each.active_shards)
        has_copies = any(len(shard.replicas) > 1 for shard in shards)
        return has_copies and "score " in self.request.param("sort")

    def _on_the_same_replicas(self, request: HandlerRequest) -> HandlerRequest:
        own = request.param("shards.preference") or self.added.get("shards.preference")
        rules = own or self.context.cluster.state.default_preference
        if "replica.base" not in rules:
            rules = f"{rules},{_SAME_REPLICAS}".lstrip(",")
        return request.with_params({"shards.preference": rules, "shards.info": "true"})

    def _ask(self, request: HandlerRequest) -> Operation[Attempt]:
        context = self.context
        if not self.is_plain:
            return read(context, request)
        task = Read(context.name, request, sticky=context.options.sticky)
        return answer_to(context, task.as_search(context.options.hedge))


def is_partial(response: Mapping[str, Any]) -> bool:
    return bool(response.get("responseHeader", {}).get("partialResults"))


def _documents_in(response: Mapping[str, Any]) -> dict[str, Any]:
    if "response" not in response:
        raise ConfigurationError(
            "Solr's handler gives no list of documents, as when it forces group.main=false. "
            "Give the client another search_handler."
        )
    found: dict[str, Any] = response["response"]
    return found


def _replicas_of(answer: Attempt) -> str:
    shards = answer.response.get("shards.info", {}).values()
    cores = [str(each.get("shardAddress")).rstrip("/").rpartition("/")[2] for each in shards]
    return checksum(" ".join(sorted(cores) or [answer.core or ""]))
