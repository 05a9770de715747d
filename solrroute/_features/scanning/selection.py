"""What the caller wants from a scan."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Self

from solrroute._features.schema.field_lists import entries_of, matches
from solrroute._features.searching.parameters import as_parameters
from solrroute._features.searching.prepared_queries import queries_in
from solrroute._model.values import is_many
from solrroute.errors import ConfigurationError
from solrroute.query import Query

_OURS = re.compile(r"sort|start|rows|fl|cursorMark|wt|distrib|collection|group|rq|timeAllowed")


@dataclass(frozen=True)
class Selection:
    params: Mapping[str, list[str]]  # `q`, `fq`, and whatever else decides what matches
    fields: tuple[str, ...] | None = None
    reindexable: bool = False
    # These are for jobs.
    leaders_only: bool = False
    may_lose: tuple[str, ...] = ()  # fields or globs
    is_recent: bool = False  # whether all that it matches was written under the present schema
    queries: tuple[Query, ...] = ()  # those among the parameters, for the schema to judge

    @property
    def ignores_handler(self) -> bool:
        return self.reindexable or self.leaders_only

    @property
    def is_everything(self) -> bool:
        return self.params["q"] == ["*:*"] and {*self.params.get("fq", ())} <= {"*:*"}

    @classmethod
    def of(
        cls, params: Mapping[str, Any], fields: str | Iterable[str] | None, reindexable: bool
    ) -> Self:
        if taken := sorted(filter(_OURS.fullmatch, params)):
            advice = " Name the fields with fields=." if "fl" in taken else ""
            raise ConfigurationError(f"A scan sets {', '.join(taken)} itself.{advice}")
        texts = {
            name: [str(each) for each in (value if is_many(value) else [value])]
            for name, value in as_parameters(params).items()
        }
        if not any(texts.get("q", ())):
            raise ConfigurationError("A scan needs a query. '*:*' matches every document.")
        if texts["q"] == ["*:*"]:  # which a handler's default parser might take for words
            texts = {"defType": ["lucene"], **texts}
        queries = tuple(queries_in(params.get("q"), params.get("fq")))
        if fields is None:
            return cls(texts, None, reindexable, queries=queries)
        names = entries_of(fields)
        if not names:
            raise ConfigurationError("No field is named. fields=None gives all of them.")
        return cls(texts, tuple(names), reindexable, queries=queries)

    def fingerprint(self, name: str) -> str:
        """The same for two scans if a position in one is a position in the other."""
        matching = sorted((key, values) for key, values in self.params.items() if values)
        return blake2b(
            ascii((name, matching, self.reindexable)).encode(), digest_size=4
        ).hexdigest()

    def includes(self, name: str) -> bool:
        return self.fields is None or matches(name, self.fields)
