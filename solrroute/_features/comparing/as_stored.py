"""What Solr does to a document on its way in, so that none of that counts as a difference."""

import re
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from solrroute._features.comparing.update_chain import Processor
from solrroute._features.scanning.layout import Layout
from solrroute._features.schema.field_checks import with_plain_name
from solrroute._features.schema.stored_forms import UNKNOWN, Form, form_for
from solrroute._features.writing.repeating import CHILDREN
from solrroute._model.schema import NEST_PATH, Field
from solrroute._model.values import Document, as_list, text_of

_LEADING_ZEROS = re.compile(r"^(\s*[-+]?)0+(?=\d)")
_CHOSEN_ANEW = re.compile(r"NOW.*|NEW")  # as a field's default
# Update processors name the fields that they write in these settings.
_TARGETS = ("dest", "signatureField", "langField", "langid.langField", "expirationFieldName")
_FILLS_GAPS = re.compile("Timestamp|UUID")


class AsStored:
    """Reads the schema and the update chain. What it cannot foresee shows as a difference.

    Attributes:
        added: The fields that Solr fills if a document lacks them.
        altered: The fields whose values the update chain changes.
    """

    def __init__(self, layout: Layout, processors: Sequence[Processor]) -> None:
        schema = layout.known_schema
        self._key, self._in_index = layout.key, layout.in_index
        self._names_children = NEST_PATH in schema.names
        self._name_for = lru_cache(4096)(self._stored_name)
        declared = {n: schema.declared[n].properties.get("default") for n in schema.names}
        defaults = {name: str(value) for name, value in declared.items() if value is not None}
        self.added, self.altered = set[str](), set[str]()
        for processor in processors:
            targets = _texts_in(processor, *_TARGETS)
            self.added |= targets
            self.altered |= targets
            kind, names = str(processor["class"]), _texts_in(processor, "fieldName")
            if "DefaultValue" in kind:
                defaults |= {name: v for name in names for v in _texts_in(processor, "value")}
            else:
                (self.added if _FILLS_GAPS.search(kind) else self.altered).update(names)
        self._defaults = {n: v for n, v in defaults.items() if not _CHOSEN_ANEW.fullmatch(v)}
        self.added |= defaults.keys() - self._defaults.keys()

    def document(self, given: Document, *, has_children: bool = True) -> Document:
        """With the names, the defaults and the children's ids that Solr gives it."""
        stored = dict(zip(map(self._name_for, given), given.values(), strict=True))
        for label, value in stored.items() if has_children else ():
            if isinstance(value, dict):
                stored[label] = self._child(value, stored, label, "")
            elif isinstance(value, list) and dict in map(type, value):
                numbers = range(len(value)) if len(value) > 1 else [""]
                children = zip(value, numbers, strict=True)
                stored[label] = [self._child(each, stored, label, n) for each, n in children]
        return self._defaults | stored if self._defaults else stored

    def _child(self, child: Any, parent: Document, label: str, number: object) -> Any:
        if not isinstance(child, dict):
            return child
        if self._names_children and label != CHILDREN and self._key not in child:
            child = {self._key: f"{text_of(parent.get(self._key))}/{label}#{number}", **child}
        return self.document(child)

    def _stored_name(self, name: str) -> str:
        is_renamed = name not in self._in_index and with_plain_name(name) in self._in_index
        return with_plain_name(name) if is_renamed else name


def form_of_given(field: Field | None) -> Form:
    """A rebuild takes `"007"` that has become 7 for a loss. Here it is how Solr stores that."""
    if field and field.kind == "text" and field.has("stored"):
        return form_for(None)  # a place or a shape comes back as it was written
    form = form_for(field)
    if field and field.kind == "date":
        return partial(_date_form, form)
    if not (field and field.kind in ("int", "long", "float", "double")):
        return form

    def without_zeros(value: Any) -> Any:
        if type(value) is list:
            return list(map(without_zeros, value))
        return _LEADING_ZEROS.sub(r"\1", value) if type(value) is str else value

    return lambda value: form(without_zeros(value))


def _date_form(form: Form, value: Any) -> list[Any] | None:
    """What is no date to us differs from any, so that a sync sends it and Solr judges it."""
    stored = form(value)
    return [str(value)] if stored is UNKNOWN and "NOW" not in str(value) else stored


def _texts_in(processor: Processor, *settings: str) -> set[str]:
    members = (member for each in settings for member in as_list(processor.get(each)))
    return {str(member) for member in members if isinstance(member, str | int | float)}
