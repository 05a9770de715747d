"""What a collection's index really holds, which can differ from its schema."""

import re
from collections import defaultdict

from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._features.searching.one_core import ask_each
from solrroute._model.schema import Field

_SEGMENTS = HandlerRequest("GET", "admin/segments", {**READABLE_REPLY, "fieldInfo": "true"})
# That lists only segments with a hard commit. This has the names in the others too.
_NAMES = HandlerRequest("GET", "admin/luke", {**READABLE_REPLY, "numTerms": 0})

# Whether it has terms, the kind of its docValues, and the bytes of a point.
_FLAGS = re.compile(r"(?P<terms>.)(?:D(?P<doc_values>...)|----)[^:]*(?::\d+:\d+:(?P<bytes>\d+))?")
_BYTES = {"int": 4, "float": 4, "long": 8, "double": 8, "date": 8}


def fields_held(context: Context) -> Operation[dict[str, set[str]]]:
    """For each field that some replica has, its flags in the segments."""
    held = defaultdict[str, set[str]](set)
    for answer in (yield from ask_each(context, _NAMES, every_replica=True)):
        for name in answer.response["fields"]:
            held.setdefault(name, set())
    for answer in (yield from ask_each(context.with_new_deadline(), _SEGMENTS, every_replica=True)):
        for segment in answer.response.get("segments", {}).values():
            for name, described in segment.get("fields", {}).items():
                held[name].add(described["flags"])
    return dict(held)


def how_it_differs(field: Field, flags: set[str]) -> str:
    """Empty if the segments have the field as the schema does, as far as flags tell."""
    is_point = field.solr_class.endswith("PointField")
    if not (is_point or field.solr_class in ("StrField", "BoolField", "TextField")):
        return ""
    single, several = ("num", "srn") if is_point else ("srt", "srs")
    doc_values = (
        (several if field.has("multiValued") else single) if field.has("docValues") else None
    )
    point_bytes = str(_BYTES[field.kind]) if is_point and field.has("indexed") else None
    for found in filter(None, map(_FLAGS.match, sorted(flags))):
        if found["doc_values"] != doc_values:
            return "other docValues"
        if found["bytes"] != point_bytes:
            return "numbers of another size"
        if (found["terms"] == "I") != (field.has("indexed") and not is_point):
            return "another kind of index"
    return ""
