"""The requests with which one collection is scanned."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._features.scanning.fields import can_export
from solrroute._features.scanning.position import Part
from solrroute._features.scanning.selection import Selection
from solrroute._features.scanning.trees import TreeBuilder
from solrroute._features.schema.field_lists import FieldList
from solrroute._model.schema import NEST_PATH, ROOT, VERSION, Schema, is_identifier
from solrroute._model.syntax import local, quoted, with_separator
from solrroute._model.values import as_list, pairs
from solrroute.errors import ConfigurationError

EVERYTHING = {"q": "*:*", "defType": "lucene"}
# These outrank a handler's defaults, which could cut a page short or make it costly.
PLAIN_AND_WHOLE = {
    **READABLE_REPLY,
    **dict.fromkeys(("group", "facet", "hl", "stats", "mlt", "spellcheck", "expand"), "false"),
    **dict.fromkeys(("indent", "shards.tolerant", "segmentTerminateEarly"), "false"),
    "enableElevation": "false",
    "echoParams": "none",
    "start": 0,
    "timeAllowed": -1,
    "minExactCount": 2**31 - 1,
}
# At this cost a filter applies after the query has chosen its documents, so it does not change
# which are nearest, or which a collapse keeps.
_LAST_FILTER = "{!frange cache=false cost=1000"


class Tally(NamedTuple):
    """If it is the same at two moments, the documents that match have not changed in between."""

    found: int
    latest_version: Any
    node: str = ""  # replicas show writes at different moments


@dataclass
class Layout:
    """
    Attributes:
        search: The handler, with the caller's parameters.
        schema: None if Solr would not show it.
        in_index: The names of the fields that have values, if they are needed.
        applied: The parameters with the handler's defaults, which `/export` would not know.
        everything: The query that this handler takes for every document.
        adds_score: Whether the handler appends the score to every `fl`.
        tallies: What each part had left when the scan began.
    """

    selection: Selection
    search: HandlerRequest
    key: str
    schema: Schema | None
    in_index: Collection[str] = ()
    applied: Mapping[str, Any] | None = None
    everything: Mapping[str, str] = dataclasses.field(default_factory=lambda: EVERYTHING)
    adds_score: bool = False
    tallies: dict[Part, Tally] = dataclasses.field(default_factory=dict)

    @property
    def known_schema(self) -> Schema:
        """A reindexable scan always has it."""
        assert self.schema
        return self.schema

    @cached_property
    def trees(self) -> TreeBuilder:
        return TreeBuilder(self.known_schema, self.key, self.in_index)

    @property
    def may_have_children(self) -> bool:
        return self.selection.reindexable and self._has(ROOT)

    @property
    def is_exportable(self) -> bool:
        if self.selection.reindexable or not (self.schema and self.selection.fields):
            return False
        return can_export(self._entries, self.schema)

    @cached_property
    def fields(self) -> FieldList:
        return FieldList(self._entries, self.schema)

    def for_all(self, *, only_roots: bool) -> "Layout":
        """For counting, without the caller's query."""
        selection = replace(self.selection, reindexable=only_roots)
        return replace(self, selection=selection, search=self._of_all({"fq": ["*:*"]}))

    def count(self, after: Any) -> HandlerRequest:
        """Its one document is the latest, if Solr can tell which that is."""
        filters = []
        if self.may_have_children and self.root_fields:
            is_root = f"or(not(exists({ROOT})),eq({ROOT},field({local(self.key)})))"
            filters.append(f"{_LAST_FILTER} l=1}}{is_root}")
        request = self._ordered(after, 0, [VERSION], *filters)
        latest = {"rows": 1, "sort": f"{VERSION} desc"}
        return request.with_params(latest) if self._sorts_by_version else request

    def page(self, after: Any, rows: int) -> HandlerRequest:
        """If documents may have children, it has only what is needed to ask for their trees."""
        if not self.may_have_children:
            return self._ordered(after, rows, self.fields.asked)
        return self._ordered(
            after, rows, [*FieldList([self.key], self.schema).asked, *self.root_fields]
        )

    def members(self, roots: Sequence[Any], rows: int, span: tuple[Any, Any]) -> HandlerRequest:
        """Whole trees, from one searcher.

        A scan of everything also asks for the children of any other id in the `span`, which goes
        from after one id up to another. Those have no root to be listed by.
        """
        separator, joined = with_separator(list(map(str, roots)))
        terms = "{!terms separator=$separator v=$roots f=%s}"
        low, high = ("*" if each is None else quoted(each) for each in span)
        in_span = f"{{!lucene v={local(f'{ROOT}:{{{low} TO {high}]')}}}"
        params = {
            "fq": "{!bool cache=false should=$as_member should=$as_itself}",
            "as_member": in_span if self.selection.is_everything else terms % ROOT,
            "as_itself": terms % local(self.key),  # one that was indexed without a `_root_`
            "roots": joined or separator,
            "separator": separator,
        }
        order = {"sort": "_docid_ asc", "rows": rows, "fl": self.fields.asked}
        return self._of_all(params | order if roots else params | order | {"fq": in_span})

    def oldest(self, queries: Sequence[str]) -> HandlerRequest:
        """For each query, a group with the oldest document that it matches."""
        order = self._order_of_age("asc")
        params = {"group": "true", "group.query": queries, "group.limit": 1, "group.offset": 0}
        params |= {"group.main": "false", "group.format": "grouped", "group.sort": order}
        # Children are found by no query of the caller's, so only a rebuild's filter is kept.
        own = self.search.params if self.selection.is_recent else {"fq": "*:*"}
        return self._of_all({**own, **params, "sort": order, "fl": self._all_fields})

    def by_age(self, query: str, direction: str, rows: int) -> HandlerRequest:
        order = self._order_of_age(direction)
        return self._of_all({"fq": query, "sort": order, "rows": rows, "fl": self._all_fields})

    def counts(self, queries: Sequence[str]) -> HandlerRequest:
        """How many documents each query matches. Children count."""
        return self._of_all({"fq": "*:*", "rows": 0, "facet": "true", "facet.query": queries})

    def ids(self, versions: tuple[int, int] | None, after: Any, rows: int) -> HandlerRequest:
        """The ids and roots of all documents and children, or of those in a range of versions."""
        filters = [
            f"{VERSION}:[{versions[0]} TO {versions[1]}]" if versions else "*:*",
            *self._after(after),
        ]
        fields = [*FieldList([self.key], self.schema).asked, *self.root_fields]
        return self._of_all({"fq": filters, "sort": self._order, "rows": rows, "fl": fields})

    def counts_of_versions(self, ranges: Sequence[tuple[int, int]]) -> HandlerRequest:
        """How many documents each of some adjoining ranges has. `counts_in` reads the response."""
        if self.known_schema.declared[VERSION].has("indexed"):
            return self.counts([f"{VERSION}:[{low} TO {high}]" for low, high in ranges])
        # Each query would go through the docValues of all documents. This does so once.
        within = f"{{!cache=false}}{VERSION}:[{ranges[0][0]} TO {ranges[-1][1]}]"
        sets = [f"[{low},{high}]" for low, high in ranges]
        facet = {"facet": "true", "facet.interval": VERSION, "facet.interval.set": sets}
        return self._of_all({"fq": within, "rows": 0, **facet})

    def words(self, names: Sequence[str], most: int, by: str = "index") -> HandlerRequest:
        terms = {"terms": "true", "terms.fl": names, "terms.limit": most, "terms.sort": by}
        return self._of_all({"rows": 0, **terms})

    def export(self, after: Any) -> HandlerRequest:
        assert self.applied is not None
        filters = [*listed(self.applied, "fq"), *self._after(after)]
        ours = {"fq": filters, "fl": ",".join(self._entries), "sort": self._order, "rows": ()}
        params = {**self.applied, **PLAIN_AND_WHOLE, **ours, "json.wrf": ()}
        return HandlerRequest("POST", "export", params, in_parts=True)

    @cached_property
    def _entries(self) -> list[str]:
        entries = [*(self.selection.fields or ["*"]), self.key]
        if self.selection.reindexable and (schema := self.schema):
            # No glob takes in a field that is only docValues and not marked as stored.
            wanted = filter(self.selection.includes, [*sorted(self.in_index), *schema.names])
            found = ((name, schema.field(name)) for name in wanted if schema.comes_back(name))
            hidden = [name for name, field in found if field and field.is_hidden]
            entries += [*hidden, *filter(self._has, [VERSION, NEST_PATH]), *self.root_fields]
        return list(dict.fromkeys(entries))

    @property
    def _all_fields(self) -> list[str]:
        return replace(self, selection=replace(self.selection, fields=None)).fields.asked

    def _order_of_age(self, direction: str) -> str:
        return f"{VERSION if self._sorts_by_version else '_docid_'} {direction}"

    @property
    def _order(self) -> str:
        return f"{self.key if is_identifier(self.key) else f'field({local(self.key)})'} asc"

    @property
    def _sorts_by_version(self) -> bool:
        return bool(self.schema and (f := self.schema.field(VERSION)) and f.has("docValues"))

    def _of_all(self, params: Mapping[str, Any]) -> HandlerRequest:
        kept = {n: self.search.params.get(n, ()) for n in ("distrib", "qt", "rq")}
        ours = {**self.everything, **kept, **PLAIN_AND_WHOLE, "expandMacros": "false"}
        return HandlerRequest("POST", self.search.handler, ours | dict(params))

    @property
    def root_fields(self) -> list[str]:
        """How to ask for `_root_`, if there is a way."""
        if not (self.schema and (field := self.schema.field(ROOT)) and self._has(ROOT)):
            return []
        if field.has("docValues"):
            return [ROOT]
        return [f"{ROOT}:field({ROOT})"] if field.has("uninvertible") else []

    def _has(self, name: str) -> bool:
        return bool(self.schema and name in self.schema.names)

    def _ordered(self, after: Any, rows: int, fields: list[str], *filters: str) -> HandlerRequest:
        if self.selection.reindexable and self._has(NEST_PATH):
            filters += (f"*:* -{NEST_PATH}:*",)
        fq = [*self.search.params.get("fq", ()), *filters, *self._after(after)]
        order = {"fq": fq, "sort": self._order, "rows": rows, "fl": fields}
        return self.search.with_params({**PLAIN_AND_WHOLE, **order})

    def _after(self, id_: Any) -> list[str]:
        if id_ is None:
            return []
        if isinstance(id_, list):
            raise ConfigurationError(
                f"The scan stopped among several documents with the id {id_[0]!r}, and cannot tell "
                "which of them are left. Begin again. If they are children, use reindexable=True."
            )
        return [f"{_LAST_FILTER} incl=false l={local(str(id_))}}}field({local(self.key)})"]


def counts_in(response: Mapping[str, Any], ranges: Sequence[tuple[int, int]]) -> list[int]:
    facets = response["facet_counts"]
    if intervals := facets.get("facet_intervals", {}).get(VERSION):
        return [intervals[f"[{low},{high}]"] for low, high in ranges]
    return [facets["facet_queries"][f"{VERSION}:[{low} TO {high}]"] for low, high in ranges]


def words_in(response: Mapping[str, Any], name: str) -> dict[str, int]:
    """For the response to `Layout.words`: each word in order, and how many documents have it."""
    return dict(pairs(response.get("terms", {}).get(name, ())))


def listed(echoed: Mapping[str, Any], name: str) -> list[str]:
    return as_list(echoed.get(name, []))
