"""Edits the analysers of a field type, as the Schema API gives and takes one."""

from collections.abc import Mapping
from typing import Any

FieldType = Mapping[str, Any]


def keeping_whole_words(kind: FieldType) -> FieldType:
    """One that also indexes each word beside its stem. A typo or a prefix is far from the stem."""
    index = kind.get("indexAnalyzer") or kind.get("analyzer") or {}
    filters = list(index.get("filters", ()))
    names = [str(each.get("name") or each.get("class")).lower() for each in filters]
    stemmers = [at for at, name in enumerate(names) if "stem" in name or "snowball" in name]
    if not stemmers or any("keywordrepeat" in name for name in names):
        return kind
    filters.insert(stemmers[-1] + 1, {"name": "removeDuplicates"})
    filters.insert(stemmers[0], {"name": "keywordRepeat"})
    kept = {name: value for name, value in kind.items() if name != "analyzer"}
    query = kind.get("queryAnalyzer") or index
    return kept | {"indexAnalyzer": {**index, "filters": filters}, "queryAnalyzer": query}
