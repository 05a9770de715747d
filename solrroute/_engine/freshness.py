"""Has Solr check the snapshot that a request was routed by.

A request that names a core or a shard is only as right as our state. Two parameters make Solr say
what its own state is, at no cost: `_stateVer_` gives the version of a collection's state, and
`collection`, when echoed, has a name resolved to its collections.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from solrroute._engine.request import HandlerRequest
from solrroute._engine.task import Attempt
from solrroute._engine.verdicts import Kind, Verdict
from solrroute._model.state import Snapshot, ignoring_aliases, members, plain_name

BEHIND = Verdict(Kind.UNANSWERED, message="Solr's state of the cluster differs from ours")


def with_state_check(
    query: HandlerRequest, name: str, collection: str, state: Snapshot
) -> HandlerRequest:
    """For a request to a core of `collection`, which `name` leads to in `state`."""
    asked = {} if name == ignoring_aliases(collection) else {"collection": name}
    if (version := state.versions.get(collection)) is not None:
        # The first makes a node that lags catch up. The second is never current, so Solr always
        # adds its version, which also marks a reply that would otherwise be empty.
        asked["_stateVer_"] = f"{collection}:{version}|{collection}:-1"
    params = {key: value for key, value in query.params.items() if key != "collection"}
    params |= {"omitHeader": "false", "echoParams": "all"}
    return replace(query, params=params, url_params=asked)


def alias_differs(name: str, attempt: Attempt) -> bool:
    """Solr also resolves the name of a core's own collection, so that one's echo tells nothing."""
    resolved = echoed(attempt.response, "collection") if plain_name(name) == name else ""
    return bool(resolved) and set(resolved.split(",")) != set(members(name, attempt.state.aliases))


def version_differs(attempt: Attempt) -> bool:
    ours = attempt.state.versions.get(attempt.collection)
    return bool(attempt.response.get("_stateVer_", {}).get(attempt.collection, ours) != ours)


def echoed(response: Mapping[str, Any], name: str) -> str:
    """A parameter as Solr applied it, after `echoParams=all`; empty if it does not say."""
    value = response.get("responseHeader", {}).get("params", {}).get(name, "")
    return ",".join(value) if isinstance(value, list) else str(value)
