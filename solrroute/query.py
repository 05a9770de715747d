"""Queries as values that combine with `&`, `|` and `~`. What is given as a value stays a value."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any, Literal, NoReturn

import solrroute._model.typed_words as typed_words
from solrroute._model.schema import NEST_PATH
from solrroute._model.syntax import (
    LONG_LIST,
    NOTHING,
    bare,
    field_name,
    local,
    one_of,
    point,
    quoted,
    value_text,
    weight,
)
from solrroute._model.values import is_many, plain
from solrroute.errors import ConfigurationError

__all__ = [
    "Query",
    "any_of",
    "between",
    "everything",
    "exists",
    "fuse",
    "has_child",
    "knn",
    "match",
    "phrase",
    "prefix",
    "raw",
    "similar_to",
    "term",
    "text",
    "within",
]


# Of a single clause that needs care.
Kind = Literal["", "raw", "text", "knn", "long list", "similar", "fused", "values", "boosted"]

_GROUP = re.compile(r'\\.|"(?:\\.|[^"\\])*"|\([^()]*\)|[\[{][^\]}]*[\]}]')
_ONLY_NEGATIONS = re.compile(r"\s*((-|!|NOT\s+)\S+(\s+(AND|OR|&&|\|\|))?(\s+|\Z))+")


@dataclass(unsafe_hash=True, repr=False)  # it never changes, but `frozen` is slow to build
class Query:
    """A query, which the functions of `solrroute.query` make. `str()` gives it in Solr's syntax.

    `a & b` matches what both do, `a | b` what either does, and `~a` all that `a` does not.
    """

    _operator: str  # of a combination; a single clause has ""
    _text: str = ""
    _parts: tuple["Query", ...] = ()
    _field: str | None = None
    _alone: str = ""  # its text as a whole query, if that is not the same
    _kind: Kind = ""
    _top_k: int = 0
    _looks_for: tuple[tuple[str, str], ...] = ()  # fields, each with a value
    _only: str = ""  # for a search for neighbours, a clause that they have to match afterwards
    _given: Any = None  # what it was made of, where its text does not tell

    def __and__(self, other: "Query") -> "Query":
        return self._joined("and", other) if isinstance(other, Query) else NotImplemented

    def __or__(self, other: "Query") -> "Query":
        return self._joined("or", other) if isinstance(other, Query) else NotImplemented

    def __invert__(self) -> "Query":
        return Query("not", "", _as_parts(self))

    def boost(self, factor: float) -> "Query":
        """The same query, with its scores multiplied by `factor`."""
        return Query("boost", weight(factor), _as_parts(self))

    def boost_by(self, field: str, *, half_life: timedelta | None = None) -> "Query":
        """The same query, with higher scores where a number is larger, or a date is later.

        A number multiplies the score by 1 at 0, by 2 at 90 and by 3 at 990. With `half_life`, a
        date that long ago halves it, and one twice as long ago leaves a third. A missing number
        counts as 0, and a missing date as 1970.
        """
        name = local(field_name(field))
        if half_life is None:
            factor = f"log(sum(10,max(0,field({name}))))"
        elif half_life >= timedelta(milliseconds=1):
            span = half_life // timedelta(milliseconds=1)
            factor = f"recip(max(0,def(ms(NOW,{name}),ms(NOW))),1,{span},{span})"
        else:
            raise ValueError(f"A half-life is a millisecond or more, not {half_life}.")
        given = field, half_life is not None
        return Query("multiply", factor, _as_parts(self), _kind="boosted", _given=given)

    def __str__(self) -> str:
        return self._as_text if self._parts or self._only else self._alone or self._text

    def __repr__(self) -> str:
        return f"<Query fused of {self._parts}>" if self._kind == "fused" else f"<Query {self}>"

    def __bool__(self) -> NoReturn:
        raise TypeError("Queries combine with &, | and ~, and not with `and`, `or` and `not`.")

    @cached_property
    def _as_text(self) -> str:
        return _clause(self, ())

    @cached_property
    def _kinds(self) -> frozenset[str]:
        return frozenset({self._kind}).union(*(part._kinds for part in self._parts))

    @cached_property
    def _has_knn(self) -> bool:
        inner = () if self._operator == "not" else self._parts
        return self._kind == "knn" or any(part._has_knn for part in inner)

    def _joined(self, operator: str, other: "Query") -> "Query":
        sides = [
            each._parts if each._operator == operator else (each,)
            for each in _as_parts(self, other)
        ]
        return Query(operator, "", sides[0] + sides[1])


def everything() -> Query:
    """Matches every document."""
    return Query("", "*:*")


def term(field: str, value: Any) -> Query:
    """The field has this value: text, a number, a boolean, a date or a UUID."""
    name, text = field_name(field), value_text(value)
    return Query(
        "", f"{name}:{quoted(text)}", _field=field, _kind="values", _looks_for=((field, text),)
    )


def any_of(field: str, values: Iterable[Any]) -> Query:
    """The field has one of these values. With none, it matches nothing.

    For a field of analysed text, a search refuses a list of more than 256.
    """
    if not is_many(values):
        raise TypeError(f"any_of takes a list of values, not {type(values).__name__}.")
    field, listed = field_name(field), [*dict.fromkeys(map(value_text, values))]
    kind: Kind = "long list" if len(listed) > LONG_LIST else "values"
    first = tuple((field, each) for each in listed[:LONG_LIST])
    return Query("", one_of(field, listed), _field=field, _kind=kind, _looks_for=first)


def between(
    field: str,
    low: Any = None,
    high: Any = None,
    *,
    low_included: bool = True,
    high_included: bool = True,
) -> Query:
    """The field has a value from `low` to `high`, by default with both. None leaves that end open.

    A `date` stands for the whole of that day in UTC, which is included or left out as one.
    """
    low, high = (
        datetime.combine(end, time(23, 59, 59, 999_000)) if is_after and type(end) is date else end
        for end, is_after in ((low, not low_included), (high, high_included))
    )
    ends = ["*" if end is None else quoted(end) for end in (low, high)]
    if '""' in ends:  # a range would take that for two quotation marks
        empty, is_from_empty = term(field, ""), ends[0] == "*" or (ends[0] == '""' and low_included)
        if ends[1] == '""':
            return empty if is_from_empty and high_included else any_of(field, [])
        from_the_first = between(field, None, high, high_included=high_included)
        return from_the_first if low_included else from_the_first & ~empty
    opening = "[" if low_included or low is None else "{"
    closing = "]" if high_included or high is None else "}"
    return _on(field, f"{opening}{ends[0]} TO {ends[1]}{closing}")


def within(field: str, lat: float, lon: float, km: float) -> Query:
    """The field has a place that is at most `km` kilometres from this one."""
    if not (isinstance(km, int | float) and math.isfinite(km) and km >= 0):
        raise ValueError(f"km must be a number that is not negative, not {km!r}.")
    settings = f"sfield={field_name(field)} pt={point(lat, lon)} d={km:.9f}"
    return Query("", f"({{!geofilt {settings}}})", _field=field)


def has_child(query: Query, label: str) -> Query:
    """The document has a child under this label that matches all of the query.

    For a grandchild, give it another `has_child`.
    """
    if has(query, "knn"):
        raise ConfigurationError("has_child cannot take knn.")
    return Query("child", field_name(label), _as_parts(query))


def similar_to(id: Any, fields: str | Iterable[str]) -> Query:
    """Documents that share the telling words of this one's stored fields, other than itself."""
    names = [*map(field_name, [fields] if isinstance(fields, str) else fields)]
    if not names:
        raise ValueError("similar_to() needs a field to compare.")
    settings = f"qf={','.join(names)} mintf=1 mindf=1 v={local(value_text(id))}"
    return Query("", f"({{!mlt {settings}}})", _kind="similar", _given=value_text(id))


def fuse(*queries: Query, weights: Sequence[float] | None = None) -> Query:
    """One ranking of what any of the queries match, such as a `text` and a `knn`. It is for `find`.

    Each query's scores are scaled to go from 0 to 1 over the whole collection, and a document gets
    their weighted mean. It cannot be joined to another query: use the `filters` of `find`.
    """
    shares = [1.0] * len(queries) if weights is None else [float(weight(w)) for w in weights]
    if len(queries) < 2 or len(shares) != len(queries) or not any(shares):
        raise ValueError("fuse takes two or more queries, and no weights or one for each.")
    given = tuple(share / sum(shares) for share in shares)
    return Query("fuse", "", _as_parts(*queries), _kind="fused", _given=given)


def exists(field: str) -> Query:
    """The field has any value."""
    return _on(field, "*")


def prefix(field: str, start: str) -> Query:
    """The field has a value, or in analysed text a word, that begins with `start`."""
    return _on(field, f"{bare(value_text(start))}*")


def match(field: str, words: str) -> Query:
    """The field's text has all of these words, in any order."""
    required = " ".join(f"+{quoted(word)}" for word in dict.fromkeys(value_text(words).split()))
    return _on(field, f"({required})") if required else any_of(field, [])


def phrase(field: str, words: str) -> Query:
    """The field's text has these words, one after the other."""
    return term(field, words)


def text(
    typed: str,
    fields: str | Iterable[str] | Mapping[str, float],
    *,
    all_words: bool = False,
    typos: bool = False,
    prefix_last: bool = False,
    phrase_boost: float | None = None,
) -> Query:
    """Whatever a visitor typed, as plain words to look for in these fields, with their weights.

    It matches any of the words, the best matches first, unless you ask for `all_words`. With no
    word it matches nothing. A text that is too long for Solr raises `ConfigurationError`.

    With `typos`, a word of four letters or more also matches with one wrong letter, and one of six
    with two. With `prefix_last`, the last word matches those that begin with it, unless a space
    follows. An exact match ranks above both. `phrase_boost` rewards words that stand together.
    """
    listed = [fields] if isinstance(fields, str) else fields
    weights = dict(listed) if isinstance(listed, Mapping) else dict.fromkeys(listed, 1.0)
    if not weights:
        raise ValueError("text() needs a field to look in.")
    written = {field_name(name): weight(each) for name, each in weights.items()}
    search = typed_words.TextSearch(
        typed,
        tuple(written.items()),
        all_words,
        typos,
        prefix_last,
        None if phrase_boost is None else weight(phrase_boost),
    )
    return of_text_search(search)


def of_text_search(search: typed_words.TextSearch) -> Query:
    looks_for = tuple((name, search.typed) for name, _ in search.weights) if search.words else ()
    return Query("", search.clause(), _kind="text", _looks_for=looks_for, _given=search)


def knn(field: str, values: Iterable[float], top_k: int = 10) -> Query:
    """The `top_k` documents whose vectors are nearest to this one.

    What is joined to it with `&`, like the filters of a search, applies before they are chosen.
    """
    numbers = plain(values)
    if not (isinstance(numbers, list) and numbers and {*map(type, numbers)} <= {int, float}):
        raise TypeError("A vector is a list of numbers.")
    if not (isinstance(top_k, int) and top_k > 0):
        raise ValueError(f"top_k must be a whole number above 0, not {top_k!r}.")
    settings = f"f={field_name(field)} topK={top_k:d} v='[{','.join(map(repr, numbers))}]'"
    return Query("", settings, (), field, f"{{!knn {settings}}}", "knn", top_k)


def raw(syntax: str) -> Query:
    """A query in Solr's own syntax. Never give it a visitor's text."""
    if not syntax.strip():
        raise ValueError("The query is empty.")
    outline = syntax
    while (shorter := _GROUP.sub("x", outline)) != outline:
        outline = shorter
    # Within another query, Solr subtracts these from nothing.
    whole = f"*:* {syntax}" if _ONLY_NEGATIONS.fullmatch(outline) else syntax
    return Query("", f"({{!query v={local(whole)}}})", _alone=syntax, _kind="raw", _given=syntax)


def with_filters(query: Query, filters: Iterable[Query | str]) -> str:
    """Its text for a search with these filters, which any `knn` within has to be told of."""
    if not query._has_knn:
        return str(query)
    return _clause(query, tuple(each if isinstance(each, Query) else raw(each) for each in filters))


def parts_of_kind(query: Query, kind: Kind) -> Iterator[Any]:
    """What its clauses of this kind were made of."""
    if query._kind == kind:
        yield query._given
    for part in query._parts:
        yield from parts_of_kind(part, kind)


def with_typed(query: Query, typed: str, instead: str) -> Query:
    """The same, as if the visitor had typed something else."""
    if query._kind == "text" and query._given.typed == typed:
        return of_text_search(replace(query._given, typed=instead))
    return replace(query, _parts=tuple(with_typed(each, typed, instead) for each in query._parts))


def fused_parts(query: Query) -> list[tuple[Query, float]]:
    """Each with its share of the score. Empty for any other query."""
    return list(zip(query._parts, query._given, strict=True)) if query._kind == "fused" else []


def field_of_term(query: Query) -> str | None:
    """None unless it is a lone `term`, or a short `any_of`."""
    return query._field if query._kind == "values" else None


def is_knn(query: Query) -> bool:
    return query._kind == "knn"


def allowed_values(query: Query) -> list[dict[str, set[str]]] | None:
    """The ways to match it, each with values for some fields. None if it is not so plain."""
    if query._kind == "values":
        return [{query._field or "": {value for _, value in query._looks_for}}]
    found = [allowed_values(part) for part in query._parts]
    if query._operator not in ("and", "or") or None in found:
        return None
    alternatives = [each or [] for each in found]
    if query._operator == "or":
        return [way for each in alternatives for way in each]
    return [
        {n: set.intersection(*(w[n] for w in ways if n in w)) for way in ways for n in way}
        for ways in itertools.product(*alternatives)
    ]


def has(query: Query, kind: Kind) -> bool:
    """Whether a clause of this kind is anywhere in it."""
    return kind in query._kinds if query._parts else kind == query._kind


def fields_in(query: Query, kind: Kind | None = None) -> Iterator[str]:
    """Those that its clauses name, or its clauses of one kind."""
    if query._field and kind in (None, query._kind):
        yield query._field
    for part in query._parts:
        yield from fields_in(part, kind)


def values_in(query: Query) -> Iterator[tuple[str, str]]:
    """Fields, each with a value or a text that it is searched for."""
    yield from query._looks_for
    for part in query._parts:
        yield from values_in(part)


def knn_clauses(query: Query, filters: Iterable[Query]) -> list[tuple[str, int]]:
    """The text and the `top_k` of each search for neighbours in it."""
    found = []

    def note(leaf: Query, before: tuple[Query, ...]) -> Query:
        found.append((_clause(leaf, before), leaf._top_k))
        return leaf

    _with_each_knn(query, tuple(filters), note)
    return found


def among(query: Query, filters: Iterable[Query], key: str, ids: Mapping[str, list[Any]]) -> Query:
    """The same, but each of its `knn_clauses` matches only the ids that are given for it."""

    def narrowed(leaf: Query, before: tuple[Query, ...]) -> Query:
        return replace(leaf, _only=one_of(key, list(map(value_text, ids[_clause(leaf, before)]))))

    return _with_each_knn(query, tuple(filters), narrowed)


def only_field(query: Query) -> str | None:
    """The one field that it is about, if there is just one."""
    if query._operator == "child":
        return None
    fields = set(map(only_field, query._parts)) or {query._field}
    return fields.pop() if len(fields) == 1 else None


def _as_parts(*queries: Query) -> tuple[Query, ...]:
    if not all(isinstance(each, Query) for each in queries):
        raise TypeError("That takes queries from solrroute.query. For Solr's syntax, see raw().")
    if any(each._kind == "fused" for each in queries):
        raise ConfigurationError(
            "A fused query stands alone. Use the filters of find, or its parts."
        )
    return queries


def _clause(query: Query, filters: tuple[Query, ...], path: str = "") -> str:
    """Its text within another query. Solr's operators have no precedence, so all is bracketed.

    `path` is that of the children that it is about.
    """
    inner = _filters_within(query, filters)
    below = f"{path}/{query._text}" if query._operator == "child" else path
    parts = [_clause(part, inner, below) for part in query._parts]
    match query._operator:
        case "fuse":
            raise ConfigurationError("A fused query has to ask Solr for its scale. Only find does.")
        case "multiply":
            return f"({{!boost b={local(query._text)} v={local(parts[0])}}})"
        case "child":
            # The mask has to match all that is not below the parents, also what has no children.
            mask = f"*:* -{prefix(NEST_PATH, f'{path}/')}"
            children = f"+({parts[0]} OR {NOTHING}) +{term(NEST_PATH, below)}^=0"
            return f"({{!parent which={local(mask)} score=max v={local(children)}}})"
        case "and":
            # Solr drops a clause whose text has no word, which would widen what is left.
            return f"({' '.join(f'+({part} OR {NOTHING})' for part in parts)})"
        case "or":
            return f"({' OR '.join(parts)})"
        case "not":
            return f"(+*:* -{parts[0]})"
        case "boost":
            return f"({parts[0]})^{query._text}"
    if query._kind != "knn":
        return query._text
    before = "".join(f" preFilter={local(str(each))}" for each in filters)
    nearest = f"({{!knn {query._text}{before}}})"
    return f"(+{nearest} +({query._only})^=0)" if query._only else nearest


def _filters_within(query: Query, filters: tuple[Query, ...]) -> tuple[Query, ...]:
    """What applies before a search for neighbours among its parts."""
    if query._operator == "and" and query._has_knn:
        return filters + tuple(part for part in query._parts if "knn" not in part._kinds)
    return () if query._operator == "not" else filters


def _with_each_knn(
    query: Query, filters: tuple[Query, ...], change: Callable[[Query, tuple[Query, ...]], Query]
) -> Query:
    if query._kind == "knn":
        return change(query, filters)
    inner = _filters_within(query, filters)
    parts = (_with_each_knn(p, inner, change) if "knn" in p._kinds else p for p in query._parts)
    return replace(query, _parts=tuple(parts))


def _on(field: str, condition: str) -> Query:
    return Query("", f"{field_name(field)}:{condition}", _field=field)
