"""Encodes the flat documents that have an id and need no change. Most are such.

A bulk load spends its time here, so the commonest values pass without a call, by what their fields
are already known to take. Whatever does not pass is left to `Encoder`, which may still accept it.
"""

import datetime
import math
from decimal import Decimal
from typing import Any
from uuid import UUID

import orjson

from solrroute._features.schema.field_checks import Check, FieldChecks
from solrroute._model.schema import VERSION
from solrroute._model.values import scalar

_IDS = frozenset({str, int})
# With `scalar` for those that it lacks, orjson gives these the form that `plain` does.
_SINGLE = frozenset({str, int, bool, datetime.datetime, datetime.date, Decimal, UUID})
_MOST_NAMES_KEPT = 4096


class PlainDocuments:
    def __init__(self, unique_key: str | None, checks: FieldChecks | None) -> None:
        """Without a key, no document is plain."""
        self._key, self._field_checks = unique_key, checks
        self._checks: dict[str, Check] = {}
        self._takes_any_text: set[str] = set()
        self._bits_taken: dict[str, int] = {}

    def body_of(self, document: Any) -> bytes | None:
        if type(document) is not dict or type(document.get(self._key)) not in _IDS:
            return None
        takes_any_text, bits_taken = self._takes_any_text, self._bits_taken
        try:
            for name, value in document.items():
                if (kind := type(value)) is str:
                    if not value:
                        return None
                    if name in takes_any_text:
                        continue
                elif kind is int:
                    if value.bit_length() < bits_taken.get(name, 0):
                        continue
                elif kind is list and name in takes_any_text:
                    for member in value:
                        if type(member) is not str:
                            break
                    else:
                        continue
                if not (check := self._checks.get(name) or self._learn(name)):
                    return None
                for member in value if kind is list else (value,):
                    kind = type(member)
                    is_single = math.isfinite(member) if kind is float else kind in _SINGLE
                    if not is_single or check(member) is not member:
                        return None
            return trimmed(orjson.dumps(document, scalar, orjson.OPT_PASSTHROUGH_DATETIME))
        except (TypeError, ValueError):
            return None

    def _learn(self, name: Any) -> Check | None:
        if type(name) is not str or name in (VERSION, "_root_"):
            return None
        checks = self._field_checks
        check = checks.check_for(name) if checks else _unchanged
        if len(self._checks) < _MOST_NAMES_KEPT:
            takes_any_text, bits = checks.surely_takes(name) if checks else (True, 64)
            self._checks[name], self._bits_taken[name] = check, bits
            if takes_any_text:
                self._takes_any_text.add(name)
        return check


def trimmed(body: bytes) -> bytes:
    """A copy without the kilobytes that orjson allocates to spare."""
    return b"%b" % body


def _unchanged(value: Any) -> Any:
    return value
