"""What the schema lets a scan do with the fields that it is asked for."""

import difflib
import re
from collections.abc import Collection, Iterable

from solrroute._features.scanning.selection import Selection
from solrroute._features.schema.field_lists import is_glob, is_name
from solrroute._model.schema import INTERNAL_FIELDS, Field, Schema
from solrroute.errors import ConfigurationError

_EXPORTED_ALIKE = re.compile(r"(Str|Bool|(Int|Long|Float|Double|Date)Point)Field")
_SUBFIELD_MARK = re.compile(r"(?=_\d+_|__)")
_ALL_RANKS = "_rank_"  # where the index has the values of every RankField


def check_names(selection: Selection, schema: Schema, key: str) -> None:
    """Solr leaves out a field that it cannot return, without a word."""
    if (field := schema.field(key)) and field.solr_class.endswith("TextField"):
        raise ConfigurationError(f"A scan goes by the order of {key!r}, which is analysed text.")
    for name in selection.fields or ():
        if not is_name(name, schema):
            if selection.reindexable:
                raise ConfigurationError(f"A reindexable scan takes only fields, not {name!r}.")
        elif is_glob(name):
            continue
        elif not (field := schema.field(name)):
            near = "".join(
                f" Is it {n!r}?" for n in difflib.get_close_matches(name, schema.names, 1)
            )
            raise ConfigurationError(f"The schema has no field {name!r}.{near}")
        elif not field.is_readable:
            raise ConfigurationError(
                f"{name!r} cannot be read: it is neither stored nor docValues."
            )


def can_export(names: Iterable[str], schema: Schema) -> bool:
    """Whether `/export` gives the values that a search does. It sorts lists, and drops repeats."""

    def is_alike(field: Field | None) -> bool:
        if not (field and field.has("docValues") and _EXPORTED_ALIKE.fullmatch(field.solr_class)):
            return False
        return not (field.has("multiValued") and field.has("stored"))

    return all(re.fullmatch(r"[^\W\d][\w.]*", n) and is_alike(schema.field(n)) for n in names)


def as_in_schema(in_index: Collection[str], schema: Schema) -> frozenset[str]:
    """The fields that may have values, given the names that Lucene has."""
    ranks = [n for n, field in schema.declared.items() if field.solr_class == "RankField"]
    return frozenset(in_index).union(ranks if _ALL_RANKS in in_index else ()) - {_ALL_RANKS}


def is_made_by_solr(name: str, schema: Schema, in_index: Collection[str]) -> bool:
    """Such as `_version_`, or the amount that Solr takes out of a price."""
    owners = (name[: mark.start()] for mark in _SUBFIELD_MARK.finditer(name))
    fields = (schema.field(owner) for owner in owners if owner in in_index)
    return name in INTERNAL_FIELDS or any(field and field.has_subfields for field in fields)
