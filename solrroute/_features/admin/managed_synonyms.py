"""Keeps synonyms in one of Solr's managed resources, which the analysers of searches read."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

import orjson

from solrroute._engine.job import Job
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import JSON_HEADERS, READABLE_REPLY, HandlerRequest
from solrroute._engine.tasks.core_reads import ShardRead
from solrroute._features.admin import admin_calls, replicas
from solrroute._features.admin.schema_api import change_schema
from solrroute._features.schema.fetching import fetch_schema
from solrroute._features.searching.reading import answer_to
from solrroute.errors import ConfigurationError

PATH = "/schema/analysis/synonyms/solrroute_"  # and then the language

Mappings = Mapping[str, list[str]]

# Solr parts a synonym's words only at spaces, and those of a search also at punctuation.
_WORD = re.compile(r"\w+(?:['.]\w+)*")


def as_mappings(synonyms: Mapping[str, str | Iterable[str]]) -> Mappings:
    """Solr replaces a word by those that it maps to, so each maps to itself too."""
    mappings: dict[str, set[str]] = {}
    for word, others in synonyms.items():
        given = [word, *([others] if isinstance(others, str) else others)]
        group = [" ".join(_WORD.findall(each.lower())) for each in given]
        if not all(group):
            raise ConfigurationError(f"The synonym {given[group.index('')]!r} has no word.")
        for each in group:
            mappings.setdefault(each, set()).update(group)
    return {word: sorted(group) for word, group in mappings.items()}


def commands_for(job: Job, collection: str, language: str) -> dict[str, Any]:
    """Those that have the types of text read the language's synonyms."""
    types = job.run(fetch_schema, collection).types
    if f"text_{language}" not in types:
        known = ", ".join(sorted(n.removeprefix("text_") for n in types if n.startswith("text_")))
        raise ConfigurationError(f"The schema has no type text_{language}. Its languages: {known}.")
    ours = {"name": "managedSynonymGraph", "managed": f"solrroute_{language}"}
    found = (types[name] for name in {f"text_{language}", "text_general"} if name in types)
    changed = [
        _with_filter(each, ours) for each in found if f"'{ours['managed']}'" not in str(each)
    ]
    return {"replace-field-type": changed} if changed else {}


def install(job: Job, collection: str, language: str, mappings: Mappings) -> None:
    change_schema(job, collection, commands_for(job, collection, language))
    # Each core saves the whole resource as it has it, so one that has just read it does it all.
    _reload(job, collection)
    shard = replicas.now_of(job, collection).active_shards[0]
    place = collection, shard.name, shard.leader.core if shard.leader else ""
    path = quote(f"{PATH[1:]}{language}")
    there = job.run(_ask, collection, place, "GET", path)["synonymMappings"]["managedMap"]
    if {word: sorted(group) for word, group in there.items()} == mappings:
        return
    # It adds to what a word maps to.
    for word in [word for word in there if not {*there[word]} <= {*mappings.get(word, ())}]:
        job.run(_ask, collection, place, "DELETE", f"{path}/{quote(word, safe='')}")
    if mappings:
        job.run(_ask, collection, place, "PUT", path, orjson.dumps(mappings))
    _reload(job, collection)


def _with_filter(kind: Mapping[str, Any], ours: Mapping[str, str]) -> dict[str, Any]:
    """It comes before stop words and stemming, and after the synonyms of a file."""
    index = kind.get("indexAnalyzer") or kind.get("analyzer") or {}
    query = kind.get("queryAnalyzer") or index
    if "tokenizer" not in query:
        raise ConfigurationError(
            f"The analyser of {kind['name']} is a class, and takes no synonyms."
        )
    filters = list(query.get("filters", ()))
    at = 1 if filters and "synonym" in str(filters[0]).lower() else 0
    filters[at:at] = [{"name": "lowercase"}, ours]
    if not any(
        "lowercase" in str(each).lower() or "icu" in str(each).lower()
        for each in query.get("filters", ())
    ):
        del filters[at]  # its searches heed case
    kept = {name: value for name, value in kind.items() if name != "analyzer"}
    return kept | {"indexAnalyzer": index, "queryAnalyzer": {**query, "filters": filters}}


def _reload(job: Job, collection: str) -> None:
    job.run(admin_calls.run, collection, "RELOAD", name=collection)


def _ask(
    context: Context, place: tuple[str, str, str], method: str, path: str, body: bytes | None = None
) -> Operation[dict[str, Any]]:
    query = HandlerRequest(method, path, READABLE_REPLY, body, JSON_HEADERS if body else {})
    return (yield from answer_to(context, ShardRead(context.name, query, *place))).response
