"""`more_like_this` over all shards. Solr's handler looks only in the core that it runs on."""

from dataclasses import replace
from typing import Any

import orjson

from solrroute.errors import ConfigurationError
from solrroute.model.field_lists import FieldList
from solrroute.operations.cluster import resolve
from solrroute.operations.context import Context
from solrroute.operations.effects import Operation
from solrroute.operations.one_core import ask_each
from solrroute.operations.responses import pairs
from solrroute.query import any_value, local
from solrroute.routing.handler_request import READABLE_REPLY, HandlerRequest
from solrroute.routing.reads import Read, shards_visited
from solrroute.routing.task import Attempt

_ONLY_FOR_THE_HANDLER = ("mlt", "stream.", "echoParams", "distrib", "qt", "_stateVer_")


def similar_documents(
    context: Context, query: HandlerRequest, key: str | None, search: HandlerRequest
) -> Operation[Attempt]:
    """The shard with the best match picks its telling words, and `search` looks for them in all."""
    shards = [s for each in (yield from resolve(context)) for s in shards_visited(each, query)]
    if len(shards) <= 1 or not key:
        return (yield from ask_each(context, query))[0]
    if query.param("wt") != "json" or query.param("mlt.match.offset") not in ("", "0"):
        raise ConfigurationError(
            "Over several shards, /mlt takes only wt=json and no match.offset."
        )
    ours = {**READABLE_REPLY, "mlt.interestingTerms": "details", "mlt.match.include": "true"}
    ours |= {"fl": ",".join([*FieldList([key], None).asked, "score"]), "rows": "0"}
    best = max((yield from ask_each(context, query.with_params(ours))), key=_score_of_match)
    # This shows the handler's defaults, and has the parts of the reply that one shard can give.
    echoing = query.with_params({"echoParams": "all", "omitHeader": "false"})
    place = best.collection, best.shard
    answers = yield from ask_each(context, echoing)
    own = next((each for each in answers if (each.collection, each.shard) == place), answers[0])
    applied = own.response["responseHeader"].pop("params", query.params)
    if words := pairs(best.response.get("interestingTerms") or []):
        matched = [each[key] for each in best.response.get("match", {}).get("docs", ())]
        params = {n: v for n, v in applied.items() if not n.startswith(_ONLY_FOR_THE_HANDLER)}
        params |= {"q": _query_for(words, key, matched), "defType": "lucene"}
        request = replace(search, params={**search.params, **params})
        task = Read(context.name, request, sticky=context.options.sticky)
        [found] = (yield from context.call(task.as_search(context.options.hedge))).replies
        own.response |= found.response
    own.reply.body = orjson.dumps(own.response)
    return own


def _score_of_match(answer: Attempt) -> tuple[float, int]:
    """Text that came as a stream matches no document."""
    documents = answer.response.get("match", {}).get("docs") or [{}]
    return documents[0].get("score", -1), len(answer.response.get("interestingTerms") or ())


def _query_for(words: list[tuple[str, float]], key: str, matched: list[Any]) -> str:
    clauses = []
    for term, boost in words:
        field, _, word = term.partition(":")
        clauses.append(f"({{!term f={local(field)} v={local(word)}}})^{boost:f}")
    itself = f" -{any_value(key, matched)}" if matched else ""
    return f"+({' OR '.join(clauses)}){itself}"
