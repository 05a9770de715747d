"""What a collection's solrconfig.xml does to requests, as the Config API shows it."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

_KINDS = ("defaults", "appends", "invariants")  # each outranks those before it
# These take an update and do not store it, with no error or with one that names only its id.
_DROPS_UPDATES = re.compile("DocBasedVersion|SkipExisting|Tolerant|Script|IgnoreLarge")


class SolrConfig:
    def __init__(self, config: Mapping[str, Any]) -> None:
        """`config` is empty if Solr withholds it."""
        self._handlers, self._shared = (
            config.get("requestHandler", {}),
            config.get("initParams", []),
        )
        processors = config.get("updateRequestProcessorChain"), config.get("updateProcessor")
        self.may_drop_updates = bool(_DROPS_UPDATES.search(str(processors)))
        self._params: dict[str, dict[str, str]] = {}

    def params_of(self, path: str) -> Mapping[str, str]:
        """Those that the handler at a path such as `/select` adds to a request."""
        if path not in self._params and (handler := self._handlers.get(path)):
            groups = [each for each in self._shared if _applies(each, path, handler)]
            layers = [group.get(kind) for kind in _KINDS for group in (*groups, handler)]
            layers.append(handler.get("_effectiveParams_"))  # with those of its `useParams`
            given = (layer.items() for layer in layers if isinstance(layer, dict))
            self._params[path] = {name: _text(value) for each in given for name, value in each}
        return self._params.get(path, {})


def _applies(group: Mapping[str, Any], path: str, handler: Mapping[str, Any]) -> bool:
    """For a group of `initParams`."""
    if group.get("name") in str(handler.get("initParams", "")).split(","):
        return True
    patterns = [each.strip() for each in str(group.get("path", "")).split(",")]
    return any(fnmatchcase(path, each) or each == f"{path}/**" for each in patterns)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
