"""Finds the documents in JSON objects that are not documents themselves."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from solrroute._features.writing.repeating import is_operation
from solrroute._model.schema import INTERNAL_FIELDS, Schema
from solrroute._model.values import as_list
from solrroute.cli.formats.records import FileError, Record

_COMMANDS = frozenset({"add", "delete", "commit", "optimize", "rollback"})
_ADDED_BY_SOLR = INTERNAL_FIELDS | {"score"}


def unwrapped(
    records: Iterator[Record], schema: Schema, on_commit: Callable[[], None]
) -> Iterator[Record]:
    first = list(islice(records, 2))
    for record in chain(first, records):
        inner = _documents_in(record, schema, is_alone=len(first) == 1) if record.document else None
        if inner is None:
            yield record
            continue
        if "commit" in (record.document or ()) and _are_commands(record.document):
            on_commit()
        yield from (Record(record.file, record.line, document=each) for each in inner)


def _are_commands(value: Any) -> bool:
    return _COMMANDS.issuperset(value) and all(isinstance(v, dict | list) for v in value.values())


def _documents_in(record: Record, schema: Schema, *, is_alone: bool) -> list[Any] | None:
    """None if the record is a document."""
    value: Any = record.document
    if "_root_" in value:
        _refuse_if_child(record, value, schema)
    if isinstance(value.get("responseHeader") or value.get("response"), dict):
        if not isinstance(documents := value.get("response", {}).get("docs"), list):
            raise _error(record, "it is a reply of Solr's that has no list of documents")
        return [_as_written(record, document, schema) for document in documents]
    if _are_commands(value):
        return _added_by_commands(record, value, schema)
    lists = {name: each for name, each in value.items() if is_alone and _are_objects(each)}
    is_table = is_alone and all(isinstance(each, dict | list) for each in value.values())
    if not (lists or is_table) or _is_id(value.get(schema.unique_key)):
        return None
    holding_ids = [each for each in lists.values() if schema.unique_key in each[0]]
    own = [name for name in value.keys() - lists.keys() if schema.field(name)]
    if holding_ids and own and "*" not in schema.declared:
        raise _error(
            record, f"it has the field {min(own)!r} and children, but no {schema.unique_key!r}"
        )
    if len(holding_ids) == 1:
        return list(holding_ids[0])
    if holding_ids or is_table:
        raise _error(
            record,
            f"it is one object with no {schema.unique_key!r} of its own, and not one list of "
            "documents either. From pandas, write Parquet, or use "
            'to_json(orient="records", lines=True, date_format="iso")',
        )
    return None


def _added_by_commands(record: Record, commands: dict[str, Any], schema: Schema) -> list[Any]:
    """Solr's commands repeat their keys, and such a key has a list."""
    if others := sorted(commands.keys() - {"add", "commit"}):
        raise _error(record, f"it holds a {others[0]} command, and only adds and commits are read")
    documents = []
    for command in as_list(commands.get("add", [])):
        if not isinstance(command, dict):
            raise _error(record, "its add command holds something that is no document")
        is_wrapped = isinstance(command.get("doc"), dict) and schema.unique_key not in command
        if is_wrapped and len(command) > 1:
            raise _error(record, "it holds an add with options, and only plain adds can be read")
        documents.append(command["doc"] if is_wrapped else command)
    return documents


def _as_written(record: Record, document: Any, schema: Schema) -> Any:
    """Without what Solr adds, which would conflict or be doubled."""
    if not isinstance(document, dict):
        raise _error(record, "its list of documents holds something else")
    _refuse_if_child(record, document, schema)
    return _without_additions(document, schema)


def _without_additions(value: Any, schema: Schema) -> Any:
    if isinstance(value, list):
        return [_without_additions(each, schema) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        name: _without_additions(each, schema)
        for name, each in value.items()
        if not schema.sources_of(name)
        and (name not in _ADDED_BY_SOLR or (name == "score" and schema.field(name)))
    }


def _refuse_if_child(record: Record, document: dict[str, Any], schema: Schema) -> None:
    id_ = document.get(schema.unique_key or "")
    is_update = any(is_operation(value, schema.unique_key) for value in document.values())
    if str(document.get("_root_", id_)) != str(id_) and not is_update:
        raise _error(
            record,
            f"{id_!r} is a child of {document['_root_']!r} by its _root_, but stands by itself, as "
            "bin/solr export writes it. Solr would not keep it. Nest each child in its parent",
        )


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _is_id(value: object) -> bool:
    is_one = isinstance(value, list) and len(value) == 1
    return is_one or isinstance(value, str | int | float)


def _error(record: Record, problem: str) -> FileError:
    return FileError(f"{record.file}:{record.line}: {problem}.")
