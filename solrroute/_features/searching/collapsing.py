"""One result for each group. Solr collapses each shard alone, so no group may lie on two."""

from collections.abc import Sequence
from typing import Any

import orjson

from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import HandlerRequest
from solrroute._features.searching.prepared_queries import response_to, search_task
from solrroute._model.collection import Collection
from solrroute._model.schema import Schema
from solrroute._model.syntax import field_name, local
from solrroute._model.values import Document
from solrroute.errors import ConfigurationError
from solrroute.facets import COLLAPSE_TAG
from solrroute.query import any_of

GROUP = "solrroute_group"  # under which each document has its value

_GROUPS_CHECKED = 1000
_COLLAPSIBLE = (
    "StrField",
    "UUIDField",
    "IntPointField",
    "IntField",
    "FloatPointField",
    "FloatField",
)


def check_can_collapse(schema: Schema, name: str) -> None:
    field = schema.field(name)
    if field and (field.has("multiValued") or not field.solr_class.endswith(_COLLAPSIBLE)):
        raise ConfigurationError(
            f"Solr cannot collapse by {name!r}. It takes a field with one string, or one 32-bit "
            "number such as a pint."
        )


def collapsing_filter(field: str, order: str) -> str:
    """The first of a group in that order stands for it. A document without a value stands alone."""
    settings = f"field={field_name(field)} nullPolicy=expand sort={local(order)}"
    return f"{{!collapse tag={COLLAPSE_TAG} {settings}}}"


def group_sizes(
    context: Context,
    collections: Sequence[Collection],
    search: HandlerRequest,
    field: str,
    documents: dict[str, Document],
) -> Operation[dict[str, int]]:
    """For the documents of a page, by id. It raises if it finds a group on several shards."""
    values = [each[GROUP] for each in documents.values() if GROUP in each]
    domain = {"filter": str(any_of(field, values))}
    of_page = {"type": "terms", "field": field, "limit": -1, "domain": domain}
    facets: dict[str, Any] = {
        "sizes": {**of_page, "domain": {**domain, "excludeTags": COLLAPSE_TAG}}
    }
    if may_be_spread := not _are_together(collections, field):
        first = {"type": "terms", "field": field, "limit": _GROUPS_CHECKED, "sort": "index asc"}
        facets |= {"page": of_page, "first": first}
    ours = {"rows": "0", "hl": "false", "fl": "score", "json.facet": orjson.dumps(facets).decode()}
    yield from context.call(task := search_task(context, search.with_params(ours)))
    found = response_to(task).get("facets", {})
    counts = {
        n: {each["val"]: each["count"] for each in found.get(n, {}).get("buckets", ())}
        for n in facets
    }
    if may_be_spread:
        spread = [
            value for n in ("page", "first") for value, count in counts[n].items() if count > 1
        ]
        # With too many to check, there has to be some sign that they are placed on purpose.
        is_unchecked = len(counts["first"]) >= _GROUPS_CHECKED
        if spread or (
            is_unchecked and any("!" not in id_ for id_, d in documents.items() if GROUP in d)
        ):
            which = f"the group {spread[0]!r} lies" if spread else "groups may lie"
            raise ConfigurationError(
                f"Solr cannot collapse by {field!r}, as {which} on several shards. Begin each id "
                "with its group and an exclamation mark, or make that field the router.field."
            )
    return {id_: counts["sizes"].get(each.get(GROUP), 1) for id_, each in documents.items()}


def _are_together(collections: Sequence[Collection], field: str) -> bool:
    first = collections[0]
    return len(collections) == 1 and (len(first.active_shards) == 1 or first.router.field == field)
