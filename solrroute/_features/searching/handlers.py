"""What a search handler adds to a request, from Solr's echo. That needs no further permission."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import BUILD_PARAMS, READABLE_REPLY, HandlerRequest
from solrroute._engine.tasks.reads import Read
from solrroute._features.schema.fetching import KEPT_FOR
from solrroute._model.values import as_list
from solrroute.errors import ConfigurationError, RejectedError

_MATCHING_NOTHING = {"q": "{!bool}", "defType": "lucene", "group": "false", "rows": "0"}
_MATCHING_NOTHING |= {"sort": "_docid_ asc", "fl": "_docid_"}
_NO_FILTER = "*:*"


@dataclass(frozen=True)
class HandlerParams:
    """
    Attributes:
        forced: The invariants among the parameters that we rely on.
        filters: Those of a request that has none of its own.
        further_filters: Those that it has beside a request's own, or in their place.
    """

    forced: Mapping[str, str]
    filters: list[str]
    further_filters: list[str]
    is_reranking: bool
    preference: str


def handler_params(
    context: Context, collection: str, key: str | None, search: HandlerRequest
) -> Operation[HandlerParams]:
    known, now = context.cluster.memory.handler_params, context.cluster.clock.now()
    own = {name: search.param(name) for name in ("qt", "useParams") if search.param(name)}
    which = collection, search.handler, *own.values()
    if which in known and now - known[which][0] < KEPT_FOR:
        params: HandlerParams = known[which][1]
        return params
    echo = {**READABLE_REPLY, "echoParams": "all", "distrib": "false", "qf": key or ()}
    asked = {**own, **dict.fromkeys(BUILD_PARAMS, "false"), **_MATCHING_NOTHING, **echo}
    plain = yield from _echo(context, HandlerRequest("GET", search.handler, asked))
    filters, further = as_list(plain.get("fq", [])), []
    applied = {name: as_list(plain.get(name, sent)) for name, sent in _MATCHING_NOTHING.items()}
    forced = {
        n: ",".join(applied[n]) for n, sent in _MATCHING_NOTHING.items() if sent not in applied[n]
    }
    if filters:
        request = HandlerRequest("GET", search.handler, {**asked, "fq": _NO_FILTER})
        with_ours = as_list((yield from _echo(context, request)).get("fq", []))
        further = [each for each in with_ours if each != _NO_FILTER]
        if _NO_FILTER not in with_ours:
            forced["fq"] = " ".join(with_ours)
    preference = ",".join(as_list(plain.get("shards.preference", [])))
    known[which] = (
        now,
        (params := HandlerParams(forced, filters, further, "rq" in plain, preference)),
    )
    return params


def refuse(what: str) -> NoReturn:
    raise ConfigurationError(f"Solr's handler {what}. Give the client another search_handler.")


def _echo(context: Context, request: HandlerRequest) -> Operation[dict[str, Any]]:
    task = Read(context.name, request).as_search(context.options.hedge)
    try:
        response: Mapping[str, Any] = (yield from context.call(task)).replies[0].response
    except RejectedError as error:
        if error.status != 400:
            raise
        response = error.body or {}  # a default may need a parameter of the caller's
    return dict(response.get("responseHeader", {}).get("params", {}))
