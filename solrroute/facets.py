"""Facets for `find`: counts of what a search matches, by value, by range or by query."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import orjson

from solrroute._model.syntax import field_name
from solrroute._model.values import plain
from solrroute.errors import ConfigurationError
from solrroute.query import Query, has, only_field

__all__ = ["Bucket", "Facet", "FacetResult", "queries", "ranges", "stats", "terms"]

_STATISTICS = {"count": "countvals", "min": "min", "max": "max", "sum": "sum", "mean": "avg"}
_ORDERS = {"count": "count desc", "value": "index asc"}
_MOST_BUCKETS = 100_000
COLLAPSE_TAG = "collapse"

Typed = Callable[[str, Any], Any]  # gives a field's value as Python's type


@dataclass(frozen=True)
class Facet:
    """What to count, as the functions of `solrroute.facets` describe it."""

    _kind: str
    _field: str | None
    _settings: Mapping[str, Any]
    _inner: Mapping[str, "Facet"] | None
    _is_multi_select: bool


@dataclass(frozen=True)
class Bucket:
    """The documents that have one value, fall in one range, or match one query.

    Attributes:
        value: The value, the start of the range, or the query's label.
        count: How many of them match the search.
        facets: The results of the facets that are nested in this one, for these documents.
    """

    value: Any
    count: int
    facets: dict[str, "FacetResult"] = field(default_factory=dict)


@dataclass(frozen=True)
class FacetResult:
    """What one facet found. It has the same shape when nothing matches.

    Attributes:
        buckets: Those of `terms`, `ranges` or `queries`.
        stats: For `stats`, the values' "count", "min", "max", "sum" and "mean". Without any value,
            the count and the sum are 0 and the others None.
    """

    buckets: list[Bucket] = field(default_factory=list)
    stats: dict[str, Any] = field(default_factory=dict)


def terms(
    field: str,
    limit: int | None = 10,
    *,
    order: str = "count",
    facets: Mapping[str, Facet] | None = None,
    multi_select: bool = False,
) -> Facet:
    """A bucket for each of the field's values, in the `order` of their "count" or their "value".

    `facets` are counted within each bucket. With `multi_select`, filters on this field alone are
    left out, so that choosing one value does not hide the others. A `limit` of None gives all.
    """
    if order not in _ORDERS:
        raise ValueError(f'The order is "count" or "value", not {order!r}.')
    # Without refining, a shard where a value is rare would not add to its count.
    settings = {
        "limit": -1 if limit is None else int(limit),
        "sort": _ORDERS[order],
        "refine": True,
    }
    return Facet("terms", field_name(field), settings, facets, multi_select)


def ranges(
    field: str,
    start: Any,
    end: Any,
    gap: float | timedelta | str,
    *,
    facets: Mapping[str, Facet] | None = None,
    multi_select: bool = False,
) -> Facet:
    """A bucket for each step from `start` to just before `end`. The keywords are as in `terms`.

    For dates, `gap` is a `timedelta` of whole seconds, or Solr's date math such as "+1MONTH".
    """
    if isinstance(gap, timedelta):
        if gap.microseconds:
            raise ValueError(f"A gap must be whole seconds, not {gap}.")
        gap = f"+{gap.days}DAYS+{gap.seconds}SECONDS"
    settings = plain({"start": start, "end": end, "gap": gap, "hardend": True})
    return Facet("range", field_name(field), settings, facets, multi_select)


def queries(
    labelled: Mapping[Any, Query],
    *,
    facets: Mapping[str, Facet] | None = None,
    multi_select: bool = False,
) -> Facet:
    """A bucket for each query, with its label as the value. The keywords are as in `terms`."""
    if not all(isinstance(each, Query) for each in labelled.values()):
        raise TypeError("A facet takes queries from solrroute.query. For Solr's syntax, see raw().")
    if any(has(each, "knn") or has(each, "fused") for each in labelled.values()):
        raise ConfigurationError("A facet would count each shard's nearest, so it cannot take knn.")
    fields = set(map(only_field, labelled.values()))
    own_field = fields.pop() if len(fields) == 1 else None
    return Facet("query", own_field, dict(labelled), facets, multi_select)


def stats(field: str, *, multi_select: bool = False) -> Facet:
    """The count, minimum, maximum, sum and mean of a field of numbers or dates."""
    return Facet("stats", field_name(field), {}, None, multi_select)


class FacetRequest:
    """Solr's `json.facet`, and the parameters that it refers to.

    Facets go by their numbers, as Solr gives names such as `count` a meaning. The filter at each
    place in `filtered` is tagged `t` and that number, and the query is tagged `q`.
    """

    def __init__(
        self,
        facets: Mapping[str, Facet],
        filtered: Sequence[str | None],
        queries_without: Mapping[str | None, str],
        shards: int,
        collapse: str | None = None,
    ) -> None:
        """`queries_without` has the query without the filters on a field, where that differs."""
        self._facets, self._filtered, self._queries_without = facets, filtered, queries_without
        self._collapse = collapse
        self._shards, self._widening = shards, dict[int, int]()  # by the identity of a facet

    def params(self) -> dict[str, str]:
        params: dict[str, str] = {}
        request = {"processEmpty": True, **self._entries(self._facets, params)}
        return {**params, "json.facet": orjson.dumps(request).decode()}

    def widen_if_unsure(self, found: Mapping[str, Any]) -> bool:
        """Returns whether to ask again, as a commonest value may be missing from the response."""
        unsure = {id(facet): facet for facet in self._unsure(self._facets, found)}
        for key, facet in unsure.items():
            if self._asked_of(facet) >= _MOST_BUCKETS:
                raise ConfigurationError(
                    f"Solr cannot tell the commonest values of {facet._field!r} over its shards, "
                    f'as over {_MOST_BUCKETS:,} are about as common. Give order="value".'
                )
            self._widening[key] = 10 * self._widening.get(key, 1)
        return bool(unsure)

    def _entries(
        self, facets: Mapping[str, Facet] | None, params: dict[str, str], by_group: bool = False
    ) -> dict[str, Any]:
        """A choice in a sidebar finds each group with any such variant, and not only its first."""
        entries = {}
        for number, facet in enumerate((facets or {}).values()):
            entry: dict[str, Any] = {"type": "query", "q": "*:*", "processEmpty": True}
            counts_groups = by_group or bool(self._collapse and facet._is_multi_select)
            inner = self._entries(facet._inner, params, counts_groups)
            if counts_groups:
                # No group lies on two shards, and then Solr's estimate is exact.
                params[name := "solrroute.group"] = self._collapse or ""
                inner |= {"groups": f"unique(${name})", "grouped": f"countvals(${name})"}
            if facet._kind == "stats":
                # Only a parameter can give a function a name such as `unit-price`.
                params[name := f"solrroute.field{len(params)}"] = facet._field or ""
                inner = {f"s_{label}": f"{of}(${name})" for label, of in _STATISTICS.items()}
            elif facet._kind == "query":
                each, queries = entry | {"facet": inner}, facet._settings.values()
                inner = {f"q{at}": {**each, "q": str(query)} for at, query in enumerate(queries)}
            else:
                del entry["q"]
                entry |= {"type": facet._kind, "field": facet._field, **facet._settings}
                entry |= {"limit": asked} if (asked := self._asked_of(facet)) else {}
            entries[f"f{number}"] = {**entry, **self._domain(facet), "facet": inner}
        return entries

    def _domain(self, facet: Facet) -> dict[str, Any]:
        own = [f"t{at}" for at, name in enumerate(self._filtered) if name and name == facet._field]
        own += [COLLAPSE_TAG] if self._collapse else []
        if not (own and facet._is_multi_select):
            return {}
        if query := self._queries_without.get(facet._field):
            return {"domain": {"excludeTags": [*own, "q"], "filter": query}}
        return {"domain": {"excludeTags": own}}

    def _asked_of(self, facet: Facet) -> int:
        """How many buckets to ask for, to be sure of the commonest. 0 if that is no question."""
        limit = facet._settings["limit"] if facet._kind == "terms" else 0
        is_exact = self._shards == 1 and not self._collapse
        if is_exact or limit <= 0 or facet._settings["sort"] != _ORDERS["count"]:
            return 0
        first = limit * min(self._shards + 1, 10) + 10
        return max(min(first * self._widening.get(id(facet), 1), _MOST_BUCKETS), limit + 1)

    def _unsure(
        self, facets: Mapping[str, Facet] | None, found: Mapping[str, Any]
    ) -> Iterator[Facet]:
        """No shard has an unlisted value more often than the last one that is listed is in all."""
        for number, facet in enumerate((facets or {}).values()):
            buckets = (own := found.get(f"f{number}", {})).get("buckets", ())
            if (asked := self._asked_of(facet)) and len(buckets) >= asked:
                least_shown = _count(_buckets(facet, own)[-1][1])
                if least_shown < self._shards * buckets[-1]["count"]:
                    yield facet
            for _, bucket in _buckets(facet, own) if facet._inner else ():
                yield from self._unsure(facet._inner, bucket)


def counted_fields(facets: Mapping[str, Facet]) -> set[str]:
    """Those whose values have to be read for each document."""
    return {f._field for f in _each_facet(facets) if f._field and f._kind in ("terms", "stats")}


def multi_select_fields(facets: Mapping[str, Facet]) -> set[str]:
    return {each._field for each in _each_facet(facets) if each._field and each._is_multi_select}


def facet_queries(facets: Mapping[str, Facet] | None) -> list[Query]:
    return [q for f in _each_facet(facets) if f._kind == "query" for q in f._settings.values()]


def _each_facet(facets: Mapping[str, Facet] | None) -> Iterator[Facet]:
    """With those that are nested."""
    for facet in (facets or {}).values():
        yield facet
        yield from _each_facet(facet._inner)


def results_of(
    facets: Mapping[str, Facet] | None, found: Mapping[str, Any], typed: Typed
) -> dict[str, FacetResult]:
    return {
        name: _result(facet, found.get(f"f{number}", {}), typed)
        for number, (name, facet) in enumerate((facets or {}).items())
    }


def _result(facet: Facet, found: Mapping[str, Any], typed: Typed) -> FacetResult:
    name = facet._field or ""
    if facet._kind == "stats":
        if not found.get("s_count"):
            return FacetResult(stats=dict.fromkeys(_STATISTICS) | {"count": 0, "sum": 0})
        values = {key: found.get(f"s_{key}") for key in _STATISTICS}
        return FacetResult(stats=values | {key: typed(name, values[key]) for key in ("min", "max")})
    is_labelled = facet._kind == "query"
    return FacetResult(
        [
            Bucket(
                v if is_labelled else typed(name, v),
                _count(each),
                results_of(facet._inner, each, typed),
            )
            for v, each in _buckets(facet, found)
        ]
    )


def _buckets(facet: Facet, found: Mapping[str, Any]) -> list[tuple[Any, Mapping[str, Any]]]:
    """Those to show, each with its value or label."""
    if facet._kind == "query":
        return [(label, found.get(f"q{at}", {})) for at, label in enumerate(facet._settings)]
    limit, buckets = facet._settings.get("limit", -1), found.get("buckets", [])
    if facet._settings.get("sort") == _ORDERS["count"]:
        buckets = sorted(buckets, key=_count, reverse=True)
    return [(each["val"], each) for each in buckets[: None if limit < 0 else limit]]


def _count(bucket: Mapping[str, Any]) -> int:
    """If it has counted groups, a document without one stands alone."""
    return int(bucket.get("count", 0) - bucket.get("grouped", 0) + bucket.get("groups", 0))
