"""Makes a `datetime` of each date in a response."""

import contextlib
import re
from datetime import datetime
from functools import lru_cache
from itertools import filterfalse
from typing import Any

from solrroute._model.schema import Schema
from solrroute._model.values import Document, as_list
from solrroute.errors import RejectedError

_DATE = re.compile(r"[+-]?\d{4,}-\d\d-\d\dT[\d:.]+Z")
_MOST_NAMES_KEPT = 10_000  # dynamic fields have no end


class Dates:
    """JSON has dates as text, and the schema tells which text is one."""

    def __init__(self, schema: Schema | None) -> None:
        self._schema, self._others = schema, set[str]()

    def are_ruled_out(self, documents: list[Document]) -> bool:
        """Whether all their fields are already known to hold something else."""
        return all(map(self._others.issuperset, documents))

    def in_documents(self, documents: list[Document]) -> list[Document]:
        """A document that changes is copied."""
        is_plain, others = self._others.issuperset, self._others
        return [
            each
            if is_plain(each)
            else each | {n: self.typed(n, each[n]) for n in each.keys() - others}
            for each in documents
        ]

    def unknown_dates(self, documents: list[Document]) -> set[str]:
        """The names that the schema lacks and whose values look like dates."""
        names: set[str] = set()
        for document in filterfalse(self._others.issuperset, documents):
            for name in document.keys() - self._others:
                first = next(iter(as_list(document[name])), None)
                if isinstance(first, dict):
                    names |= self.unknown_dates(as_list(document[name]))
                elif self._schema and not self._schema.field(name) and _DATE.fullmatch(str(first)):
                    names.add(name)
        return names

    def typed(self, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self.typed(name, each) for each in value]
        if isinstance(value, dict):
            return self.in_documents([value])[0]
        field = self._schema and self._schema.field(name)
        if field and field.kind != "date":
            if len(self._others) < _MOST_NAMES_KEPT:
                self._others.add(name)
        elif isinstance(value, str) and _DATE.fullmatch(value):
            if not self._schema:
                why = "To tell dates from text, typed results need permission to read the schema."
                raise RejectedError(why, 403)
            with contextlib.suppress(ValueError):  # Solr has years that Python lacks
                return datetime.fromisoformat(value) if field else value
        return value


dates_for = lru_cache(maxsize=64)(Dates)
