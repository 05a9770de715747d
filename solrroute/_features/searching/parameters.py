"""Python's values as the parameters of a request."""

from collections.abc import Mapping
from datetime import date
from enum import Enum
from typing import Any

import orjson

from solrroute._model.values import is_many, plain, scalar
from solrroute.errors import ConfigurationError
from solrroute.query import Query, has, with_filters

_NEED_NO_CHANGE = frozenset({str, int, float, bytes})
# The parameters of Solr's edismax.
_SET_BY_TEXT = frozenset({"mm", "mm.autoRelax", "qf", "uf", "sow", "lowercaseOperators", "q.alt"})
_PASSED_TO_TEXT = frozenset(
    {"pf", "pf2", "pf3", "ps", "ps2", "ps3", "qs", "tie", "bq", "bf", "boost"}
)


def as_parameters(params: Mapping[str, Any]) -> Mapping[str, Any]:
    """None is left out, a date is written as Solr writes it, and a mapping becomes JSON."""
    if _NEED_NO_CHANGE.issuperset(map(type, params.values())):
        return params
    written = {
        name: value if type(value) in _NEED_NO_CHANGE else _written(value)
        for name, value in params.items()
        if value is not None
    }
    if isinstance(query := params.get("q"), Query):
        # A handler's default parser would take its syntax for words.
        filters = [fq] if isinstance(fq := written.get("fq", []), str) else fq
        if not has(query, "raw"):
            refuse_overridden(query, params)
        written |= {"q": with_filters(query, filter(None, filters)), "defType": "lucene"}
    return written


def refuse_overridden(query: Query, params: Mapping[str, Any]) -> None:
    """For a query without Solr's own syntax, which could refer to any parameter."""
    idle = _SET_BY_TEXT if has(query, "text") else _SET_BY_TEXT | _PASSED_TO_TEXT
    ignored = sorted(name for name in idle & params.keys() if params[name] is not None)
    ignored += ["defType"] if params.get("defType") not in (None, "lucene") else []
    if ignored:
        raise ConfigurationError(
            f"{', '.join(ignored)} would have no effect, as the query says for itself how it is "
            "read. See the arguments of text(), or use raw()."
        )


def _written(value: Any) -> Any:
    if type(value) is str or isinstance(value, Query):
        return str(value)
    if isinstance(value, Enum):
        return _written(value.value)
    if isinstance(value, Mapping):
        return orjson.dumps(_as_json(value)).decode()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, date):
        return scalar(value)
    return [_written(each) for each in value if each is not None] if is_many(value) else value


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _as_json(each) for name, each in value.items() if each is not None}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    return str(value) if isinstance(value, Query) else plain(value)
