"""Finds words that a copy target was given directly, beside those of its sources.

Solr does not return such a target, so its words are held against its sources in one of two ways.
Each looks at a bounded part of a shard, which is all of a small one.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any
from xml.etree import ElementTree

from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._features.scanning.handlers import TaskFor
from solrroute._features.scanning.layout import Layout, words_in
from solrroute._features.searching.one_core import ask_each_shard
from solrroute._features.searching.reading import answer_to
from solrroute._features.writing.boosted import as_xml_carries
from solrroute._model.schema import ROOT, VERSION, Schema
from solrroute._model.syntax import any_value, has_value, has_word
from solrroute._model.values import as_list, pairs, text_of
from solrroute.errors import RejectedError

_FIRST_WORDS, _MOST_SOURCES_TO_LIST = 10_000, 20
_COMMONEST_WORDS, _AT_EACH_END, _MOST_ANALYSED, _MOST_CHARS = 1000, 25, 100, 50_000


def query_for_own_words(
    context: Context, layout: Layout, target: str, sources: Collection[str], task_for: TaskFor
) -> Operation[str]:
    """It matches documents whose target has a word that their sources do not give. May be empty."""
    schema = layout.known_schema
    if not ((field := schema.field(target)) and field.holds_text and field.has("indexed")):
        return ""
    if _is_like_sources(target, sources, schema):
        words = yield from _words_of_no_source(context, layout, target, sources)
        return has_word(target, words) if words else ""
    if ROOT in sources and not layout.root_fields:
        return ""  # its words cannot be told from any others
    try:
        return (yield from _by_analysing(context, layout, target, task_for))
    except RejectedError as error:
        if error.status not in (401, 403):
            raise
        return ""


def telling_words(words: Iterable[str], target: str, layout: Layout) -> list[str]:
    """A number, a date, a boolean or `_version_` was copied in a spelling that is not known now."""
    schema = layout.known_schema
    sources = (
        schema.field(name) for name in layout.in_index if target in dict(schema.copies_of(name))
    )
    if all(field and field.holds_text for field in sources):
        return list(words)
    return [
        word for word in words if word.isalpha() and len(word) > 3 and word not in ("true", "false")
    ]


def _is_like_sources(target: str, sources: Collection[str], schema: Schema) -> bool:
    """Whether it has just the words of its sources, unless it was given others."""
    fields = [schema.field(name) for name in (target, *sources)]
    is_cut = any(most for name in sources for to, most in schema.copies_of(name) if to == target)
    are_words = all(field and field.holds_text and field.has("indexed") for field in fields)
    types = {field.properties["type"] for field in fields if field}
    return are_words and len(types) == 1 and not is_cut and len(sources) <= _MOST_SOURCES_TO_LIST


def _words_of_no_source(
    context: Context, layout: Layout, target: str, sources: Collection[str]
) -> Operation[list[str]]:
    """Among the first words of each shard. They may be those of deleted documents."""
    found: set[str] = set()
    request = layout.words([target, *sources], _FIRST_WORDS)
    for response in (yield from ask_each_shard(context, request)):
        own, *copied = (words_in(response, name) for name in (target, *sources))
        last = min((max(words) for words in copied if len(words) == _FIRST_WORDS), default=None)
        found |= {word for word in own if last is None or word <= last}.difference(*copied)
    return sorted(found)[:_FIRST_WORDS]


def _by_analysing(
    context: Context, layout: Layout, target: str, task_for: TaskFor
) -> Operation[str]:
    """Has Solr analyse the sources of the newest and the oldest documents as the target would."""
    ends = []
    for order in ("desc", "asc"):
        request = layout.by_age(has_value(target), order, _AT_EACH_END)
        ends += [each["response"]["docs"] for each in (yield from ask_each_shard(context, request))]
    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*ends)))
    if not (texts := _texts_of_sample(in_turn, layout, target)):
        return ""
    request = layout.words([target], _COMMONEST_WORDS, by="count")
    counts = [words_in(each, target) for each in (yield from ask_each_shard(context, request))]
    words = [word for word, _ in sum(map(Counter, counts), Counter()).most_common(_COMMONEST_WORDS)]
    words = telling_words(words, target, layout)
    task = task_for(_analysis_request(layout.key, target, texts.values()))
    analysis = dict(pairs((yield from answer_to(context, task)).response["analysis"]))
    clauses = []
    for number, document in enumerate(texts):
        given = set(_tokens(analysis[str(number)], target))
        if others := [word for word in words if word not in given]:
            clauses.append(f"({document} +({has_word(target, others)}))")
    return " OR ".join(clauses)


def _texts_of_sample(
    documents: Iterable[Mapping[str, Any]], layout: Layout, target: str
) -> dict[str, list[str]]:
    """For the clauses that find each document unless it has changed, what it copies to `target`."""
    schema, room = layout.known_schema, _MOST_CHARS
    texts: dict[str, list[str]] = {}
    for document in itertools.islice(documents, _MOST_ANALYSED):
        names = [n for n in (layout.key, VERSION) if n in document and schema.is_searchable(n)]
        clauses = " ".join(f"+{any_value(name, [document[name]])}" for name in names)
        copied = [
            (text_of(value) or "")[:most]
            for name, values in document.items()
            for to, most in schema.copies_of(name)
            for value in (as_list(values) if to == target else ())
        ]
        if clauses and (size := sum(map(len, copied))) <= room:
            texts.setdefault(clauses, []).extend(copied)
            room -= size
    return texts


def _analysis_request(key: str, target: str, documents: Iterable[list[str]]) -> HandlerRequest:
    """The handler reads only XML."""
    root = ElementTree.Element("docs")
    for number, texts in enumerate(documents):
        element = ElementTree.SubElement(root, "doc")
        for name, text in [(key, str(number)), *((target, each) for each in texts)]:
            ElementTree.SubElement(element, "field", name=name).text = as_xml_carries(text)
    body, headers = ElementTree.tostring(root, "utf-8"), {"Content-Type": "application/xml"}
    return HandlerRequest("POST", "analysis/document", READABLE_REPLY, body, headers)


def _tokens(analysed: Any, target: str) -> Iterator[str]:
    """Solr lists each value's tokens after each step of the analysis."""
    by_phase = dict(pairs(dict(pairs(analysed)).get(target, ())))
    for _, steps in pairs(by_phase.get("index", ())):
        yield from (token["text"] for token in pairs(steps)[-1][1])
