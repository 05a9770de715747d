"""The scans with which a job reads a collection."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from solrroute._engine.job import Job
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._features.scanning import operations as scanning
from solrroute._features.scanning.layout import Layout, words_in
from solrroute._features.scanning.position import Position, ScanPage
from solrroute._features.scanning.selection import Selection
from solrroute._features.searching.one_core import ask_each_shard
from solrroute._features.writing import operations as writing
from solrroute._model.schema import ROOT, VERSION
from solrroute._model.syntax import with_separator
from solrroute.errors import RejectedError

ANY_FIELD = ("*",)

_EVERYTHING = {"q": ["*:*"], "defType": ["lucene"]}


@dataclass
class Reader:
    """
    Attributes:
        may_lose: The fields whose values need not come.
        layout: That of the latest reading of whole documents.
        total: How many documents the latest reading set out to give.
    """

    job: Job
    name: str
    may_lose: tuple[str, ...]
    leaders_only: bool = False

    def __post_init__(self) -> None:
        """Raises if a copy would lose values."""
        self.layout: Layout
        self.total = 0
        self._begin(self._everything)

    def everything(self) -> Iterator[ScanPage]:
        return self.pages(self._everything)

    def with_ids(self, ids: Sequence[str]) -> Iterator[ScanPage]:
        """For documents that were written since the job began."""
        how: Any = {"leaders_only": True, "is_recent": True}
        return self.pages(Selection(self._among(ids), None, True, may_lose=self.may_lose, **how))

    def versions(self, ids: Sequence[str] | None = None) -> Iterator[list[tuple[str, int, str]]]:
        """For each member of all trees, or of these, a page at a time: root, version and shard."""
        layout = self.layout
        # Unless Solr can name each document's root, the trees have to be put together.
        needs_trees = layout.may_have_children and layout.root_fields != [ROOT]
        fields = (layout.key,) if needs_trees else (VERSION, *layout.root_fields)
        params = _EVERYTHING
        if ids is not None:
            params = self._among(ids, with_children=layout.may_have_children and not needs_trees)
        for page in self.pages(Selection(params, fields, needs_trees, True, ANY_FIELD)):
            shard = page.part.shard
            if needs_trees:
                trees = zip(map(str, page.ids), page.versions, strict=True)
                yield [(id_, version, shard) for id_, versions in trees for version in versions]
            else:
                members = zip(page.ids, page.documents, strict=True)
                yield [(str(each.get(ROOT, id_)), each[VERSION], shard) for id_, each in members]

    def count_roots(self) -> int:
        parts = self.layout.tallies
        layouts = {part.collection: self.layout for part in parts}
        return self.job.run(scanning.count_all, self.name, layouts, parts, only_roots=True)

    def has_only_roots(self) -> bool:
        """False also where Solr cannot tell."""
        if not self.layout.may_have_children:
            return True
        return bool(self.layout.root_fields) and [self.count_roots()] == self.counts(["*:*"])

    def counts(self, queries: Sequence[str]) -> list[int]:
        replies = self.job.run(ask_each_shard, self.name, self.layout.counts(queries))
        shards = [reply["facet_counts"]["facet_queries"] for reply in replies]
        return [sum(shard[query] for shard in shards) for query in queries]

    def words(self, name: str, most: int) -> Counter[str]:
        """The first words in each shard's index, and how many have each, deleted or not."""
        replies = self.job.run(ask_each_shard, self.name, self.layout.words([name], most))
        return sum((Counter(words_in(reply, name)) for reply in replies), Counter())

    def pages(self, selection: Selection) -> Iterator[ScanPage]:
        return self.job.stream(scanning.read, self.name, selection, *self._begin(selection))

    def _among(self, ids: Sequence[str], *, with_children: bool = False) -> dict[str, list[str]]:
        separator, joined = with_separator(ids)
        terms = "{!terms f=%s separator=$separator v=$changed}"
        params = {"separator": separator, "changed": joined, "expandMacros": "false"}
        params |= {"key": self.layout.key, "fq": terms % "$key"}
        if with_children:
            either = "{!bool cache=false should=$as_itself should=$as_member}"
            params |= {"fq": either, "as_itself": params["fq"], "as_member": terms % ROOT}
        return _EVERYTHING | {name: [value] for name, value in params.items()}

    @property
    def _everything(self) -> Selection:
        return Selection(_EVERYTHING, None, True, self.leaders_only, self.may_lose)

    def _begin(self, selection: Selection) -> tuple[Position, scanning.Layouts]:
        position = Position("", 0, {})
        layouts = self.job.run(scanning.begin, self.name, selection, position)
        self.total = position.total or 0
        if selection.fields is None:
            [self.layout] = layouts.values()
        return position, layouts


def show_writes(job: Job, name: str) -> None:
    """If Solr refuses to commit, what stays hidden is found later, by its version."""
    with contextlib.suppress(RejectedError):
        job.run(writing.commit, name, softCommit=True)


def has_update_log(context: Context) -> Operation[bool]:
    query = HandlerRequest("GET", "get", {**READABLE_REPLY, "getVersions": 1})
    return all("versions" in each for each in (yield from ask_each_shard(context, query)))
