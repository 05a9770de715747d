"""Encodes the flat documents that have an id and need no change. Most are such.

A bulk load spends its time here. So once the fields of a load are known, they are made into a
layout that msgspec holds documents against, with no Python for each value. Whatever is not plain is
left to `Encoder`, which may still accept it.
"""

import datetime
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from operator import itemgetter
from types import GenericAlias
from typing import Annotated, Any
from uuid import UUID

import msgspec
import orjson

from solrroute._features.schema.field_checks import Check, FieldChecks, with_plain_name
from solrroute._model.schema import VERSION
from solrroute._model.values import scalar

_IDS = frozenset({str, int})
# With `scalar` for those that it lacks, orjson gives these the form that `plain` does.
_SINGLE = frozenset({str, int, bool, datetime.datetime, datetime.date, Decimal, UUID})
_WITH_SCALAR = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
_MOST_NAMES_KEPT = 4096

# Making a layout costs about as much as checking this many documents without one.
DOCUMENTS_BEFORE_A_LAYOUT = 200
_MOST_FIELDS_IN_A_LAYOUT = 128  # each costs every document a little
_LONGEST_TEXT_IN_A_LAYOUT = 10_000  # many documents are encoded before their size is known
_CONVERTED_AT_ONCE = 125  # more copies at a time would set off the garbage collector


class PlainDocuments:
    def __init__(self, unique_key: str | None, checks: FieldChecks | None) -> None:
        """Without a key, no document is plain."""
        self._key, self._field_checks = unique_key, checks
        self._checks: dict[str, Check] = {}
        self._layout: _Layout | None = None
        self._checked_without = 0

    def body_of(self, document: Any) -> bytes | None:
        if type(document) is not dict or type(document.get(self._key)) not in _IDS:
            return None
        try:
            if (self._layout and self._layout.fits(document)) or self._passes(document):
                return b"%b" % orjson.dumps(document, scalar, _WITH_SCALAR)  # see `trimmed`
        except (TypeError, ValueError):
            pass
        return None

    def ids_of(self, documents: Sequence[Any], route_field: str) -> list[Any] | None:
        """None unless all are sure to be plain and small, and none has the route field.

        Their `array_of` can still fail, as for a lone surrogate.
        """
        if not (layout := self._layout) or set(map(type, documents)) != {dict}:
            return None
        try:
            if route_field in layout.names or not layout.fits_all(documents):
                return None
            ids = list(map(itemgetter(self._key), documents))
        except (KeyError, TypeError, ValueError):
            return None
        return ids if _IDS.issuperset(map(type, ids)) else None

    def _passes(self, document: Mapping[Any, Any]) -> bool:
        for name, value in document.items():
            check = self._checks.get(name) or self._learn(name)
            if not (check and _is_unchanged(check, value)):
                return False
        self._checked_without += 1
        if self._checked_without % DOCUMENTS_BEFORE_A_LAYOUT == 0:
            self._renew_layout()
        return True

    def _learn(self, name: Any) -> Check | None:
        if type(name) is not str or name in (VERSION, "_root_"):
            return None
        check = self._field_checks.check_for(name) if self._field_checks else _unchanged
        if len(self._checks) < _MOST_NAMES_KEPT:
            self._checks[name] = check
        return check

    def _renew_layout(self) -> None:
        checks = self._field_checks
        names = [
            name
            for name in list(self._checks)[:_MOST_FIELDS_IN_A_LAYOUT]
            # The indexer has to hear of each value for a field that Solr is yet to guess.
            if name == with_plain_name(name) and not (checks and checks.is_left_to_a_guess(name))
        ]
        if not self._layout or self._layout.names != names:
            self._layout = _Layout({name: self._checks[name] for name in names}, checks)


class _Layout:
    """A document that does not fit may be plain all the same."""

    def __init__(self, checks: Mapping[str, Check], field_checks: FieldChecks | None) -> None:
        self.names = list(checks)
        types = {name: _type_surely_taken(name, field_checks) for name in checks}
        self._of_any_type = [(name, checks[name]) for name in checks if types[name] is Any]
        renamed = {f"field{at}": name for at, name in enumerate(checks)}
        fields = [(field, types[name], None) for field, name in renamed.items()]
        self._one: Any = msgspec.defstruct(
            "Document", fields, rename=renamed, forbid_unknown_fields=True, gc=False
        )
        self._many: Any = GenericAlias(list, self._one)

    def fits(self, document: dict[Any, Any]) -> bool:
        try:
            msgspec.convert(document, self._one)
        except msgspec.ValidationError:
            return False
        return not self._of_any_type or self._passes_other_checks((document,))

    def fits_all(self, documents: Sequence[dict[Any, Any]]) -> bool:
        try:
            for at in range(0, len(documents), _CONVERTED_AT_ONCE):
                msgspec.convert(documents[at : at + _CONVERTED_AT_ONCE], self._many)
        except msgspec.ValidationError:
            return False
        return self._passes_other_checks(documents)

    def _passes_other_checks(self, documents: Sequence[dict[Any, Any]]) -> bool:
        for name, check in self._of_any_type:
            for document in documents:
                if name in document and not _is_unchanged(check, document[name]):
                    return False
        return True


def array_of(documents: Sequence[dict[str, Any]]) -> bytes:
    """For those that have passed `ids_of`. Raises `TypeError`."""
    return orjson.dumps(documents, scalar, _WITH_SCALAR)


def trimmed(body: bytes) -> bytes:
    """A copy without the kilobytes that orjson allocates to spare."""
    return b"%b" % body


def _type_surely_taken(name: str, checks: FieldChecks | None) -> Any:
    """`Any` where only the field's check can tell, as for fractions and dates."""
    takes_any_text, bits = checks.surely_takes(name) if checks else (True, 64)
    if not bits:
        return Any
    most = 2 ** (bits - 1) - 1
    single: Any = Annotated[int, msgspec.Meta(ge=-most, le=most)]
    if takes_any_text:
        single |= Annotated[str, msgspec.Meta(min_length=1, max_length=_LONGEST_TEXT_IN_A_LAYOUT)]
    return single | list[single]


def _is_unchanged(check: Check, value: Any) -> bool:
    for member in value if type(value) is list else (value,):
        kind = type(member)
        is_single = math.isfinite(member) if kind is float else kind in _SINGLE
        if not is_single or check(member) is not member:
            return False
    return type(value) is not str or value != ""  # an empty text is left out


def _unchanged(value: Any) -> Any:
    return value
