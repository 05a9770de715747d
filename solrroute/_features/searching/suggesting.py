"""Corrects the words of a search by those of documents that match its filters.

Solr's spell checkers would need a configuration, give stems, and heed no filter. So this searches
for words that are nearly the same, and has the highlighter say which it found.
"""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

import orjson

from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import HandlerRequest
from solrroute._features.searching.highlights import highlighting_params, marked_words
from solrroute._features.searching.prepared_queries import (
    helping_request,
    response_to,
    search_task,
    with_handlers_filters,
)
from solrroute._model.schema import Schema
from solrroute._model.typed_words import TextSearch
from solrroute.errors import ConfigurationError
from solrroute.query import Query, fused_parts, has, of_text_search, parts_of_kind, with_typed

_WORD = re.compile(r"(?<![^\W_])[^\W\d_]{3,}(?![^\W_])")
_MOST_WORDS, _MOST_MISSPELT, _CHOICES_FOR_EACH, _DOCUMENTS_READ = 30, 3, 3, 20
_LEAST_LIKENESS = 0.6
_ENDING = 3  # letters that a stemmer may have cut off in the index


def text_search_in(query: Query, schema: Schema | None) -> tuple[TextSearch, list[str]]:
    """The search to correct, and the stored fields that have its words."""
    searches = list(parts_of_kind(query, "text"))
    if len({each.typed for each in searches}) != 1:
        raise ConfigurationError("suggest=True needs a query with one text() of the visitor's.")
    names = [name for name, _ in searches[0].weights]
    if schema:
        names += [source for name in names for source in schema.sources_of(name)]
        names = [
            n for n in names if "*" in n or ((field := schema.field(n)) and field.has("stored"))
        ]
    if not names:
        raise ConfigurationError(
            "suggest=True takes words from stored fields, and text() has none."
        )
    return searches[0], names


def suggestion(
    context: Context,
    search: HandlerRequest,
    query: Query,
    filters: Sequence[Query],
    schema: Schema | None,
) -> Operation[str | None]:
    """None if each word has hits, or if no correction has."""

    def which_have_hits(texts: Sequence[str]) -> Operation[list[bool]]:
        facets = {f"q{at}": {"type": "query", "q": text} for at, text in enumerate(texts)}
        params = {"q": "*:*", "rows": 0, "json.facet": orjson.dumps(facets).decode()}
        yield from context.call(task := search_task(context, helping.with_params(params)))
        found = response_to(task).get("facets", {})
        return [bool(found.get(name, {}).get("count")) for name in facets]

    def in_fields(syntax: str) -> str:
        return text.in_fields("sow=true mm=0", syntax)

    text, stored = text_search_in(query, schema)
    before = yield from with_handlers_filters(context, search, filters)
    helping = (yield from helping_request(context, search)).with_params(
        {"fq": [*map(str, before)] or "*:*"}
    )
    words = list(dict.fromkeys(map(str.lower, _WORD.findall(text.typed))))[:_MOST_WORDS]
    # Of a stop word, only the `*:*` is left.
    known = (
        (yield from which_have_hits([in_fields(f"( +{word} *:* )") for word in words]))
        if words
        else []
    )
    misspelt = [w for w, is_known in zip(words, known, strict=True) if not is_known][
        :_MOST_MISSPELT
    ]
    marking = highlighting_params(stored, None) | {
        "hl.requireFieldMatch": "false",
        "hl.snippets": "3",
    }
    tasks = {}
    for word in misspelt:
        stem = f" {word[:-_ENDING]}~1" if len(word) >= 2 * _ENDING else ""
        params = {"q": in_fields(f"{word}~2{stem}"), "rows": _DOCUMENTS_READ, **marking}
        tasks[word] = search_task(context, helping.with_params(params))
    if not tasks:
        return None
    yield from context.call(*tasks.values())
    choices = [
        _likeliest(word, marked_words(response_to(task))) or [word] for word, task in tasks.items()
    ]
    corrected = [
        _with_words(text.typed, dict(zip(misspelt, each, strict=True)))
        for each in itertools.product(*choices)
    ]
    corrected = [each for each in corrected if each.lower() != text.typed.lower()]
    # Neighbours are always found, so they say nothing about the words.
    judged = of_text_search(text) if fused_parts(query) or has(query, "knn") else query
    hits = yield from which_have_hits(
        [str(with_typed(judged, text.typed, each)) for each in corrected]
    )
    return next(itertools.compress(corrected, hits), None)


def _likeliest(word: str, found: Counter[str]) -> list[str]:
    likeness = {each: SequenceMatcher(None, word, each).ratio() for each in found}
    close = (each for each in found if likeness[each] >= _LEAST_LIKENESS and _WORD.fullmatch(each))
    return sorted(close, key=lambda each: (-likeness[each], -found[each], each))[:_CHOICES_FOR_EACH]


def _with_words(typed: str, instead: dict[str, str]) -> str:
    return _WORD.sub(lambda found: instead.get(found[0].lower(), found[0]), typed)
