"""Keeps synonyms in files of a collection's configset, which the analysers of searches read.

Solr's managed synonyms will not do. After a change of the schema, such as a guessed field, they
make searches match nothing until the collection is reloaded.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from solrroute._engine.job import Job
from solrroute._features.admin import admin_calls, own_configset
from solrroute._features.admin.schema_api import change_schema
from solrroute._features.schema.fetching import fetch_schema
from solrroute.errors import ConfigurationError

_PREFIX, _SUFFIX = "solrroute_synonyms_", ".txt"  # around the language
_HEADING = (
    "# Written by set_synonyms, which replaces it. Format 1: Solr's own, a group on each line."
)

# Solr parts a synonym's words only at spaces, and those of a search also at punctuation.
_WORD = re.compile(r"\w+(?:['.]\w+)*")


def as_file(synonyms: Mapping[str, str | Iterable[str]]) -> bytes:
    lines = set()
    for word, others in synonyms.items():
        given = [word, *([others] if isinstance(others, str) else others)]
        group = [" ".join(_WORD.findall(each.lower())) for each in given]
        if not all(group):
            raise ConfigurationError(f"The synonym {given[group.index('')]!r} has no word.")
        if len(set(group)) > 1:
            lines.add(", ".join(sorted(set(group))))
    return "\n".join([_HEADING, *sorted(lines), ""]).encode()


def read(job: Job, collection: str) -> dict[str, bytes]:
    """By language."""
    found = job.run(own_configset.files, collection, _PREFIX)
    return {path.stem.removeprefix(_PREFIX): content for path, content in found.items()}


def install(job: Job, collection: str, language: str, content: bytes) -> None:
    """It returns when searches use them."""
    commands = _commands(job, collection, language, path := f"{_PREFIX}{language}{_SUFFIX}")
    own_configset.write_file(job, collection, path, content)
    change_schema(job, collection, commands)
    job.run(admin_calls.run, collection, "RELOAD", name=collection)


def _commands(job: Job, collection: str, language: str, path: str) -> dict[str, Any]:
    """Those that have the types of text read the file."""
    types = job.run(fetch_schema, collection).types
    if f"text_{language}" not in types:
        known = ", ".join(sorted(n.removeprefix("text_") for n in types if n.startswith("text_")))
        raise ConfigurationError(f"The schema has no type text_{language}. Its languages: {known}.")
    found = (types[name] for name in {f"text_{language}", "text_general"} if name in types)
    changed = [_reading(path, each) for each in found if path not in str(each)]
    return {"replace-field-type": changed} if changed else {}


def _reading(path: str, kind: Mapping[str, Any]) -> dict[str, Any]:
    """One filter of synonyms cannot read what another has made, so ours join one if they can."""
    index = kind.get("indexAnalyzer") or kind.get("analyzer") or {}
    query = kind.get("queryAnalyzer") or index
    if "tokenizer" not in query:
        raise ConfigurationError(
            f"The analyser of {kind['name']} is a class, and takes no synonyms."
        )
    filters = [dict(each) for each in query.get("filters", ())]
    if joined := next(filter(_reads_our_format, filters), None):
        joined["synonyms"] += f",{path}"
    else:
        filters.insert(0, {"name": "synonymGraph", "synonyms": path, "ignoreCase": "true"})
    kept = {name: value for name, value in kind.items() if name != "analyzer"}
    return kept | {"indexAnalyzer": index, "queryAnalyzer": {**query, "filters": filters}}


def _reads_our_format(settings: Mapping[str, Any]) -> bool:
    name = settings.get("name") or settings.get("class")
    return (
        name in ("synonymGraph", "solr.SynonymGraphFilterFactory")
        and settings.get("ignoreCase") == settings.get("expand", "true") == "true"
        and settings.get("format", "solr") == "solr"
    )
