"""Spells names and values in Solr's query syntax, so that none of them is read as syntax."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

from solrroute._model.values import is_many, text_of

NOTHING = "(-*:*)"
LONG_LIST = 256

_is_field = lru_cache(1024)(re.compile(r"(?!(?:_query_|_val_|AND|OR|NOT)\Z)\w[\w.-]*").fullmatch)
# Within quotes, these could end the value, begin a macro, or be changed on the way by XML.
_SPECIAL = re.compile("[\"'\\\\{}\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_NOT_A_LETTER = re.compile(r"[^\w\U00010000-\U0010ffff]|\A(?=AND\Z|OR\Z|NOT\Z).")


def field_name(name: str) -> str:
    if not (isinstance(name, str) and _is_field(name)):
        raise ValueError(f"{name!r} is not the name of a field.")
    return name


def has_value(name: str) -> str:
    """The clause for documents that have a field, whatever characters its name has."""
    return f"{bare(name)}:*"


def contains(name: str, part: str, *, at_end: bool = False) -> str:
    """The clause for documents that have a value with this in it, or at its end."""
    escaped = _NOT_A_LETTER.sub(r"\\\g<0>", part)  # among wildcards, Solr reads no other escape
    return f"{has_value(name)}{escaped}{'' if at_end else '*'}"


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


def point(lat: float, lon: float) -> str:
    if not (isinstance(lat, Real) and isinstance(lon, Real) and abs(lat) <= 90 and abs(lon) <= 180):
        raise ValueError(f"({lat!r}, {lon!r}) is no latitude and longitude in degrees.")
    return f"{float(lat):.9f},{float(lon):.9f}"


def one_of(field: str, values: Sequence[str]) -> str:
    if len(values) <= LONG_LIST:
        return f"{field}:({' OR '.join(map(quoted, values))})" if values else NOTHING
    # Only of bare values in a filter does Solr make one set, which has no limit.
    listed = (bare(value) or '""' for value in values)
    return f"filter({field}:({' OR '.join(listed)}))"


def value_text(value: Any) -> str:
    written = value if type(value) is str else None if is_many(value) else text_of(value)
    if written is None:
        raise TypeError(f"A value in a query is text, a number or a date, not {value!r}.")
    written.encode()  # refuses a lone surrogate, as the indexer does
    return written


def quoted(value: Any) -> str:
    is_word = type(value) is str and value.isalnum()
    return f'"{value if is_word else _SPECIAL.sub(_code, value_text(value))}"'


def bare(text: str) -> str:
    """For where quotes cannot stand."""
    return _NOT_A_LETTER.sub(_code, text)


def _code(found: re.Match[str]) -> str:
    """The one escape that every level of Solr's syntax reads alike."""
    return f"\\u{ord(found[0]):04X}"


def weight(factor: float) -> str:
    if not (isinstance(factor, int | float) and math.isfinite(factor) and factor >= 0):
        raise ValueError(f"A boost must be a number that is not negative, not {factor!r}.")
    return f"{factor:f}".rstrip("0").rstrip(".")
