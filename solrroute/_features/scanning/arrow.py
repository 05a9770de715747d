"""A scan's pages as Arrow's record batches, typed by the schema."""

import base64
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import orjson
import pyarrow

from solrroute._features.indexing.frames import FROM_SOLR, NESTED_COLUMN
from solrroute._features.scanning.fields import is_made_by_solr
from solrroute._features.scanning.layout import Layout
from solrroute._features.scanning.position import ScanPage
from solrroute._features.schema.field_lists import is_name, matches
from solrroute._model.dates import milliseconds
from solrroute._model.schema import Field
from solrroute.errors import ConfigurationError, SolrRouteError

_SCORE = Field({"class": "FloatPointField"})
_TYPES = {
    "int": pyarrow.int32(),
    "long": pyarrow.int64(),
    "float": pyarrow.float32(),
    "double": pyarrow.float64(),
    "bool": pyarrow.bool_(),
    "date": pyarrow.timestamp("ms", "UTC"),
    "binary": pyarrow.binary(),
}
# JSON has no bytes, and Solr writes NaN and the infinities as text.
_FROM_JSON: dict[str, Any] = {"float": float, "double": float, "binary": base64.b64decode}


@dataclass(frozen=True)
class _Column:
    kind: str
    is_list: bool
    length: int = -1  # of a vector

    @classmethod
    def of(cls, field: Field) -> "_Column":
        if field.kind == "vector":
            return cls("float", True, int(field.properties["vectorDimension"]))
        return cls(field.kind if field.kind in _TYPES else "text", field.has("multiValued"))

    def type(self, *, as_read: bool = False) -> Any:
        """Arrow itself converts dates from text."""
        is_text = self.kind == "text" or (as_read and self.kind == "date")
        item = pyarrow.string() if is_text else _TYPES[self.kind]
        return pyarrow.list_(item, self.length) if self.is_list else item

    def array(self, values: list[Any]) -> Any:
        if convert := _FROM_JSON.get(self.kind):
            values = self._converted(values, convert)
        elif not self.is_list and [""] in values:  # as a reindexable scan gives an empty text
            values = ["" if value == [""] else value for value in values]
        try:
            return pyarrow.array(values, self.type(as_read=True)).cast(self.type())
        except pyarrow.ArrowInvalid:
            if self.kind != "date":
                raise
            # Arrow can hold any year, but reads only those of four digits.
            return pyarrow.array(self._converted(values, milliseconds), self.type())

    def _converted(self, values: list[Any], convert: Any) -> list[Any]:
        each = (lambda value: list(map(convert, value))) if self.is_list else convert
        return [None if value is None else each(value) for value in values]


def record_batches(
    layouts: Collection[Layout], has_children: bool, pages: Iterator[ScanPage]
) -> Any:
    """Returns a `pyarrow.RecordBatchReader`."""
    columns: dict[str, _Column] = {}
    for layout in layouts:
        for name, field in _fields(layout):
            if columns.setdefault(name, _Column.of(field)) != _Column.of(field):
                raise ConfigurationError(f"The collections give {name!r} different types.")
    if has_children:
        columns[NESTED_COLUMN] = _Column("text", False)
    is_copy = any(layout.selection.reindexable for layout in layouts)
    marked = [*_FROM_JSON, *(["text"] if is_copy else [])]
    schema = pyarrow.schema(
        pyarrow.field(name, column.type(), metadata=FROM_SOLR if column.kind in marked else None)
        for name, column in columns.items()
    )

    def batches() -> Iterator[Any]:
        for page in pages:
            for each in page.spellings:
                raise SolrRouteError(
                    f"A copyField has kept a value of {each.source!r} as {each.sent!r}, and a "
                    f"table could hold only {each.held!r}. Read dicts, or export JSON Lines or CSV."
                )
            if page.documents:
                yield pyarrow.record_batch(_arrays(page.documents, columns), schema=schema)

    return pyarrow.RecordBatchReader.from_batches(schema, batches())


def _fields(layout: Layout) -> Iterator[tuple[str, Field]]:
    schema, selection, in_index = layout.schema, layout.selection, layout.in_index
    if schema is None:
        raise ConfigurationError("A table takes its types from the schema, which Solr withholds.")

    def is_returned(name: str, field: Field) -> bool:
        if not selection.reindexable:
            return field.comes_unasked
        return schema.comes_back(name) and not is_made_by_solr(name, schema, in_index)

    candidates = [layout.key, *sorted(in_index)]
    for entry in [layout.key] * selection.reindexable + list(selection.fields or ["*"]):
        if not is_name(entry, schema):
            if entry != "score":
                raise ConfigurationError(f"The schema has no type for {entry!r}. Read it as dicts.")
            yield entry, _SCORE
        elif "*" not in entry and (field := schema.field(entry)):
            yield entry, field
        else:
            found = ((name, schema.field(name)) for name in candidates if matches(name, [entry]))
            yield from ((name, f) for name, f in found if f and is_returned(name, f))


def _arrays(documents: Sequence[dict[str, Any]], columns: dict[str, _Column]) -> list[Any]:
    for document in documents if NESTED_COLUMN in columns else ():
        labels = [name for name, value in document.items() if _holds_children(value)]
        if labels:
            document[NESTED_COLUMN] = orjson.dumps({n: document.pop(n) for n in labels}).decode()
    if others := set().union(*documents) - columns.keys():
        raise SolrRouteError(
            f"The table has no column for {', '.join(sorted(others))}, as happens when a field is "
            "first used during the scan. Scan again, name the fields, or read dicts."
        )
    arrays = []
    for name, column in columns.items():
        try:
            arrays.append(column.array([document.get(name) for document in documents]))
        except (pyarrow.ArrowException, TypeError, ValueError) as error:
            raise SolrRouteError(f"A value of {name!r} is no {column.type()}: {error}") from error
    return arrays


def _holds_children(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, dict)
