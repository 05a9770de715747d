"""The form in which a field holds a value, so that what was sent can be held against what is read.

Two values have one form if they mean the same in that field, as `5` and `"5"` do in a number. A
value that Solr would turn into another, such as `"007"` or `7.99` in an integer, keeps a form of
its own, and so never equals what comes back.
"""

import math
import re
import struct
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from solrroute._model.dates import milliseconds
from solrroute._model.schema import Field
from solrroute._model.values import text_of

# Only Solr knows what it makes of this value, as of `NOW` or of a shape.
UNKNOWN = None

_NUMBER = re.compile(r"[-+]?(\d{1,400}(\.\d*)?|\.\d+)([eE][-+]?\d{1,4})?", re.ASCII)
_LEADING_ZERO = re.compile(r"\s*[-+]?0\d")
_EXACT_DIGITS = {32: 6, 64: 15}  # so many always come back from a float of that many bits
_BOOLEANS = dict.fromkeys(("true", "t", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "0", "no", "n", "off"), False)
_SMALLEST_WITH_ALL_DIGITS = 2.0**-126
_FLOAT = struct.Struct("f")


Form = Callable[[Any], list[Any] | None]


def form_for(field: Field | None) -> Form:
    """It takes a value or a list, in JSON's types. No value, and an empty text, give `[]`."""
    kind = "text" if field is None or field.holds_text else field.kind
    is_opaque = field and field.kind == "text" and not field.holds_text
    convert = (lambda _: UNKNOWN) if is_opaque else _FORMS[kind]
    # docValues keep no order, and only those of point fields keep repeats.
    is_sorted = field and not field.has("stored") and kind != "vector"
    kept: Any = list if field and field.solr_class.endswith("PointField") else set

    def form(value: Any) -> list[Any] | None:
        values = value if type(value) is list else (value,)
        forms = [convert(each) for each in values if each is not None and each != ""]
        if UNKNOWN in forms:
            return UNKNOWN
        return sorted(kept(forms), key=repr) if is_sorted else forms

    return form


def as_number(text: str) -> int | Decimal | None:
    """None unless it is plainly one."""
    if not _NUMBER.fullmatch(text := text.strip()):
        return None
    return int(text) if text.lstrip("+-").isdigit() else Decimal(text)


def as_boolean(value: Any) -> bool | None:
    """None unless Solr reads it as it is meant. It goes by the first letter, so `yes` is false."""
    return _BOOLEANS.get(str(value).lower())


def held_as(bits: int, number: int | float | Decimal) -> float | None:
    """What a float of so many bits holds for it. None if that is another number.

    A fraction is understood to be approximate. A whole number is not.
    """
    try:
        held: float = _FLOAT.unpack(_FLOAT.pack(float(number)))[0] if bits == 32 else float(number)
    except OverflowError:
        return None
    if not math.isfinite(held) or (number and not held):
        return None
    if bits == 32 and abs(held) < _SMALLEST_WITH_ALL_DIGITS:
        return (
            held + 0.0
            if any(float(f"{held:.{n}g}") == float(number) for n in range(1, 10))
            else None
        )
    if type(number) is int and held != number:
        return held if len(str(abs(number)).rstrip("0")) <= _EXACT_DIGITS[bits] else None
    return held + 0.0  # without the sign of a zero


def _number(value: Any) -> int | float | Decimal | None:
    if type(value) is str:
        return None if _LEADING_ZERO.match(value) else as_number(value)
    return value if type(value) in (int, float) else None


def _integer(value: Any) -> Any:
    number = value if type(value) is int else _number(value)
    is_whole = number is not None and -(2**63) <= number < 2**63 and number % 1 == 0
    return int(number or 0) if is_whole else value


def _fraction(bits: int, value: Any) -> Any:
    held = None if (number := _number(value)) is None else held_as(bits, number)
    return str(value) if held is None else held


def _boolean(value: Any) -> Any:
    return value if (meaning := as_boolean(value)) is None else meaning


def _date(value: Any) -> Any:
    try:
        return milliseconds(str(value))
    except ValueError:
        return UNKNOWN  # date arithmetic, or a form that the update chain reads


_FORMS: dict[str, Callable[[Any], Any]] = {
    "text": text_of,
    "binary": text_of,
    "int": _integer,
    "long": _integer,
    "float": partial(_fraction, 32),
    "vector": partial(_fraction, 32),
    "double": partial(_fraction, 64),
    "bool": _boolean,
    "date": _date,
}
