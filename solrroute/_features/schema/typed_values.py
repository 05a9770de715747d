"""Gives the values in a response Python's types: dates, and the caller's own class of document."""

import contextlib
import dataclasses
import re
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from types import NoneType, UnionType
from typing import Any, Literal

from solrroute._model.schema import INTERNAL_FIELDS, NEST_PATH, Schema
from solrroute._model.values import Document, as_list
from solrroute.errors import ConfigurationError, RejectedError

_DATE = re.compile(r"[+-]?\d{4,}-\d\d-\d\dT[\d:.]+Z")
_MOST_NAMES_KEPT = 10_000  # dynamic fields have no end
_CHILDREN = "[child limit=-1 fl=*]"
_MAY_BE_NONE = re.compile(r"(^|\| ?)None\b|^(typing\.)?Optional\b")
_IS_A_LIST = re.compile(
    r"(<class ')?([\w.]+\.)?(list|List|Sequence|set|Set|frozenset|tuple|Tuple)\b"
)


class Dates:
    """JSON has dates as text, and the schema tells which text is one."""

    def __init__(self, schema: Schema | None) -> None:
        self._schema, self._others = schema, set[str]()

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
        is_plain, names = self._others.issuperset, set[str]()
        for document in (each for each in documents if not is_plain(each)):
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


class Builder:
    """Makes instances of a dataclass or a pydantic model.

    Attributes:
        fields: Those that it needs of a document.
    """

    def __init__(self, kind: Any) -> None:
        self._kind, self._is_model = kind, hasattr(kind, "model_validate")
        if self._is_model:
            described = [
                (each.validation_alias or name, each.annotation, each.is_required())
                for name, each in kind.model_fields.items()
            ]
        elif isinstance(kind, type) and dataclasses.is_dataclass(kind):
            described = list(_dataclass_fields(kind))
        else:
            raise TypeError(f"into= takes a dataclass or a pydantic model, not {kind!r}.")
        self._hints = {name: hint for name, hint, _ in described if isinstance(name, str)}
        takes_any = self._is_model and kind.model_config.get("extra") == "allow"
        is_known = len(self._hints) == len(described) and not takes_any
        self.fields = list(self._hints) if is_known else ["*"]
        self._children = {n: c for n, hint in self._hints.items() if (c := _class_in(hint))}
        # Solr leaves out a field that has no value.
        required = (name for name, _, is_required in described if is_required)
        self._if_absent = {n: make for n in required if (make := _empty(self._hints.get(n)))}

    def entries(self, named: Sequence[str], schema: Schema | None) -> Sequence[str]:
        """Those named or else its own, and what has Solr put children within their parents."""
        fields = named or self.fields
        has_paths = not schema or NEST_PATH in schema.names
        if self._children and not has_paths:
            raise ConfigurationError(
                f"{min(self._children)!r} holds children, which Solr can only return within their "
                f"parent if the schema has {NEST_PATH}."
            )
        is_open = self.fields == ["*"] or any(map(_may_hold_children, self._hints.values()))
        has_labels = self._children or (has_paths and is_open)
        if not has_labels or "[child" in str(fields):
            return fields
        return [*fields, _CHILDREN] if named else [*fields, "*", _CHILDREN]  # for a child's fields

    def build(self, document: Document) -> Any:
        values = {name: make() for name, make in self._if_absent.items() if name not in document}
        takes_all = self.fields == ["*"]
        values |= document if takes_all else {n: document[n] for n in self.fields if n in document}
        for name in values.keys() & self._hints.keys():
            first = value[0] if isinstance(value := values[name], list) and value else value
            if isinstance(first, dict):
                values[name] = self._child_values(name, value)
        return self._kind.model_validate(values) if self._is_model else self._kind(**values)

    def _child_values(self, label: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._child(label, each) for each in value]
        child = self._child(label, value)
        return [child] if _IS_A_LIST.match(str(_without_none(self._hints[label]))) else child

    def _child(self, label: str, document: Document) -> Any:
        if kind := self._children.get(label):
            return builder_for(kind).build(document)
        return _without_internal_fields(document)


builder_for = lru_cache(maxsize=256)(Builder)


def _dataclass_fields(kind: type) -> Iterator[tuple[str, Any, bool]]:
    """Each with its type, and whether it needs a value."""
    try:
        hints = typing.get_type_hints(kind, localns={kind.__name__: kind})
    except NameError:  # a type that is named in quotes may be out of reach
        hints = {}
    for each in dataclasses.fields(kind):
        if each.init:
            is_required = each.default is each.default_factory is dataclasses.MISSING
            yield each.name, hints.get(each.name, each.type), is_required


def _class_in(hint: Any) -> type | None:
    if isinstance(hint, type) and (
        dataclasses.is_dataclass(hint) or hasattr(hint, "model_validate")
    ):
        return hint
    return next(filter(None, map(_class_in, typing.get_args(hint))), None)


def _may_hold_children(hint: Any) -> bool:
    """For a type that names no class for them. One that is still text could be anything."""
    if hint in (Any, object, list) or isinstance(hint, str):
        return True
    kind = typing.get_origin(hint) or hint
    if isinstance(kind, type) and issubclass(kind, Mapping):
        return True
    return kind is not Literal and any(map(_may_hold_children, typing.get_args(hint)))


def _without_none(hint: Any) -> Any:
    if typing.get_origin(hint) in (typing.Union, UnionType):
        return next(each for each in typing.get_args(hint) if each is not NoneType)
    return hint


def _empty(hint: Any) -> Callable[[], Any] | None:
    """What makes the value for a field that is absent."""
    if _without_none(hint) is not hint or (isinstance(hint, str) and _MAY_BE_NONE.search(hint)):
        return NoneType
    return list if _IS_A_LIST.match(str(hint)) else None


def _without_internal_fields(value: Any) -> Any:
    """They would keep a child from being written back."""
    if isinstance(value, list):
        return list(map(_without_internal_fields, value))
    if not isinstance(value, dict):
        return value
    return {n: _without_internal_fields(v) for n, v in value.items() if n not in INTERNAL_FIELDS}
