"""Snippets of HTML for `find`, in which only our own marks are not escaped."""

import html
import re
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from solrroute._model.schema import Schema

# No document can hold these, so only Solr can have put them in a snippet.
_MARKS = {secrets.token_hex(8): "<mark>", secrets.token_hex(8): "</mark>"}
_SETTINGS = {
    "hl": "true",
    "hl.method": "unified",
    "hl.weightMatches": "false",  # or else a clause about another field hides all, and knn fails
    "hl.requireFieldMatch": "true",
    "hl.encoder": "simple",
    **dict(zip(("hl.tag.pre", "hl.tag.post"), _MARKS, strict=True)),
}


def highlighting_params(fields: Sequence[str], schema: Schema | None) -> dict[str, str]:
    """A word is marked if it was asked of that field, of a copy of it, or of its source."""
    params = {**_SETTINGS, "hl.fl": ",".join(fields)}
    for name in fields:
        if schema and (
            related := [*(to for to, _ in schema.copies_of(name)), *schema.sources_of(name)]
        ):
            params[f"f.{name}.hl.requireFieldMatch"] = "false"
            params[f"f.{name}.hl.queryFieldPattern"] = ",".join([name, *related])
    return params


def highlights_in(
    response: Mapping[str, Any], fields: Sequence[str]
) -> dict[str, dict[str, list[str]]]:
    return {
        id_: {name: list(map(_as_html, snippets.get(name, ()))) for name in fields}
        for id_, snippets in response.get("highlighting", {}).items()
    }


def marked_words(response: Mapping[str, Any]) -> Counter[str]:
    """In lower case, each with how often it is marked."""
    marked = re.compile("(.*?)".join(_MARKS), re.DOTALL)
    fields = (
        each for document in response.get("highlighting", {}).values() for each in document.values()
    )
    return Counter(
        word.lower() for snippets in fields for word in marked.findall(" ".join(snippets))
    )


def _as_html(snippet: str) -> str:
    snippet = html.escape(snippet)
    for mark, tag in _MARKS.items():
        snippet = snippet.replace(mark, tag)
    return snippet
