"""Which documents Solr may get twice. Only forms that are known to be safe are listed.

Among those left out: `inc` and `add` accumulate, `remove` takes one occurrence each time, and what
several operations on one field do depends on their order and on Solr's version.
"""

import re
import reprlib
from collections.abc import Mapping
from typing import Any

CHILDREN = "_childDocuments_"

_OPERATIONS = frozenset({"set", "add", "add-distinct", "remove", "removeregex", "inc"})
_CONTAINERS = frozenset({list, dict})
_RELATIVE_DATE = re.compile(r"\s*NOW\s*($|[-+/])", re.IGNORECASE)


def is_repeatable(document: dict[str, Any], unique_key: str | None) -> bool:
    """For a document in its JSON form, which has an id and overwrites."""
    for name, value in document.items():
        if type(value) in _CONTAINERS and not (
            _is_safe_operation(value, unique_key) or _is_whole(value, unique_key, name)
        ):
            return False
    return _checks_no_version(document)


def has_operation(document: dict[str, Any], unique_key: str | None) -> bool:
    """For a document that is repeatable."""
    return any(_is_safe_operation(value, unique_key) for value in document.values())


def is_operation(value: Any, unique_key: str | None) -> bool:
    """Whether a field's value is an atomic update."""
    if type(value) is not dict or unique_key in value:
        return False
    return bool(value) and _OPERATIONS.issuperset(value)


def why_not_data(document: Mapping[str, Any], unique_key: str | None) -> str:
    """A row or a record may hold `{"set": "A"}` and mean no update. Empty if it has none such."""
    for name, value in document.items():
        if type(value) is dict and is_operation(value, unique_key):
            return f"Solr would take its {name!r}, {reprlib.repr(value)}, for an atomic update"
    return ""


def _checks_no_version(document: dict[str, Any]) -> bool:
    return document.get("_version_") in (None, 0, "0")


def _is_whole(value: Any, unique_key: str | None, name: str = "") -> bool:
    """Whether it holds only values and child documents, with no operation at any depth."""
    if type(value) is list:
        is_flat = _CONTAINERS.isdisjoint(map(type, value))
        return is_flat or all(_is_whole(member, unique_key, name) for member in value)
    if type(value) is not dict:
        return True
    return (
        (name == CHILDREN or unique_key in value)  # Solr may take any other for an operation
        and _checks_no_version(value)
        and all(_is_whole(inner, unique_key, field) for field, inner in value.items())
    )


def _is_safe_operation(value: Any, unique_key: str | None) -> bool:
    if type(value) is not dict or len(value) != 1:
        return False
    [(operation, operand)] = value.items()
    if operation == "set":
        return _is_whole(operand, unique_key)
    members = operand if type(operand) is list else [operand]
    if not all(type(member) in (str, int, float) for member in members):
        return False  # a text field stores true as "true", where `add-distinct` does not find it
    if operation == "add-distinct":
        return not any(_RELATIVE_DATE.match(str(member)) for member in members)
    return bool(operation == "removeregex")
