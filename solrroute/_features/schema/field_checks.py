"""Refuses a value that Solr would store as another, and would say nothing about.

What Solr refuses by itself is left to it, since an update chain may know how to read that.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

from solrroute._features.schema.stored_forms import as_boolean, as_number, held_as
from solrroute._model.dates import is_impossible
from solrroute._model.schema import Field, Schema
from solrroute._model.values import text_of

# It returns what to send, which is the very value if that is fine as it is.
Check = Callable[[Any], Any]

_BITS = {"int": 32, "long": 64}
# What Java reads as a number: with commas, in hexadecimal, or with a letter for its type.
_LIKE_A_NUMBER = re.compile(r"\s*[-+]?(,*[\d.][\d.,]*([eE][-+]?\d+)?[fFdD]?|0[xX]\S+|∞|NaN)\s*")
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # as Solr returns them
# What the default update chain takes for a number in a new field, and what of that is plainly one.
_GUESSED_NUMBER = re.compile(r"-?(([\d,]*\d(\.\d*)?|\.\d+)(E-?\d+)?|∞)|NaN")
_PLAIN_NUMBER = re.compile(r"0|-?[1-9]\d*|-?(0|[1-9]\d*)?\.\d+(E-?\d+)?", re.ASCII)
# The same chain puts an underscore for each of these in a field's name.
_NOT_IN_A_NAME = re.compile(r"[^\w.-]", re.ASCII)

_IS_OTHER = object()


class FieldChecks:
    """
    Attributes:
        has_met_new_field: Whether it has passed a value for a field that the schema lacks.
    """

    def __init__(self, schema: Schema | None) -> None:
        """`schema` is None if Solr withholds it."""
        self.schema, self.has_met_new_field = schema, False
        self.check_for = lru_cache(4096)(self._new_check)

    def surely_takes(self, name: str) -> tuple[bool, int]:
        """Whether any text passes, and a number of bits below which any whole number does."""
        if (check := self.check_for(name)) is _text:
            return True, 64
        if check is _of_unknown_type:
            return True, _BITS["int"]
        field = self._field(name)
        return False, _BITS.get(field.kind, 0) if field else 0

    def is_left_to_a_guess(self, name: str) -> bool:
        return bool(self.schema) and not self._field(name)

    def fitted(self, name: str, value: Any) -> Any:
        """What to send for a value in JSON's types, or a list of them. Raises `ValueError`."""
        check = self.check_for(name)
        if type(value) is not list:
            return check(value)
        if list in map(type, value):
            raise ValueError("Solr would join the lists within its list into one")
        members = list(map(check, value))
        if members != value and not self._field(name):  # Solr guesses text for a mixed list
            if any(
                type(each) is int and held_as(64, each) is None for each in value
            ) and float in map(type, value):
                raise ValueError(
                    "beside a fraction, Solr would round a whole number that is so long"
                )
            return [text_of(each) if type(each) in (int, float) else each for each in members]
        return members

    def _field(self, name: str) -> Field | None:
        if not (schema := self.schema):
            return None
        return schema.field(name) or schema.field(with_plain_name(name))

    def _new_check(self, name: str) -> Check:
        if not (field := self._field(name)):
            return self._of_new_field if self.schema else _of_unknown_type
        kind = field.kind
        if kind == "vector" and str(field.properties.get("vectorEncoding")).upper() == "BYTE":
            return partial(_whole_number, 8)
        if kind in _BITS:
            return partial(_whole_number, _BITS[kind])
        if kind in ("float", "double", "vector"):
            return partial(_fraction, 64 if kind == "double" else 32)
        if field.solr_class == "DateRangeField":
            return _date
        return {"bool": _boolean, "date": _date}.get(kind, _text)

    def _of_new_field(self, value: Any) -> Any:
        if type(value) not in (str, int, float, bool):
            return _unless_other(value)
        if type(value) is int and value.bit_length() >= 64:
            value = str(value)
        if type(value) is str and (_is_misread_as_a_number(value) or is_impossible(value)):
            raise ValueError(
                f"the schema lacks this field, so Solr would take {value!r} for a number or a "
                "date, and change it. Add the field to the schema"
            )
        self.has_met_new_field = True
        # Another writer's value may have made it a field of whole numbers meanwhile.
        return _of_unknown_type(value) if type(value) is float else value


def with_plain_name(name: str) -> str:
    return _NOT_IN_A_NAME.sub("_", name)


def _of_unknown_type(value: Any) -> Any:
    """Solr cuts a number to fit a field, but refuses the same number if it comes as text."""
    if type(value) is int or type(value) is float:
        return value if abs(value) < 2**31 and value == int(value) else text_of(value)
    return _unless_other(value)


def _is_misread_as_a_number(text: str) -> bool:
    if not _GUESSED_NUMBER.fullmatch(text):
        return False
    if not _PLAIN_NUMBER.fullmatch(text) or (number := as_number(text)) is None:
        return True
    return held_as(64, number) is None if "." in text else not -(2**63) <= number < 2**63


def _text(value: Any) -> Any:
    return str(value) if type(value) is int and value.bit_length() >= 64 else value


def _whole_number(bits: int, value: Any) -> Any:
    if type(value) is int and value.bit_length() < bits:
        return value
    if (number := _number_in(value)) is None:
        return _unless_other(value)
    if not -(2 ** (bits - 1)) <= number < 2 ** (bits - 1):
        raise ValueError(f"{value!r} does not fit in a field of {bits}-bit whole numbers")
    if number != int(number):
        raise ValueError(f"the field holds whole numbers, and {value!r} has a fraction")
    # A copyField keeps the spelling. Solr refuses "5.0", and routes 5.0 otherwise than 5.
    return value if type(value) is str and value.lstrip("+-").isdigit() else int(number)


def _fraction(bits: int, value: Any) -> Any:
    if type(value) is float and 1e-37 < abs(value) < 1e38:
        return value
    if value in _NOT_FINITE or (number := _number_in(value)) is None:
        return _unless_other(value)
    if held_as(bits, number) is None:
        raise ValueError(
            f"a {bits}-bit floating-point field would make another number of {value!r}"
        )
    return _text(value)


def _number_in(value: Any) -> int | float | Decimal | None:
    if type(value) is not str:
        return value if type(value) in (int, float) else None
    if (number := as_number(value)) is None and _LIKE_A_NUMBER.fullmatch(value):
        raise ValueError(f"Solr would misread {value!r}. Write a number as in 1234.5")
    return number


def _boolean(value: Any) -> Any:
    if type(value) is not bool and value not in (None, "") and as_boolean(value) is None:
        raise ValueError(f"Solr would misread {value!r}. Write a boolean as true or false")
    return value


def _date(value: Any) -> Any:
    if type(value) is str and is_impossible(value):
        raise ValueError(f"there is no such day or time as {value!r}")
    return value


def _unless_other(value: Any) -> Any:
    """A value that is not yet in JSON's types has to be looked at again once it is."""
    return value if value is None or type(value) in (str, bool) else _IS_OTHER
