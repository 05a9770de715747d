"""Makes documents of the instances of a user's class."""

import datetime
from collections.abc import Callable, Mapping, Sequence, Set
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from solrroute._model.document_classes import (
    EXACT_SUFFIX,
    Member,
    is_document_class,
    is_model,
    members_of,
)

EXACT_FORMAT = "1:"  # the version, before the value's JSON

Writer = Callable[[Any], dict[str, Any]]

_AS_THEY_ARE = frozenset({int, float, bool, datetime.datetime, datetime.date})


def _writer_for(kind: Any) -> Writer | None:
    """None for what is no class of documents. What it returns raises `ValueError`."""
    if not is_document_class(kind) or Mapping in kind.__mro__ or dict in kind.__mro__:
        return None
    members, has_extras = members_of(kind), is_model(kind)
    values_of = attrgetter(*(member.attribute for member in members), "__class__")

    def document(instance: Any) -> dict[str, Any]:
        fields = dict(instance.model_extra or {}) if has_extras else {}
        for member, value in zip(members, values_of(instance), strict=False):
            if (
                (type(value) is str and value)
                or type(value) in _AS_THEY_ARE
                or (type(value) is list and value and type(value[0]) is str and None not in value)
            ):
                fields[member.name] = value
            else:
                fields |= _fields_for(instance, member, value)
        return fields

    return document


writer_for: Callable[[Any], Writer | None] = lru_cache(maxsize=256)(_writer_for)


def _fields_for(instance: Any, member: Member, value: Any) -> dict[str, Any]:
    is_list = isinstance(value, Sequence | Set) and not isinstance(value, str | bytes | bytearray)
    if value is None or (is_list and not value):
        is_told = member.may_be_inexact and not member.comes_back_if_left_out(value)
        return _exactly(member, None if value is None else []) if is_told else {}
    values = list(value) if is_list else [value]
    if any(each is None for each in values):
        raise ValueError(f"Solr cannot keep the None within the list {member.attribute!r}.")
    if is_model(type(instance)) and not all(map(_is_ours_to_write, values)):
        return {
            member.name: instance.model_dump(
                mode="json", include={member.attribute}, by_alias=False
            )[member.attribute]
        }
    written = list(map(_written, values))
    # An empty text would be taken for a gap, unless it is in a list.
    fields = {member.name: written if is_list or written[0] == "" else written[0]}
    if any(type(each) is Decimal and Decimal(repr(float(each))) != each for each in values):
        fields |= _exactly(member, value)
    return fields


def _exactly(member: Member, value: Any) -> dict[str, str]:
    return {member.name + EXACT_SUFFIX: EXACT_FORMAT + msgspec.json.encode(value).decode()}


def _written(value: Any) -> Any:
    if writer := writer_for(type(value)):
        return writer(value)
    return msgspec.to_builtins(value) if isinstance(value, bytes | bytearray | Enum) else value


def _is_ours_to_write(value: Any) -> bool:
    """A model may also have types that only pydantic knows, such as URLs."""
    known = str, int, float, bytes, datetime.date, Decimal, Enum, Mapping
    return isinstance(value, known) or writer_for(type(value)) is not None
