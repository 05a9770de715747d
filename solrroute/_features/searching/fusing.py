"""Makes one Solr query of a fused one, once Solr has told the range of each part's scores.

Solr then does the sum itself, so that facets, highlights and cursors work as for any query.
"""

from collections.abc import Sequence

import orjson

from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import HandlerRequest
from solrroute._engine.tasks.reads import Read
from solrroute._features.searching.prepared_queries import (
    Nearest,
    helping_request,
    query_text,
    response_to,
    search_task,
    with_handlers_filters,
)
from solrroute._model.syntax import local
from solrroute.query import Query, fused_parts, is_knn, with_filters

_RANGE = orjson.dumps({"low": "min(query($scored))", "high": "max(query($scored))"}).decode()


def text_of_any_query(
    context: Context, search: HandlerRequest, query: Query, filters: Sequence[Query]
) -> Operation[str]:
    """Like `query_text`, which takes all but fused ones."""
    if not (parts := fused_parts(query)):
        return (yield from query_text(context, search, query, filters))
    helping = yield from helping_request(context, search)
    before = yield from with_handlers_filters(context, search, filters)
    asked: list[Nearest | Read] = []
    for part, _ in parts:
        if is_knn(part):
            asked.append(Nearest(context, helping, part, before))
        else:
            text = yield from query_text(context, search, part, filters)
            params = {"q": text, "scored": f"{{!lucene}}{text}", "json.facet": _RANGE, "rows": 0}
            asked.append(
                search_task(
                    context, helping.with_params(params | {"fq": [*map(str, before)] or "*:*"})
                )
            )
    yield from context.call(
        *(t for each in asked for t in (each.tasks if isinstance(each, Nearest) else [each]))
    )
    texts, terms = [], []
    for each, (_, share) in zip(asked, parts, strict=True):
        if isinstance(each, Nearest):
            text, scores = with_filters(each.query(), before), each.scores()
        else:
            found = response_to(each).get("facets", {})
            text, scores = each.query.param("q"), [found[n] for n in ("low", "high") if n in found]
        texts.append(text)
        terms.append(_scaled(text, min(scores, default=0), max(scores, default=0), share))
    either = " OR ".join(f"({{!lucene v={local(text)}}})" for text in texts)
    total = f"sum({','.join(terms)})"
    return f"+({either})^=0 +({{!func v={local(total)}}})"


def _scaled(text: str, low: float, high: float, share: float) -> str:
    """A function that goes from 0 to `share`, and is 0 for what does not match."""
    score = f"query({{!lucene v={local(text)}}},-1)"
    if high <= low:
        return f"if(gte({score},0),{share!r},0)"
    return f"max(0,product(sub({score},{low!r}),{share / (high - low)!r}))"
