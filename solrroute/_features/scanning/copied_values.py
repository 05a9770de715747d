"""Tells the values that a `copyField` made from those that its target was given itself.

Solr copies a value as it was sent, and each field then stores it in its own way. So a copy need
not look like its source.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from solrroute._features.schema.stored_forms import form_for
from solrroute._model.dates import milliseconds
from solrroute._model.schema import Field, Schema
from solrroute._model.values import as_list, text_of
from solrroute.errors import ConfigurationError

Document = dict[str, Any]

_WHOLE, _FRACTIONAL = ("int", "long"), ("float", "double")


class Spelling(NamedTuple):
    """How a source was sent, as its copy shows: `"01234"` where the source holds 1234.

    Only that gives the same copy again.
    """

    document: Document
    source: str
    held: Any
    sent: Any


class _Original(NamedTuple):
    source: str
    place: int
    value: Any
    most_chars: int | None


def split_copies(
    schema: Schema, document: Document, target: str, sources: Sequence[tuple[str, int | None]]
) -> tuple[list[Any], list[Spelling]]:
    """The target's own values, and the spellings of its sources."""
    field, held = schema.field(target), as_list(document[target])
    keeps_repeats = bool(field and field.has("stored"))
    left, originals = _without_exact_copies(document, held, sources, keeps_repeats)
    sent: dict[str, list[Any]] = {}
    doubtful, unexplained = set[int](), 0
    for original in originals if left else ():
        source = schema.field(original.source)
        answers = {at: _is_copy(value, field, original, source) for at, value in left.items()}
        if (place := next((at for at in answers if answers[at]), None)) is not None:
            copy, form = left.pop(place), form_for(field)
            if source and not source.holds_text and form(copy) != form(original.value):
                values = sent.setdefault(original.source, [*as_list(document[original.source])])
                values[original.place] = _as_sent(copy)
        elif None in answers.values():
            doubtful.update(at for at in answers if answers[at] is None)
            unexplained += 1
    if len(doubtful & left.keys()) > unexplained:
        raise ConfigurationError(
            f"In {document.get(schema.unique_key or '')!r}, the values that were given to "
            f"{target!r} cannot be told from those that Solr copied there. Name the fields to keep."
        )
    spellings = [
        Spelling(document, name, document[name], new if type(document[name]) is list else new[0])
        for name, new in sent.items()
    ]
    return [value for at, value in left.items() if at not in doubtful], spellings


def _without_exact_copies(
    document: Document,
    held: list[Any],
    sources: Sequence[tuple[str, int | None]],
    keeps_repeats: bool,
) -> tuple[dict[int, Any], list[_Original]]:
    """The target's other values by their places, and the sources' values that had no such copy."""
    left, originals = dict(enumerate(held)), []
    places: dict[str | None, list[int]] = {}
    for at in reversed(left):
        places.setdefault(text_of(held[at]), []).append(at)
    for source, most_chars in sources:
        for place, value in enumerate(as_list(document.get(source, []))):
            if same := places.get((text_of(value) or "")[:most_chars]):
                left.pop(same.pop() if keeps_repeats or len(same) > 1 else same[0], None)
            else:
                originals.append(_Original(source, place, value, most_chars))
    return left, originals


def _is_copy(
    value: Any, target: Field | None, original: _Original, source: Field | None
) -> bool | None:
    """None if only Solr could tell."""
    if not (source and target):
        return None
    if source.holds_text and target.holds_text:
        # Solr cuts by its own count of characters.
        return bool(original.most_chars) and str(original.value).startswith(str(value)[:-1])
    if original.most_chars or any(f.kind == "text" and not f.holds_text for f in (source, target)):
        return None
    # One of them has what was sent, or the nearer thing to it, and the other has read that.
    if source.holds_text or (target.kind in _WHOLE and source.kind in _FRACTIONAL):
        return _reads_as(original.value, target, value)
    return _reads_as(value, source, original.value)


def _reads_as(sent: Any, field: Field, held: Any) -> bool | None:
    text = str(sent).strip()
    try:
        if field.kind in _WHOLE:
            return bool(int(text.replace(",", "").partition(".")[0]) == held)
        if field.kind in _FRACTIONAL:
            return math.isclose(float(text.replace(",", "")), float(held), rel_tol=1e-6)
        if field.kind == "date":
            return milliseconds(text) == milliseconds(str(held))
    except ValueError:
        return None if field.kind == "date" else False  # which may be arithmetic
    if field.kind == "bool" and type(meant := (form_for(field)(text) or [None])[0]) is bool:
        return meant is held
    return None


def _as_sent(copy: Any) -> Any:
    """A whole number stays a number."""
    is_whole = isinstance(copy, str) and copy.removeprefix("-").isdecimal()
    return int(copy) if is_whole and str(int(copy)) == copy else copy
