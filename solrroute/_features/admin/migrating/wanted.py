"""The fields that a class of documents needs, and whether a schema's field will do."""

import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Literal
from uuid import UUID

from solrroute import fields
from solrroute._model.document_classes import EXACT_SUFFIX, Member, classes_in, is_model, members_of
from solrroute._model.schema import Field
from solrroute.errors import ConfigurationError


@dataclass(frozen=True)
class Kind:
    """
    Attributes:
        words: What its values are, for a reason that a person reads.
        type_name: That of the field type which a new field gets.
        definition: That type's, for a schema that lacks it. Empty if it has to be there.
        classes: Those of the other field types that will do.
    """

    words: str
    type_name: str
    definition: Mapping[str, Any] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    has_doc_values: bool = True
    is_indexed: bool = True


def _plain(words: str, type_name: str, *classes: str, **more: Any) -> Kind:
    return Kind(words, type_name, {"class": f"solr.{classes[0]}"}, classes, **more)


_STRING = _plain("exact text", "string", "StrField")
_WHOLE = _plain(
    "whole numbers", "plong", "LongPointField", "IntPointField", "TrieLongField", "TrieIntField"
)
_FRACTION = _plain(
    "fractions",
    "pdouble",
    "DoublePointField",
    "FloatPointField",
    "TrieDoubleField",
    "TrieFloatField",
)
_DATE = _plain("dates", "pdate", "DatePointField", "TrieDateField")
_LOCATION = _plain("places", "location", "LatLonPointSpatialField")
# The first that a type is a subclass of applies.
_KINDS: dict[type, Kind] = {
    bool: _plain("booleans", "boolean", "BoolField"),
    int: _WHOLE,
    float: _FRACTION,
    str: _STRING,
    Decimal: _plain("decimals", "pdouble", "DoublePointField", "TrieDoubleField"),
    datetime: _DATE,
    date: _DATE,
    UUID: _plain("UUIDs", "string", "StrField", "UUIDField"),
    bytes: _plain("bytes", "binary", "BinaryField", has_doc_values=False, is_indexed=False),
}


@dataclass(frozen=True)
class Wanted:
    name: str
    kind: Kind
    is_list: bool

    @property
    def definition(self) -> dict[str, Any]:
        kind = self.kind
        flags = {"indexed": kind.is_indexed, "stored": True, "multiValued": self.is_list}
        return {
            "name": self.name,
            "type": kind.type_name,
            **flags,
            "docValues": kind.has_doc_values,
        }

    def why_unfit(self, held: Field) -> str:
        """Empty if that field will do."""
        kind, properties = self.kind, held.properties
        settings = {n: v for n, v in kind.definition.items() if n != "class"}
        is_alike = held.solr_class in kind.classes and all(
            str(properties.get(name, _DEFAULTS.get(name))).lower() == str(value)
            for name, value in settings.items()
        )
        if not (is_alike or (not kind.classes and properties["type"] == kind.type_name)):
            return f"it is {properties['type']}, and the class has {kind.words}"
        if held.has("multiValued") != self.is_list:
            return (
                "it takes only one value"
                if self.is_list
                else "it is a list, and the class has one value"
            )
        if not (held.has("stored") or (held.comes_unasked and not self.is_list)):
            return "it is not stored, so its values would not come back as they were given"
        if kind.is_indexed and not (
            held.has("indexed") or (kind.has_doc_values and held.has("docValues"))
        ):
            return "it cannot be searched"
        if kind.has_doc_values and not held.can_be_counted:
            return "it has no docValues, which sorting and facets need"
        return ""


_DEFAULTS = {"similarityFunction": "euclidean"}


def wanted_by(kind: type, types: Mapping[str, Mapping[str, Any]]) -> dict[str, Wanted]:
    """Also those of its children. `types` are the schema's, by name."""
    found: dict[str, Wanted] = {}
    for owner in classes_in(kind):
        for member in members_of(owner):
            own = (
                [Wanted(member.name + EXACT_SUFFIX, _STRING, False)]
                if member.may_be_inexact
                else []
            )
            if not member.child:
                own.insert(0, _wanted(owner, member, types))
            for each in own:
                if found.setdefault(each.name, each) != each:
                    raise ConfigurationError(
                        f"{each.name!r} has two types in {kind.__name__} and its children, which "
                        "share one schema. Rename one."
                    )
    return found


def _wanted(owner: type, member: Member, types: Mapping[str, Mapping[str, Any]]) -> Wanted:
    where = f"{owner.__name__}.{member.attribute}"
    if member.name == "score":
        raise ConfigurationError(
            f"{where} would be taken for a search's score. Give it another name with fields.Name."
        )
    for mark in member.marks:
        if isinstance(mark, fields.Vector):
            size, how = mark.dimensions, mark.similarity
            settings = {
                "class": "solr.DenseVectorField",
                "vectorDimension": size,
                "similarityFunction": how,
            }
            words = f"vectors of {size} numbers, compared by {how}"
            kind = Kind(words, f"vector_{size}_{how}", settings, ("DenseVectorField",), False)
            return Wanted(member.name, kind, False)
        if isinstance(mark, fields.Location):
            return Wanted(member.name, _LOCATION, member.is_list)
        if isinstance(mark, fields.Text | fields.Type):
            name = mark.type if isinstance(mark, fields.Text) else mark.name
            if name not in types:
                raise ConfigurationError(
                    f"{where} is of the field type {name!r}, which the schema lacks."
                )
            of_type = Field(types[name])
            has_doc_values = of_type.has("docValues") or of_type.kind not in (
                "text",
                "binary",
                "vector",
            )
            return Wanted(
                member.name, Kind(name, name, has_doc_values=has_doc_values), member.is_list
            )
    hint = _type_of_values(member.item)
    if isinstance(hint, type) and hint.__name__ == "NaiveDatetime":
        raise ConfigurationError(f"{where} could not be read back, as Solr's dates are in UTC.")
    if isinstance(hint, type):
        for python_type, kind in _KINDS.items():
            if issubclass(hint, python_type):
                return Wanted(member.name, kind, member.is_list)
        if is_model(owner) and hint.__module__.startswith("pydantic"):  # such as a URL
            return Wanted(member.name, _STRING, member.is_list)
    raise ConfigurationError(
        f"{where} is of the type {member.item!r}, for which Solr has no field. Mark it with "
        "fields.Type, or if it holds child documents, give them a class."
    )


def _type_of_values(hint: Any) -> Any:
    """An enum or a literal is stored as its values are."""
    if isinstance(hint, type) and issubclass(hint, Enum):
        kinds = {type(each.value) for each in hint}
    elif typing.get_origin(hint) is Literal:
        kinds = set(map(type, typing.get_args(hint)))
    else:
        return hint
    return kinds.pop() if len(kinds) == 1 else None
