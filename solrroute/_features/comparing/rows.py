"""Reads the source that a collection is compared with."""

from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, repeat
from operator import itemgetter
from typing import Any

from solrroute._features.indexing.frames import Destination, Table, as_stream
from solrroute._features.indexing.report import Outcome
from solrroute._features.scanning.layout import Layout
from solrroute._features.schema.stored_forms import as_number
from solrroute._features.writing.encoding import Encoder, UnfitRow
from solrroute._features.writing.repeating import why_not_data
from solrroute._model.batching import in_batches
from solrroute._model.schema import INTERNAL_FIELDS, NEST_PATH, ROOT, VERSION
from solrroute._model.values import AnyDocument, as_document, text_of
from solrroute.errors import ConfigurationError

Source = Iterable[AnyDocument] | AsyncIterable[AnyDocument] | Table


@dataclass(slots=True)
class Row:
    """It has the `body` and the `route` that would store it, or else a `failure`.

    Attributes:
        values: Those of the named fields, if it is a plain document that has them all.
    """

    id: str
    place: int
    body: bytes
    route: str | None = None
    values: list[Any] | None = None
    failure: Outcome | None = None


class Rows:
    def __init__(self, layout: Layout, encoder: Encoder) -> None:
        self._key, self._schema, self._encoder = layout.key, layout.known_schema, encoder
        key = self._schema.field(self._key)
        self._has_numeric_ids = bool(key and key.kind in ("int", "long"))
        self._has_uuids = bool(key and key.solr_class == "UUIDField")
        self._has_text_ids = not (self._has_numeric_ids or self._has_uuids)

    def in_batches(self, source: Source, names: Sequence[str]) -> Iterator[list[Row]]:
        """Each row is encoded at once, since the source may reuse its dictionary."""
        items = as_stream(source, Destination(self._key, self._schema))
        rows = map(
            self._row, items, count(1), repeat(itemgetter(self._key, *names) if names else None)
        )
        return in_batches(rows, lambda row: len(row.body))

    def _row(self, item: Any, place: int, id_and_values: Callable[[Any], Any] | None) -> Row:
        document = item if type(item) is dict else as_document(item)
        if not INTERNAL_FIELDS.isdisjoint(document):
            document = self._without_solrs_own(document, place)
        if id_and_values and (body := self._encoder.body_if_plain(document)):
            try:
                id_, *values = id_and_values(document)
            except KeyError:
                id_, values = document[self._key], []
            if not (self._has_text_ids and type(id_) is str):
                id_ = self._stored_id(id_, place)
            route = document.get(self._encoder.route_field)
            return Row(id_, place, body, None if route is None else text_of(route), values)
        try:
            update = self._encoder.add(document)
            if update.is_atomic and (problem := why_not_data(document, self._key)):
                raise ValueError(f"It is not a whole document: {problem}.")
        except (TypeError, ValueError) as error:
            id_ = self._stored_id(document.get(self._key), place)
            failure = Outcome("failed", document[self._key], dict(document), str(error), place)
            return Row(id_, place, b"", failure=failure)
        return Row(self._stored_id(update.key, place), place, update.body, update.route)

    def _stored_id(self, given: Any, place: int) -> str:
        """An id that we spelt otherwise than Solr would have its document deleted as extra."""
        if not (id_ := given if type(given) is str else text_of(given)):
            raise ConfigurationError(f"Row {place:,} has no {self._key!r} to be compared by.")
        if self._has_numeric_ids and (number := as_number(id_)) is not None and number % 1 == 0:
            return str(int(number))
        return id_.lower() if self._has_uuids else id_

    def _without_solrs_own(self, document: Mapping[str, Any], place: int) -> Mapping[str, Any]:
        """For a row that came from Solr."""
        id_ = text_of(document.get(self._key))
        is_child = NEST_PATH in document or text_of(document.get(ROOT, id_)) != id_
        copies = (to for name in document for to, _ in self._schema.copies_of(name))
        has_copies = VERSION in document and any(map(document.__contains__, copies))
        if is_child or has_copies:
            what = "is a child document" if is_child else "has the values of a copyField"
            raise ConfigurationError(
                f"Row {place:,}, {id_!r}, {what}. Read the source with scan(reindexable=True)."
            )
        if isinstance(document, UnfitRow):
            return document
        return {name: value for name, value in document.items() if name not in INTERNAL_FIELDS}
