"""A collection's schema, as far as reading its documents depends on it."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

# Solr fills these itself.
VERSION, ROOT, NEST_PATH = "_version_", "_root_", "_nest_path_"
INTERNAL_FIELDS = frozenset({VERSION, ROOT, NEST_PATH, "_nest_parent_"})

_KINDS = {
    "StrField": "string",
    "BoolField": "bool",
    "BinaryField": "binary",
    "DenseVectorField": "vector",
    "ScalarQuantizedDenseVectorField": "vector",
    "BinaryQuantizedDenseVectorField": "vector",
    **{
        form.format(name): name.lower()
        for name in ("Int", "Long", "Float", "Double", "Date")
        for form in ("{}PointField", "Trie{}Field")
    },
}
_ALTERED_IN_DOC_VALUES = re.compile(r"(SortableText|.*Collation)Field")
_WITH_SUBFIELDS = ("PointType", "LatLonType", "BBoxField", "CurrencyFieldType", "CurrencyField")


def is_identifier(name: str) -> bool:
    """Whether Solr reads it as a field's name in `fl` and `sort`."""
    return not name.startswith((".", "-")) and re.sub(r"[.-]", "_", name).isidentifier()


@dataclass(frozen=True, slots=True)
class Field:
    """`properties` are the field's own over those of its type."""

    properties: Mapping[str, Any]

    @property
    def solr_class(self) -> str:
        """Such as `StrField`."""
        return str(self.properties["class"]).rpartition(".")[2]

    @property
    def kind(self) -> str:
        """What its values are. Those of any other class are `text`."""
        return _KINDS.get(self.solr_class, "text")

    @property
    def is_readable(self) -> bool:
        """Whether Solr returns its values when it is named."""
        return self.has("stored") or self.has("docValues")

    @property
    def can_be_searched(self) -> bool:
        return self.has("indexed") or self.has("docValues")

    @property
    def comes_unasked(self) -> bool:
        """Whether `*` includes it."""
        return self.has("stored") or (self.has("docValues") and self.has("useDocValuesAsStored"))

    @property
    def is_hidden(self) -> bool:
        """Whether it comes only when it is named, and with no glob."""
        return self.is_readable and not self.comes_unasked

    @property
    def holds_text(self) -> bool:
        """Whether what it stores is the text that it was given."""
        return self.solr_class.endswith(("StrField", "TextField"))

    @property
    def is_analysed(self) -> bool:
        """Whether it may split a value into words."""
        analyser = self.properties.get("queryAnalyzer") or self.properties.get("analyzer") or {}
        is_whole = "keyword" in str(analyser.get("tokenizer")).lower()
        return self.solr_class.endswith("TextField") and not is_whole

    @property
    def can_be_counted(self) -> bool:
        """Whether a facet can find its values. It silently finds none otherwise."""
        return self.has("docValues") or (self.has("indexed") and self.has("uninvertible"))

    @property
    def is_altered_in_doc_values(self) -> bool:
        return self.has("docValues") and bool(_ALTERED_IN_DOC_VALUES.fullmatch(self.solr_class))

    @property
    def has_subfields(self) -> bool:
        return self.solr_class in _WITH_SUBFIELDS

    def has(self, name: str) -> bool:
        return self.properties.get(name) in (True, "true")


class Schema:
    def __init__(self, fetch: Callable[[], Mapping[str, Any]]) -> None:
        """`fetch` gives the `schema` of a reply from the Schema API, once it is first needed."""
        self._described = functools.cache(fetch)
        self.field = functools.lru_cache(4096)(self._field)

    @property
    def unique_key(self) -> str | None:
        return self._described().get("uniqueKey")

    @functools.cached_property
    def names(self) -> list[str]:
        """Those of the fields that are not dynamic."""
        return [field["name"] for field in self._described()["fields"]]

    @functools.cached_property
    def types(self) -> dict[str, Mapping[str, Any]]:
        return {kind["name"]: kind for kind in self._described()["fieldTypes"]}

    @functools.cached_property
    def declared(self) -> dict[str, Field]:
        """The fields, and the dynamic ones by their patterns."""
        schema = self._described()
        kinds = self.types
        fields = (*schema["fields"], *schema["dynamicFields"])
        return {field["name"]: Field({**kinds[field["type"]], **field}) for field in fields}

    @functools.cached_property
    def altered_in_doc_values(self) -> list[str]:
        return [name for name, field in self.declared.items() if field.is_altered_in_doc_values]

    def comes_back(self, name: str) -> bool:
        """Whether Solr can return all that was given to the field."""
        if not (field := self.field(name)):
            return True  # as far as it is stored
        if field.solr_class == "PreAnalyzedField":
            return False  # it stores the text, and not the tokens
        if field.is_hidden and not is_identifier(name):
            return False
        return field.has("stored") or (field.is_readable and not field.is_altered_in_doc_values)

    def is_searchable(self, name: str) -> bool:
        """Whether a query can find the documents that have the field."""
        if not (field := self.field(name)) or field.has_subfields or field.kind == "vector":
            return False
        return field.has("docValues") or (field.has("indexed") and field.kind != "binary")

    def _field(self, name: str) -> Field | None:
        """None if Solr would have to guess, or refuse the field."""
        if name in self.declared:
            return self.declared[name]
        patterns = (each for each in self.declared if _starred(name, each) is not None)
        return self.declared.get(max(patterns, key=len, default=""))

    def sources_of(self, target: str) -> list[str]:
        """The fields or globs that are copied to it."""
        rules = self._described()["copyFields"]
        return [rule["source"] for rule in rules if _starred(target, rule["dest"]) is not None]

    def copies_of(self, source: str) -> Iterator[tuple[str, int | None]]:
        """The fields that get this one's values, and the most characters that each takes."""
        for rule in self._described()["copyFields"]:
            if (starred := _starred(source, rule["source"])) is not None:
                yield rule["dest"].replace("*", starred), int(rule.get("maxChars", 0)) or None


def _starred(name: str, glob: str) -> str | None:
    """What the star stands for, or the whole name without a star. None if it does not match."""
    start, star, end = glob.partition("*")
    if not star:
        return name if name == glob else None
    is_match = len(name) >= len(glob) - 1 and name.startswith(start) and name.endswith(end)
    return name[len(start) : len(name) - len(end)] if is_match else None
