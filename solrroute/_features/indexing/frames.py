"""The rows of a table as documents, a few at a time. Missing cells are left out."""

import base64
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import orjson

from solrroute._extras import needs_extra
from solrroute._features.writing.encoding import UnfitRow
from solrroute._features.writing.repeating import why_not_data
from solrroute._model.dates import date_text
from solrroute._model.schema import Schema
from solrroute._model.values import is_one_document

# A document's children, as a JSON object of the fields that hold them.
NESTED_COLUMN = "_nested_"
# Marks a column that a scan made. Its bytes are not text, and neither NaN nor "" is a gap.
FROM_SOLR = {b"origin": b"solr"}

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 2000, 8 << 20
_LARGEST_EXACT_FLOAT = 2**53


class Table(Protocol):
    """A pandas or Polars frame, or any other stream of Arrow's."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


@dataclass(frozen=True)
class Destination:
    """What is known of the collection that the rows are for."""

    key: str | None = None
    schema: Schema | None = None

    def kind_of(self, column: str) -> str | None:
        return field.kind if self.schema and (field := self.schema.field(column)) else None


def as_stream(documents: Any, destination: Destination) -> Any:
    """One document or a table is taken as such, and not for the stream of its field names."""
    if isinstance(documents, str | bytes):
        raise TypeError("Documents come as an iterable of mappings, not as text.")
    if is_table(documents):
        return rows_of(documents, destination)
    return [documents] if is_one_document(documents) else documents


def is_table(value: object) -> bool:
    """A series has one column, and is read as the documents that it holds. So is a scan."""
    has_documents = hasattr(type(value), "dtype") or hasattr(type(value), "_yields_documents")
    return not has_documents and (hasattr(value, "__arrow_c_stream__") or hasattr(value, "iloc"))


def rows_of(table: Any, destination: Destination) -> Iterator[dict[str, Any]]:
    """Refuses at once what cannot be read."""
    if hasattr(table, "iloc"):
        has_named_index = any(name is not None for name in table.index.names)
        is_repeated = not set(table.index.names).isdisjoint(table.columns)
        frame = table.reset_index() if has_named_index and not is_repeated else table
        return _pandas_rows(frame, _field_names(frame.columns), destination)
    with needs_extra("arrow"):
        import pyarrow
    batches = pyarrow.RecordBatchReader.from_stream(table)
    return arrow_rows(batches.schema, batches, getattr(table, "num_rows", None), destination)


def arrow_rows(
    schema: Any, batches: Iterable[Any], count: int | None, destination: Destination
) -> Iterator[dict[str, Any]]:
    """`count` is the number of rows, if that is known."""
    # pandas saves its row labels under such names.
    columns = [field for field in schema if not field.name.startswith("__index_level_")]
    labels = _named_ranges(schema, count)
    names = _field_names([*(field.name for field in columns), *labels])

    def rows() -> Iterator[dict[str, Any]]:
        for batch in batches:
            step = rows_at_once(len(batch), batch.nbytes)
            for start in range(0, len(batch), step):
                part = batch.slice(start, step)
                values = [_arrow_values(part.column(field.name), field) for field in columns]
                values += [list(islice(each, len(part))) for each in labels.values()]
                yield from _documents(names, values, destination)

    return rows()


def _named_ranges(schema: Any, count: int | None) -> dict[str, Iterator[int]]:
    """pandas saves a `RangeIndex` as a note on the table, and not as a column."""
    ranges = {}
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and (name := index["name"]) and name not in schema.names:
            labels = range(index["start"], index["stop"], index["step"])
            if len(labels) != count:
                raise ValueError(
                    f"pandas has noted {len(labels):,} values of {name!r}, which cannot be matched "
                    "with these rows. Call reset_index() before you convert or save the frame."
                )
            ranges[name] = iter(labels)
    return ranges


def rows_at_once(rows: int, size: int) -> int:
    """How many of a table's rows to turn into documents at one time. `size` is in bytes."""
    return max(min(_ROWS_AT_ONCE, _BYTES_AT_ONCE * rows // max(size, 1)), 1)


def _field_names(columns: Sequence[object]) -> list[str]:
    for name, times in Counter(columns).items():
        if not (isinstance(name, str) and name):
            raise ValueError(f"A column must be named after its field, and not {name!r}.")
        if times > 1:
            raise ValueError(f"{times} columns are named {name!r}.")
    return list(map(str, columns))


def _pandas_rows(
    frame: Any, names: list[str], destination: Destination
) -> Iterator[dict[str, Any]]:
    """Not by way of Arrow, which would copy the whole frame and refuse mixed columns."""
    narrow = [name for name in names if frame[name].dtype == "float32"]  # see `_as_written`
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        part = frame.iloc[start : start + _ROWS_AT_ONCE]
        part = part.astype(dict.fromkeys(narrow, str)).astype(dict.fromkeys(narrow, float))
        columns = [part[name].astype(object).where(part[name].notna(), None) for name in names]
        yield from _documents(names, [column.tolist() for column in columns], destination)


def _arrow_values(column: Any, field: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_timestamp(column.type):
        # Python has no nanoseconds. Without its zone the time is in UTC, as we take it to be.
        unit = "us" if column.type.unit == "ns" else column.type.unit
        column = column.cast(pyarrow.timestamp(unit), safe=False)
    try:
        values: list[Any] = _as_written(column).to_pylist()
    except OverflowError:  # Python's dates have only the years 1 to 9999
        values = list(map(_as_dates, _recast(column, _in_milliseconds).to_pylist()))
    if field.metadata == FROM_SOLR:
        return list(map(_as_solr_gave_it, values))
    if pyarrow.types.is_floating(column.type):
        return [value if value == value else None for value in values]
    return values


def _as_written(column: Any) -> Any:
    """Widened as it is, the 32-bit 6.99 would become 6.989999771118164."""
    import pyarrow

    item = getattr(column.type, "value_type", column.type)
    if item != pyarrow.float32():
        return column
    return _recast(column, lambda items: items.cast(pyarrow.string()).cast(pyarrow.float64()))


def _in_milliseconds(times: Any) -> Any:
    import pyarrow

    return times.cast(pyarrow.timestamp("ms"), safe=False).cast(pyarrow.int64())


def _recast(column: Any, cast: Callable[[Any], Any]) -> Any:
    """Applies `cast` to its values, or to the members of its lists."""
    import pyarrow

    if pyarrow.types.is_dictionary(column.type):
        return cast(column.dictionary_decode())
    if not hasattr(column.type, "value_type"):
        return cast(column)
    lists = pyarrow.concat_arrays([column.cast(pyarrow.list_(column.type.value_type))])  # unsliced
    return pyarrow.ListArray.from_arrays(lists.offsets, cast(lists.values), mask=lists.is_null())


def _as_dates(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_dates, value))
    return None if value is None else date_text(value)


def _as_solr_gave_it(value: Any) -> Any:
    if isinstance(value, list):
        return [each if each == "" else _as_solr_gave_it(each) for each in value]
    if isinstance(value, bytes):
        return _in_base64(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return [""] if value == "" else value


def _in_base64(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_in_base64, value))
    return base64.b64encode(value).decode() if isinstance(value, bytes | bytearray) else value


def _as_whole(value: Any) -> Any:
    """pandas makes floats of integers as soon as a cell is missing, and 1 would become "1.0"."""
    is_whole = isinstance(value, float) and value.is_integer()
    return int(value) if is_whole and abs(value) < _LARGEST_EXACT_FLOAT else value


def _documents(
    names: list[str], columns: list[list[Any]], destination: Destination
) -> Iterator[dict[str, Any]]:
    key, needs_a_look = destination.key, False
    for at, name in enumerate(names):
        types = set(map(type, columns[at]))
        needs_a_look |= dict in types or (name == key and float in types)
        # In a field that Solr has yet to guess, integers would leave no room for later fractions.
        kind = "string" if name == key else destination.kind_of(name)
        if float in types and kind in ("string", "text", "int", "long"):
            columns[at] = list(map(_as_whole, columns[at]))
        elif kind == "binary":
            columns[at] = list(map(_in_base64, columns[at]))
    for row in zip(*columns, strict=True):
        document = {n: value for n, value in zip(names, row, strict=True) if value is not None}
        if needs_a_look and (problem := _problem_with(document, key)):
            document = UnfitRow(document)
            document.problem = problem
        if NESTED_COLUMN in document:
            document |= orjson.loads(document.pop(NESTED_COLUMN))
        yield document


def _problem_with(document: dict[str, Any], key: str | None) -> str:
    if isinstance(id_ := document.get(key or ""), float) and id_.is_integer():
        return f"its id is the float {id_!r}, which has lost digits. Read that column as text"
    if problem := why_not_data(document, key):
        return f"{problem}. To send updates, give dictionaries in place of a table"
    return ""
