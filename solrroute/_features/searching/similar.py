"""`more_like_this` over all shards. Solr's handler looks only in the core that it runs on."""

from itertools import chain
from typing import Any

import orjson

from solrroute._engine.lookups import resolve
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._engine.task import Attempt
from solrroute._engine.tasks.core_reads import ShardRead
from solrroute._engine.tasks.reads import Read, shards_visited
from solrroute._features.schema.field_lists import FieldList
from solrroute._features.searching.one_core import ask_each
from solrroute._model.syntax import any_value, local
from solrroute._model.values import pairs
from solrroute.errors import ConfigurationError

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
    fl = ",".join([*FieldList([key], None).asked, "score"])
    matching = {**READABLE_REPLY, "fl": fl, "rows": "0", "mlt.interestingTerms": "none"}
    answers = yield from ask_each(
        context, query.with_params({**matching, "mlt.match.include": "true"})
    )
    best = max(answers, key=lambda each: (_match_in(each) or [{}])[0].get("score", -1))
    if "match" in best.response and not _match_in(best):
        return best
    # The echo shows the handler's defaults.
    telling = {
        **READABLE_REPLY,
        "mlt.interestingTerms": "details",
        "echoParams": "all",
        "distrib": "false",
    }
    task: Read = ShardRead(
        context.name,
        query.with_params({**telling, "shards": ()}),
        best.collection,
        best.shard or "",
    )
    [own] = (yield from context.call(task)).replies
    applied = own.response["responseHeader"].pop("params", query.params)
    if words := pairs(own.response.pop("interestingTerms", [])):
        params = {n: v for n, v in applied.items() if not n.startswith(_ONLY_FOR_THE_HANDLER)}
        matched = [document[key] for document in _match_in(best)]
        params |= {"q": _query_for(words, key, matched), "defType": "lucene"}
        request = search.with_params({**params, "shards": query.params.get("shards", ())})
        task = Read(context.name, request, sticky=context.options.sticky)
        [found] = (yield from context.call(task.as_search(context.options.hedge))).replies
        own.response |= found.response
    if (style := query.param("mlt.interestingTerms")) in ("list", "details"):
        parts = [word.partition(":")[2] for word, _ in words] if style == "list" else chain(*words)
        own.response["interestingTerms"] = list(parts)
    own.reply.body = orjson.dumps(own.response)
    return own


def _match_in(answer: Attempt) -> list[dict[str, Any]]:
    """Text that came as a stream has no section for it."""
    return list(answer.response.get("match", {}).get("docs", ()))


def _query_for(words: list[tuple[str, float]], key: str, matched: list[Any]) -> str:
    clauses = []
    for term, boost in words:
        field, _, word = term.partition(":")
        clauses.append(f"({{!term f={local(field)} v={local(word)}}})^{boost:f}")
    itself = f" -{any_value(key, matched)}" if matched else ""
    return f"+({' OR '.join(clauses)}){itself}"
