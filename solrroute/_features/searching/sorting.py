"""The `sort` of `find`. It may come from a visitor, so it can only name fields and do sums."""

import functools
import re

from solrroute._features.schema.field_lists import entries_of
from solrroute._model.schema import is_identifier
from solrroute._model.syntax import field_name, local

_CLAUSE = re.compile(r"(\S.*?)\s+(asc|desc)", re.IGNORECASE | re.DOTALL)
_FUNCTIONS = (
    "abs|cbrt|ceil|def|dist|div|exists|exp|field|floor|geodist|hsin|if|linear|ln|log|map|max|min|"
    "mod|ms|mul|pow|product|recip|sqedist|sqrt|sub|sum"
)
_INNERMOST_CALL = re.compile(rf"(?<![\w.])({_FUNCTIONS})\([\w\s.,+-]*\)")


@functools.lru_cache(maxsize=256)
def order_for(sort: str | None, key: str | None) -> str:
    """Ties go by the id, or pages could overlap."""
    clauses = {}
    for clause in entries_of([sort]) if sort else ():
        if not (parts := _CLAUSE.fullmatch(clause)):
            raise ValueError(f"sort names fields, as in 'year_i desc, id asc', and not {sort!r}.")
        clauses[_sorted_by(parts[1])] = parts[2].lower()
    clauses = clauses or {"score": "desc"}
    if key:
        clauses.setdefault(key, "asc")
    return ",".join([f"{name} {direction}" for name, direction in clauses.items()])


def _sorted_by(text: str) -> str:
    outline = text
    while (shorter := _INNERMOST_CALL.sub(" ", outline)) != outline:
        outline = shorter
    if outline == " ":
        return text
    # Solr would take a name such as 2024 for a number.
    return text if is_identifier(field_name(text)) else f"field({local(text)})"
