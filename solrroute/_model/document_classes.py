"""A user's dataclass or pydantic model, seen as the fields of a document."""

import dataclasses
import re
import typing
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any

from solrroute.fields import Name

# For types that are still text, as when one that is named in quotes is out of reach.
_MAY_BE_NONE = re.compile(r"(^|\| ?)None\b|^(typing\.)?Optional\b")
_IS_A_LIST = re.compile(r"([\w.]+\.)?(list|List|Sequence|set|Set|frozenset|tuple|Tuple)\b")

_PYDANTICS_DATES = {
    **dict.fromkeys(("AwareDatetime", "PastDatetime", "FutureDatetime"), datetime),
    **dict.fromkeys(("PastDate", "FutureDate"), date),
}

EXACT_SUFFIX = "_exact_s"
NO_DEFAULT: Any = object()


@dataclass(frozen=True)
class Member:
    """One attribute of such a class.

    Attributes:
        key: By which the class takes its value.
        hint: Its type, without None and without what `Annotated` adds.
        marks: What `Annotated` adds.
        default: Makes the value that the class gives it by itself.
    """

    attribute: str
    key: str
    hint: Any
    is_optional: bool
    marks: tuple[Any, ...]
    default: Callable[[], Any] | None

    @cached_property
    def name(self) -> str:
        """In Solr."""
        return next((mark.name for mark in self.marks if isinstance(mark, Name)), self.key)

    @cached_property
    def is_list(self) -> bool:
        if isinstance(self.hint, str):
            return bool(_IS_A_LIST.match(self.hint))
        kind = typing.get_origin(self.hint) or self.hint
        return (
            isinstance(kind, type)
            and issubclass(kind, Sequence | Set)
            and not issubclass(kind, str | bytes | bytearray)
        )

    @cached_property
    def item(self) -> Any:
        """The type of a single value."""
        if not self.is_list:
            return self.hint
        kinds = {_bare(each)[0] for each in typing.get_args(self.hint) if each is not ...}
        return kinds.pop() if len(kinds) == 1 else Any

    @cached_property
    def child(self) -> type | None:
        """The class of the child documents that it holds."""
        return _class_in(self.hint)

    @cached_property
    def may_be_inexact(self) -> bool:
        """Whether it can have a value that Solr's field cannot tell from another.

        Solr keeps nothing of None or of an empty list, and only 15 digits of a number. Such a value
        is also written to a field of its own, whose name ends in `EXACT_SUFFIX`.
        """
        empties: list[Any] = [
            *([None] if self.is_optional else []),
            *([[]] if self.is_list else []),
        ]
        return self.item is Decimal or not all(map(self.comes_back_if_left_out, empties))

    def when_absent(self) -> Any:
        if self.default:
            return self.default()
        return None if self.is_optional else [] if self.is_list else NO_DEFAULT

    def comes_back_if_left_out(self, empty: Any) -> bool:
        absent = self.when_absent()
        return (
            absent is None if empty is None else isinstance(absent, Sequence | Set) and not absent
        )


def is_document_class(kind: Any) -> bool:
    if not isinstance(kind, type) or kind.__module__.partition(".")[0] == "solrroute":
        return False
    return dataclasses.is_dataclass(kind) or is_model(kind)


def is_model(kind: Any) -> bool:
    return hasattr(kind, "model_validate")


@lru_cache(maxsize=256)
def members_of(kind: type) -> tuple[Member, ...]:
    if not is_document_class(kind):
        raise TypeError(f"A class of documents is a dataclass or a pydantic model, not {kind!r}.")
    members = tuple(_of_model(kind) if is_model(kind) else _of_dataclass(kind))
    if len({member.name for member in members}) < len(members):
        raise TypeError(f"Two fields of {kind.__name__} have the same name in Solr.")
    return members


def classes_in(kind: type) -> list[type]:
    """It, and those of its children at any depth."""
    found = [kind]
    for each in found:
        found += dict.fromkeys(
            m.child for m in members_of(each) if m.child and m.child not in found
        )
    return found


def _of_dataclass(kind: type) -> Iterator[Member]:
    try:
        hints = typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    except NameError:
        hints = {}
    for each in (each for each in dataclasses.fields(kind) if each.init):
        default = None if each.default_factory is dataclasses.MISSING else each.default_factory
        default = default if each.default is dataclasses.MISSING else _always(each.default)
        yield Member(each.name, each.name, *_bare(hints.get(each.name, each.type)), default)


def _of_model(kind: Any) -> Iterator[Member]:
    for name, each in kind.model_fields.items():
        hint, is_optional, marks = _bare(each.annotation)
        key = each.validation_alias if isinstance(each.validation_alias, str) else name
        default = None if each.is_required() else _default_of(each)
        yield Member(name, key, hint, is_optional, (*each.metadata, *marks), default)


def _default_of(field: Any) -> Callable[[], Any]:
    """A factory that takes the other fields' values has none that we could know."""
    if getattr(field, "default_factory_takes_validated_data", False):
        return _always(NO_DEFAULT)
    return field.default_factory or _always(field.default)


def _always(value: Any) -> Callable[[], Any]:
    return lambda: value


def _bare(hint: Any) -> tuple[Any, bool, tuple[Any, ...]]:
    """The type itself, whether it may be None, and its marks."""
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        bare, is_optional, marks = _bare(inner[0])
        return bare, is_optional, (*marks, *inner[1:])
    if origin in (typing.Union, UnionType) and NoneType in inner:
        bare, _, marks = _bare(typing.Union[tuple(each for each in inner if each is not NoneType)])  # noqa: UP007
        return bare, True, marks
    if getattr(hint, "__module__", "") == "pydantic.types" and isinstance(hint, type):
        hint = _PYDANTICS_DATES.get(hint.__name__, hint)
    if isinstance(hint, typing.NewType):
        return _bare(hint.__supertype__)
    return hint, isinstance(hint, str) and bool(_MAY_BE_NONE.search(hint)), ()


def _class_in(hint: Any) -> type | None:
    if is_document_class(hint):
        return typing.cast(type, hint)
    return next(filter(None, map(_class_in, typing.get_args(hint))), None)
