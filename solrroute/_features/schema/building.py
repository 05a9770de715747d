"""Makes instances of the caller's own class of the documents in a response."""

import contextlib
import typing
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

import msgspec

from solrroute._model.document_classes import (
    EXACT_SUFFIX,
    NO_DEFAULT,
    Member,
    classes_in,
    is_model,
    members_of,
)
from solrroute._model.instances import EXACT_FORMAT
from solrroute._model.schema import INTERNAL_FIELDS, NEST_PATH, ROOT, Schema
from solrroute._model.syntax import contains
from solrroute._model.values import Document, as_list
from solrroute.errors import ConfigurationError

_ABSENT = NO_DEFAULT
_CHILDREN = "[child limit=-1 fl=*]"
# A value of another type is left as Solr gave it, as a dataclass itself would.
_LENIENT = (str, int, float, bool, datetime)


class Builder:
    """
    Attributes:
        fields: Those that it needs of a document.
    """

    def __init__(self, kind: Any) -> None:
        self._kind, self._is_model, self._members = kind, is_model(kind), members_of(kind)
        self._takes_any = self._is_model and _takes_unnamed_fields(kind)
        names = [member.name for member in self._members]
        is_inexact = any(member.may_be_inexact for member in self._members)
        self._companions = [f"*{EXACT_SUFFIX}"] if is_inexact else []
        self.fields = ["*"] if self._takes_any else [*names, *self._companions]
        self.labels = [member.name for member in self._members if member.child]

    def entries(self, named: Sequence[str], schema: Schema | None) -> Sequence[str]:
        """Those named or else its own, and what has Solr put children within their parents."""
        fields = [*named, *self._companions] if named else self.fields
        has_paths = not schema or NEST_PATH in schema.names
        if self.labels and not has_paths:
            raise ConfigurationError(
                f"{min(self.labels)!r} holds children, which Solr can only return within their "
                f"parent if the schema has {NEST_PATH}."
            )
        is_open = self._takes_any or any(_may_hold_children(each.hint) for each in self._members)
        has_labels = self.labels or (has_paths and is_open)
        if not has_labels or "[child" in str(fields):
            return fields
        return [*fields, ROOT if named else "*", _CHILDREN]  # `*` is for a child's fields

    @property
    def fields_of_trees(self) -> list[str]:
        """Its own, and those of its children at any depth."""
        builders = map(builder_for, classes_in(self._kind))
        return list(
            dict.fromkeys(n for each in builders for n in each.fields if n not in each.labels)
        )

    @property
    def without_children(self) -> str | None:
        """A filter that leaves out the documents which are of its children's classes."""
        if not self.labels or any(self._kind is each.child for each in self._members):
            return None
        ends = (
            contains(NEST_PATH, f"/{n}{end}", at_end=not end)
            for n in self.labels
            for end in ("", "/")
        )
        return f"*:* -{' -'.join(ends)}"

    def build(self, document: Document) -> Any:
        document = without_orphans(document) if self.labels else document
        values = dict(document) if self._takes_any else {}
        for member in self._members:
            value = document.get(member.name, _ABSENT)
            if self._companions and (exact := document.get(member.name + EXACT_SUFFIX)):
                value = _exact_value(exact, value)
            if value is _ABSENT and not member.default:
                value = member.when_absent()
            if value is not _ABSENT:
                is_as_wanted = value is None or type(value) is member.hint is not dict
                values[member.key] = value if is_as_wanted else self._converted(member, value)
        return self._kind.model_validate(values) if self._is_model else self._kind(**values)

    def _converted(self, member: Member, value: Any) -> Any:
        values = as_list(value)
        if values and isinstance(values[0], dict):
            return _children(member, value)
        if _may_hold_children(member.hint):  # then it takes anything
            return values if member.is_list else value
        if member.item is date:
            values = [each.date() if type(each) is datetime else str(each)[:10] for each in values]
        # Solr gives a list for a field whose type it has guessed.
        value = values if member.is_list or len(values) != 1 else values[0]
        if self._is_model and member.item not in (bytes, Decimal):
            return value
        try:
            return msgspec.convert(value, member.hint, strict=False)
        except (msgspec.ValidationError, TypeError) as error:
            if member.item in _LENIENT or isinstance(error, TypeError):
                return value
            where = f"{self._kind.__name__}.{member.attribute}"
            raise ValueError(f"Solr has {value!r} for {where}: {error}") from None


builder_for = lru_cache(maxsize=256)(Builder)


def without_orphans(document: Document) -> Document:
    """Solr gives a document also the children of deleted ones that lie before it in the index."""

    def is_orphan(value: Any) -> bool:
        return type(value) is dict and value.get(ROOT, root) != root

    if (root := document.get(ROOT)) is None:
        return document
    return {
        name: [each for each in value if not is_orphan(each)] if type(value) is list else value
        for name, value in document.items()
        if not is_orphan(value)
    }


def _children(member: Member, value: Any) -> Any:
    build = builder_for(member.child).build if member.child else _without_internal_fields
    if not (member.is_list or isinstance(value, list)):
        return build(value)
    container = typing.get_origin(member.hint)
    return (container if container in (tuple, set, frozenset) else list)(map(build, as_list(value)))


def _exact_value(text: str, stored: Any) -> Any:
    """If someone has written only the field itself since, that is what counts."""
    if not text.startswith(EXACT_FORMAT):
        raise ValueError(f"{text!r} is of a later release of solrroute.")
    exact = msgspec.json.decode(text.removeprefix(EXACT_FORMAT))
    if not exact or stored is _ABSENT:
        return exact if not exact and stored is _ABSENT else stored
    with contextlib.suppress(ValueError):
        if [*map(float, as_list(exact))] == [*map(float, as_list(stored))]:
            return exact
    return stored


def _takes_unnamed_fields(model: Any) -> bool:
    has_paths = (
        not isinstance(f.validation_alias, str | None) for f in model.model_fields.values()
    )
    return model.model_config.get("extra") == "allow" or any(has_paths)


def _may_hold_children(hint: Any) -> bool:
    """For a type that names no class for them. One that is still text could be anything."""
    if hint in (Any, object, list) or isinstance(hint, str):
        return True
    kind = typing.get_origin(hint) or hint
    if isinstance(kind, type) and issubclass(kind, Mapping):
        return True
    return kind is not Literal and any(map(_may_hold_children, typing.get_args(hint)))


def _without_internal_fields(value: Any) -> Any:
    """They would keep a child from being written back."""
    if isinstance(value, list):
        return list(map(_without_internal_fields, value))
    if not isinstance(value, dict):
        return value
    return {n: _without_internal_fields(v) for n, v in value.items() if n not in INTERNAL_FIELDS}
