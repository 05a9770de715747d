"""Documents sent with `boost=`, as Haystack sends all of its own.

pysolr then writes XML, in which every value is text. The JSON made here stores the same.
"""

import datetime
import re
from collections.abc import Iterator
from typing import Any

import pysolr

from solrroute._model.values import from_numpy, is_numpy, scalar

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def members(value: Any) -> list[Any]:
    """The values or the child documents that a field holds, without the empty ones."""
    if type(value) is not list and is_numpy(value) and (value.ndim or value.dtype.kind == "M"):
        value = from_numpy(value)
    given = value if isinstance(value, list | tuple | set | Iterator) else [value]
    return [item for item in given if not (item is None or (isinstance(item, str) and not item))]


def texts(value: Any) -> str | list[str] | None:
    """What Solr would read from the XML for one field."""
    if type(value) is str:
        return as_xml_carries(value) if value else None
    if type(value) in (int, float):
        return str(value)
    found = [_text(member) for member in members(value)]
    return found[0] if len(found) == 1 else found or None


def _text(value: Any) -> str:
    if type(value) is str:  # pysolr would clean it one character at a time, which is slow
        return as_xml_carries(value)
    if is_numpy(value) and value.dtype.kind == "M":
        value = from_numpy(value)
    if isinstance(value, datetime.date):
        return scalar(value)
    return as_xml_carries(pysolr.Solr._from_python(None, value))


def as_xml_carries(text: str) -> str:
    if text.isprintable():
        return text
    return _NOT_IN_XML.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
