"""Queries as values that combine with `&`, `|` and `~`. What is given as a value stays a value."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from functools import cached_property
from typing import Any, Literal, NoReturn

import solrroute._model.typed_words as typed_words
from solrroute._model.values import is_many, plain, text_of

__all__ = [
    "Query",
    "any_of",
    "between",
    "everything",
    "exists",
    "knn",
    "match",
    "phrase",
    "prefix",
    "raw",
    "term",
    "text",
]

_NOTHING = "(-*:*)"
LONG_LIST = 256

Kind = Literal["", "raw", "text", "knn", "long list"]  # of a single clause that needs care

_FIELD = re.compile(r"(?!(?:_query_|_val_|AND|OR|NOT)\Z)\w[\w.-]*")
# Within quotes, these could end the value, begin a macro, or be changed on the way by XML.
_SPECIAL = re.compile("[\"'\\\\{}\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_NOT_A_LETTER = re.compile(r"[^\w\U00010000-\U0010ffff]|\A(?=AND\Z|OR\Z|NOT\Z).")
_GROUP = re.compile(r'\\.|"(?:\\.|[^"\\])*"|\([^()]*\)|[\[{][^\]}]*[\]}]')
_ONLY_NEGATIONS = re.compile(r"\s*((-|!|NOT\s+)\S+(\s+(AND|OR|&&|\|\|))?(\s+|\Z))+")


@dataclass(frozen=True, repr=False)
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

    def __and__(self, other: "Query") -> "Query":
        return self._joined("and", other) if isinstance(other, Query) else NotImplemented

    def __or__(self, other: "Query") -> "Query":
        return self._joined("or", other) if isinstance(other, Query) else NotImplemented

    def __invert__(self) -> "Query":
        return Query("not", "", (self,))

    def boost(self, factor: float) -> "Query":
        """The same query, with its scores multiplied by `factor`."""
        return Query("boost", _weight(factor), (self,))

    def __str__(self) -> str:
        return self._as_text if self._parts or self._only else self._alone or self._text

    def __repr__(self) -> str:
        return f"<Query {self}>"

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
        sides = [each._parts if each._operator == operator else (each,) for each in (self, other)]
        return Query(operator, "", sides[0] + sides[1])


def everything() -> Query:
    """Matches every document."""
    return Query("", "*:*")


def term(field: str, value: Any) -> Query:
    """The field has this value: text, a number, a boolean, a date or a UUID."""
    return Query(
        "",
        f"{field_name(field)}:{quoted(value)}",
        _field=field,
        _looks_for=((field, _text(value)),),
    )


def any_of(field: str, values: Iterable[Any]) -> Query:
    """The field has one of these values. With none, it matches nothing.

    For a field of analysed text, a search refuses a list of more than 256.
    """
    if not is_many(values):
        raise TypeError(f"any_of takes a list of values, not {type(values).__name__}.")
    field, listed = field_name(field), [*dict.fromkeys(map(_text, values))]
    kind: Kind = "long list" if len(listed) > LONG_LIST else ""
    first = tuple((field, each) for each in listed[:LONG_LIST])
    return Query("", _one_of(field, listed), _field=field, _kind=kind, _looks_for=first)


def between(field: str, low: Any = None, high: Any = None) -> Query:
    """The field has a value from `low` to `high`, both included. None leaves that end open.

    A `date` as the high end includes the whole of that day, in UTC.
    """
    if isinstance(high, date) and not isinstance(high, datetime):
        high = datetime.combine(high, time(23, 59, 59, 999_000))
    ends = ["*" if end is None else quoted(end) for end in (low, high)]
    if ends[1] == '""':  # a range would take that for two quotation marks
        return any_of(field, [""] if ends[0] in ("*", '""') else [])
    return _on(field, f"[{'*' if ends[0] == quoted('') else ends[0]} TO {ends[1]}]")


def exists(field: str) -> Query:
    """The field has any value."""
    return _on(field, "*")


def prefix(field: str, start: str) -> Query:
    """The field has a value, or in analysed text a word, that begins with `start`."""
    return _on(field, f"{_NOT_A_LETTER.sub(_code, _text(start))}*")


def match(field: str, words: str) -> Query:
    """The field's text has all of these words, in any order."""
    required = " ".join(f"+{quoted(word)}" for word in dict.fromkeys(_text(words).split()))
    return _on(field, f"({required})") if required else any_of(field, [])


def phrase(field: str, words: str) -> Query:
    """The field's text has these words, one after the other."""
    return term(field, words)


def text(
    typed: str, fields: str | Iterable[str] | Mapping[str, float], *, all_words: bool = False
) -> Query:
    """Whatever a visitor typed, as plain words to look for in these fields, with their weights.

    It matches any of the words, the best matches first, unless you ask for `all_words`. With no
    word it matches nothing. A text that is too long for Solr raises `ConfigurationError`.
    """
    listed = [fields] if isinstance(fields, str) else fields
    weights = listed if isinstance(listed, Mapping) else dict.fromkeys(listed, 1)
    if not weights:
        raise ValueError("text() needs a field to look in.")
    in_fields = " ".join(f"{field_name(name)}^{_weight(each)}" for name, each in weights.items())
    if not (words := typed_words.words_of(typed, len(weights), all_words=all_words)):
        return Query("", _NOTHING, _kind="text")

    def edismax(settings: str, syntax: str) -> str:
        return (
            f"({{!edismax qf='{in_fields}' {typed_words.ONLY_WORDS} {settings} v={local(syntax)}}})"
        )

    # Word by word, Solr misses a synonym of several words, and otherwise a string among them.
    plain_words = typed_words.escaped(words)
    as_one_string = f' "{plain_words}"^0.01' if len(words) > 1 else ""
    apart, together = (
        edismax("sow=true mm=0", plain_words + as_one_string),
        edismax("sow=false mm=0", plain_words),
    )
    clause = f"({apart} OR {together})^0.5"
    if all_words:
        in_any = edismax("sow=true mm=100%", typed_words.each_required(words, len(weights)))
        in_one = edismax("sow=false mm=100%", plain_words)
        clause = f"+({clause} OR {_NOTHING}) +({in_any} OR {in_one})^=0"
    return Query(
        "", f"({clause})", _kind="text", _looks_for=tuple((name, typed) for name in weights)
    )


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
    return Query("", f"({{!query v={local(whole)}}})", _alone=syntax, _kind="raw")


def with_filters(query: Query, filters: Iterable[Query | str]) -> str:
    """Its text for a search with these filters, which any `knn` within has to be told of."""
    if not query._has_knn:
        return str(query)
    return _clause(query, tuple(each if isinstance(each, Query) else raw(each) for each in filters))


def has(query: Query, kind: Kind) -> bool:
    """Whether a clause of this kind is anywhere in it."""
    return kind in query._kinds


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
        return replace(leaf, _only=_one_of(key, list(map(_text, ids[_clause(leaf, before)]))))

    return _with_each_knn(query, tuple(filters), narrowed)


def only_field(query: Query) -> str | None:
    """The one field that it is about, if there is just one."""
    fields = set(map(only_field, query._parts)) or {query._field}
    return fields.pop() if len(fields) == 1 else None


def field_name(name: str) -> str:
    if not (isinstance(name, str) and _FIELD.fullmatch(name)):
        raise ValueError(f"{name!r} is not the name of a field.")
    return name


def has_value(name: str) -> str:
    """The clause for documents that have a field, whatever characters its name has."""
    return f"{_NOT_A_LETTER.sub(_code, name)}:*"


def contains(name: str, part: str, *, at_end: bool = False) -> str:
    """The clause for documents that have a value with this in it, or at its end."""
    return f"{has_value(name)}{_NOT_A_LETTER.sub(_code, part)}{'' if at_end else '*'}"


def any_value(name: str, values: Iterable[Any]) -> str:
    """The clause for documents that have one of the values. For any name, like `has_value`."""
    return f"{has_value(name).removesuffix('*')}({' OR '.join(map(quoted, values))})"


def has_word(name: str, words: Sequence[str]) -> str:
    """The query for documents that have one of these words in a field's index, as they are."""
    separator, joined = map(local, with_separator(words))
    return f"{{!terms f={local(name)} separator={separator} v={joined}}}"


def with_separator(texts: Sequence[str]) -> tuple[str, str]:
    """A character that none of them has, and the texts joined by it. `{!terms}` has no escapes."""
    used = set("".join(texts))
    separator = next(char for char in map(chr, range(0x21, 0xD800)) if char not in used)
    return separator, separator.join(texts)


def local(value: str) -> str:
    """The value of a local parameter, or text within a function."""
    return f"'{_SPECIAL.sub(_code, value)}'"


def _clause(query: Query, filters: tuple[Query, ...]) -> str:
    """Its text within another query. Solr's operators have no precedence, so all is bracketed."""
    inner = _filters_within(query, filters)
    parts = [_clause(part, inner) for part in query._parts]
    match query._operator:
        case "and":
            # Solr drops a clause whose text has no word, which would widen what is left.
            return f"({' '.join(f'+({part} OR {_NOTHING})' for part in parts)})"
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


def _one_of(field: str, values: Sequence[str]) -> str:
    if len(values) <= LONG_LIST:
        return f"{field}:({' OR '.join(map(quoted, values))})" if values else _NOTHING
    # Only of bare values in a filter does Solr make one set, which has no limit.
    bare = (_NOT_A_LETTER.sub(_code, value) or '""' for value in values)
    return f"filter({field}:({' OR '.join(bare)}))"


def _on(field: str, condition: str) -> Query:
    return Query("", f"{field_name(field)}:{condition}", _field=field)


def _text(value: Any) -> str:
    if (type(value) is not str and is_many(value)) or (written := text_of(value)) is None:
        raise TypeError(f"A value in a query is text, a number or a date, not {value!r}.")
    written.encode()  # refuses a lone surrogate, as the indexer does
    return written


def quoted(value: Any) -> str:
    return f'"{_SPECIAL.sub(_code, _text(value))}"'


def _code(found: re.Match[str]) -> str:
    """The one escape that every level of Solr's syntax reads alike."""
    return f"\\u{ord(found[0]):04X}"


def _weight(factor: float) -> str:
    if not (isinstance(factor, int | float) and math.isfinite(factor) and factor >= 0):
        raise ValueError(f"A boost must be a number that is not negative, not {factor!r}.")
    return f"{factor:f}".rstrip("0").rstrip(".")
