"""Makes one Solr query of a fused one, once Solr has told the range of each part's scores.

Solr then does the sum itself, so that facets, highlights and cursors work as for any query.
"""

from collections.abc import Iterator, Mapping, Sequence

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
from solrroute._model.syntax import LONG_LIST, NOTHING, any_value, has_word, local
from solrroute.query import Query, fused_parts, is_knn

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
    texts, terms = list[str](), list[str]()
    for each, (_, share) in zip(asked, parts, strict=True):
        if isinstance(each, Nearest):
            if scores := each.scores():
                texts.append(has_word(each.key, [*scores]))
                terms += _scaled_by_id(each.key, scores, share)
        else:
            found = response_to(each).get("facets", {})
            texts.append(text := each.query.param("q"))
            terms.append(_scaled(text, found.get("low", 0), found.get("high", 0), share))
    if not texts:
        return NOTHING
    either = " OR ".join(f"({{!query v={local(text)}}})" for text in texts)
    total = f"sum({','.join(terms)})"
    return f"+({either})^=0 +({{!func v={local(total)}}})"


def _scaled_by_id(key: str, scores: Mapping[str, float], share: float) -> Iterator[str]:
    """The nearest have their scores already, so Solr need not search for them again."""
    low, high = min(scores.values()), max(scores.values())
    scaled = {id_: (each - low) / (high - low) if high > low else 1 for id_, each in scores.items()}
    clauses = [f"{any_value(key, [id_])}^={share * each:.9f}" for id_, each in scaled.items()]
    for at in range(0, len(clauses), LONG_LIST):
        yield f"query({{!lucene v={local(' OR '.join(clauses[at : at + LONG_LIST]))}}},0)"


def _scaled(text: str, low: float, high: float, share: float) -> str:
    """A function that goes from 0 to `share`, and is 0 for what does not match."""
    score = f"query({{!lucene v={local(text)}}},-1)"
    if high <= low:
        return f"if(gte({score},0),{share!r},0)"
    return f"max(0,product(sub({score},{low!r}),{share / (high - low)!r}))"
