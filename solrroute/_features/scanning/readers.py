"""The ways to read one shard, each in the order of its ids."""

import math
from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus
from operator import eq, gt
from typing import Any

from solrroute._engine.options import Options
from solrroute._engine.request import HandlerRequest
from solrroute._engine.task import Attempt
from solrroute._engine.verdicts import Kind, Verdict, distrust_origin, is_partial
from solrroute._features.scanning.copied_values import Spelling
from solrroute._features.scanning.layout import Layout, Tally
from solrroute._features.scanning.position import Part, ScanPage
from solrroute._features.scanning.rows import RowReader
from solrroute._features.scanning.trees import orphaned, refuse_twins
from solrroute._model.schema import ROOT, VERSION
from solrroute.errors import ServerError

_FIRST_ROWS, _FEWEST_ROWS, _MOST_ROWS = 16, 100, 10_000
_GROWTH = 25
_PAGES_IN_A_TIMEOUT = 8
OVERSHOOT = 4  # how many times larger than planned a page may be

_TOO_LARGE = HTTPStatus.REQUEST_ENTITY_TOO_LARGE

_PARTIAL = Verdict(Kind.FAILED, status=200, message="a 200 with partial results")


class PageSize:
    """As many rows as fit in a number of bytes, and come well within the time-out."""

    def __init__(self, most_bytes: int, timeout: float | None) -> None:
        self.rows = _FIRST_ROWS
        self._bytes, self._seconds = most_bytes, (timeout or math.inf) / _PAGES_IN_A_TIMEOUT

    @property
    def max_bytes(self) -> int:
        """Documents can be far larger than those before them, so a reply past this is dropped."""
        return OVERSHOOT * self._bytes

    def learn(self, rows: int, attempt: Attempt, now: float) -> None:
        if rows:
            in_time = max(rows * self._seconds / max(now - attempt.sent_at, 0.001), _FEWEST_ROWS)
            in_bytes = rows * self._bytes / len(attempt.reply.body)
            self.rows = max(int(min(_GROWTH * self.rows, in_time, in_bytes, _MOST_ROWS)), 1)

    def shrink(self, verdict: Verdict) -> None:
        self.rows = max(self.rows // (8 if verdict.status == _TOO_LARGE else 2), 1)


class Pages:
    """Asks a search handler for the documents after the last id, a page at a time."""

    has_ended = False
    _rows_for_one_id = 1

    def __init__(
        self, layout: Layout, part: Part, after: Any, options: Options, page_bytes: int
    ) -> None:
        self.layout, self.part, self.after = layout, part, after
        self._options, self._page_bytes = options, page_bytes
        self._size = PageSize(page_bytes, options.seconds)

    def request(self) -> HandlerRequest:
        request = self.layout.page(self.after, max(self._size.rows, self._rows_for_one_id))
        can_shrink = self._size.rows > self._rows_for_one_id
        return replace(request, max_bytes=self._size.max_bytes) if can_shrink else request

    def next_part(self) -> Attempt | None:
        """If a reply is open, the attempt that reads on."""
        return None

    def reason_to_distrust(self, attempt: Attempt) -> Verdict | None:
        verdict = distrust_origin(self.layout.page(None, 0), attempt.reply, attempt.response)
        return verdict or (_PARTIAL if is_partial(attempt.reply, attempt.response) else None)

    def take(self, attempt: Attempt, now: float) -> ScanPage:
        documents, found = self._found(attempt)
        self._size.learn(len(documents), attempt, now)
        self.has_ended = len(documents) >= found
        if not (documents or self.has_ended):
            raise ServerError(f"Solr finds {found:,} more documents, but returns none.")
        ids = self._ids(documents)
        whole = len(ids) if self.has_ended else self._before_last_id(ids)
        self.after = ids[whole - 1] if whole else self.after
        return self._page(ids[:whole], documents[:whole])

    def after_failure(self, verdict: Verdict) -> "Pages":
        """The reader to go on with."""
        self._size.shrink(verdict)
        return self

    def can_ask_for_less(self, attempt: Attempt, verdict: Verdict) -> bool:
        return verdict.status == _TOO_LARGE and bool(attempt.request.max_bytes)

    def close(self) -> None:
        pass

    def _found(self, attempt: Attempt) -> tuple[list[dict[str, Any]], int]:
        response = self._options.decode(attempt.reply.body, attempt.response)
        if "response" not in response:
            raise ServerError(f"Solr's /{self.layout.search.handler} gives no list of documents.")
        documents = response["response"]["docs"]
        for document in documents if self.layout.adds_score else ():
            document.pop("score", None)
        return documents, response["response"]["numFound"]

    def _ids(self, documents: Sequence[dict[str, Any]]) -> list[Any]:
        """A handler's invariants can undo the order that the position rests on."""
        ids: list[Any] = [document.get(self.layout.key) for document in documents]
        is_past = self.after is None or isinstance(self.after, list) or not ids
        if None in ids or any(map(gt, ids, ids[1:])) or not (is_past or ids[0] > self.after):
            raise ServerError(
                f"Solr's /{self.layout.search.handler} does not return the documents with their "
                f"{self.layout.key!r}, in order of it."
            )
        return ids

    def _before_last_id(self, ids: list[Any]) -> int:
        """The last id is left for the next page, as more documents may have it too."""
        if len(ids) == 1:  # it is too large to be read twice; the count at the end would tell
            return 1
        whole = ids.index(ids[-1])
        self._rows_for_one_id = 1 if whole else 2 * max(len(ids), self._rows_for_one_id)
        if self._rows_for_one_id > 2 * _MOST_ROWS:
            raise ServerError(
                f"More documents have the id {ids[0]!r} than fit in a page, and a scan goes by "
                "ids. If they are children, leave them out with a filter, or use reindexable=True."
            )
        return whole

    def _page(
        self, ids: list[Any], documents: list[dict[str, Any]], next_id: Any = None
    ) -> ScanPage:
        layout, documents = self.layout, self.layout.fields.trimmed(documents)
        if layout.selection.reindexable:
            return self._trees_page([(id_, [d]) for id_, d in zip(ids, documents, strict=True)])
        for document in () if layout.selection.includes(layout.key) else documents:
            del document[layout.key]
        page, following = ScanPage(self.part, ids, documents), [*ids[1:], next_id]
        if any(map(eq, ids, following)):
            page.places = [[a] if a == b else a for a, b in zip(ids, following, strict=True)]
        return page

    def _trees_page(self, blocks: Sequence[tuple[Any, list[dict[str, Any]]]]) -> ScanPage:
        ids = [id_ for id_, _ in blocks]
        refuse_twins(ids)
        spellings: list[Spelling] = []
        versions = [[int(member.get(VERSION, 0)) for member in block] for _, block in blocks]
        documents = [self.layout.trees.tree(block, spellings) for _, block in blocks]
        return ScanPage(self.part, ids, documents, versions, spellings=spellings)


class Count(Pages):
    tally = Tally(0, None)

    def request(self) -> HandlerRequest:
        return self.layout.count(self.after)

    def take(self, attempt: Attempt, now: float) -> ScanPage:
        (latest, found), self.has_ended = self._found(attempt), True
        self.tally = Tally(found, latest[0].get(VERSION) if latest else None, attempt.node)
        return ScanPage(self.part)


class Trees(Pages):
    """Reads a page of ids, and then the trees of those that are roots, some at a time."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._members = PageSize(self._page_bytes, self._options.seconds)
        self._roots: list[Any] | None = None  # None while it is listing
        self._tree_size, self._listed_to, self._has_listed_all = 1.0, self.after, False

    def request(self) -> HandlerRequest:
        if self._roots is None:
            return super().request()
        roots, rows = self._next_roots(), 2 * max(self._members.rows, math.ceil(self._tree_size))
        request = self.layout.members(roots, rows, (self.after, self._end_of(roots)))
        return replace(request, max_bytes=self._members.max_bytes) if len(roots) > 1 else request

    def take(self, attempt: Attempt, now: float) -> ScanPage:
        if self._roots is not None:
            return self._take_trees(attempt, now)
        before, page = self.after, super().take(attempt, now)
        self.after, self._listed_to = before, self.after
        self._has_listed_all, self.has_ended = self.has_ended, False
        # With no roots, only a scan of everything has something to ask: whether there are orphans.
        has_span = self._has_listed_all or self._listed_to != before
        if not (self._roots or (has_span and self.layout.selection.is_everything)):
            self._finish_list()
        return page

    def after_failure(self, verdict: Verdict) -> Pages:
        (self._size if self._roots is None else self._members).shrink(verdict)
        return self

    def _next_roots(self) -> list[Any]:
        return (self._roots or [])[: max(int(self._members.rows / self._tree_size), 1)]

    def _end_of(self, roots: Sequence[Any]) -> Any:
        if len(roots) < len(self._roots or ()):
            return roots[-1]
        return None if self._has_listed_all else self._listed_to

    def _finish_list(self) -> None:
        self._roots, self.after, self.has_ended = None, self._listed_to, self._has_listed_all

    def _page(
        self, ids: list[Any], documents: list[dict[str, Any]], next_id: Any = None
    ) -> ScanPage:
        listed = zip(ids, documents, strict=True)
        self._roots = [id_ for id_, document in listed if document.get(ROOT, id_) == id_]
        refuse_twins(self._roots)
        return ScanPage(self.part)

    def _take_trees(self, attempt: Attempt, now: float) -> ScanPage:
        (members, found), roots = self._found(attempt), self._next_roots()
        count = max(len(roots), 1)
        if not (is_whole := len(members) >= found) and found <= self._tree_size * count:
            raise ServerError(f"Solr returns only {len(members):,} of {found:,} documents.")
        self._tree_size = max(found / count, 1)
        self._members.learn(len(members), attempt, now)
        if not is_whole:
            return ScanPage(self.part)
        self._roots = (self._roots or [])[len(roots) :]
        if self._roots:
            self.after = roots[-1]
        else:
            self._finish_list()
        key = self.layout.key
        blocks = self.layout.trees.blocks(self.layout.fields.trimmed(members))
        if self.layout.selection.is_everything:
            # A child with a root's id comes without its own root, which may be in another span.
            asked = set(roots)
            for root, block in blocks.items():
                if block[0][key] != root and any(each[key] not in asked for each in block):
                    raise orphaned(block[0][key], root)
        # One that is missing has been deleted since it was listed.
        whole = (id_ for id_ in roots if id_ in blocks and blocks[id_][0][key] == id_)
        return self._trees_page([(id_, blocks[id_]) for id_ in whole])


class Export(Pages):
    """Reads one reply of `/export`. After an error from Solr, pages take over."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._reply = RowReader(self._options.custom_decoder, self._options.max_reply_bytes)
        self._held: list[dict[str, Any]] = []  # the last row, until the next shows a repeated id

    def request(self) -> HandlerRequest:
        return self.layout.export(self.after)

    def next_part(self) -> Attempt | None:
        return self._reply.next_part()

    def reason_to_distrust(self, attempt: Attempt) -> Verdict | None:
        verdict, rows = self._reply.take(attempt), self._reply.rows
        if rows and "EXCEPTION" in rows[-1]:
            return Verdict(Kind.FAILED, status=200, message=f"{rows[-1]['EXCEPTION']}")
        return verdict

    def take(self, attempt: Attempt, now: float) -> ScanPage:
        reply, self.has_ended = self._reply, self._reply.has_ended
        if reply.has_ended and reply.count != reply.announced:
            raise ServerError(f"Solr exported {reply.count} of {reply.announced} documents.")
        ids = self._ids(rows := self._held + reply.rows)
        self._held = [rows.pop()] if rows and not self.has_ended else []
        next_id = ids.pop() if self._held else None
        page = self._page(ids, rows, next_id)
        self.after = (page.places or ids or [self.after])[-1]
        return page

    def after_failure(self, verdict: Verdict) -> Pages:
        self.close()
        kind = Pages if verdict.kind in (Kind.FAILED, Kind.REJECTED) else Export
        return kind(self.layout, self.part, self.after, self._options, self._page_bytes)

    def can_ask_for_less(self, attempt: Attempt, verdict: Verdict) -> bool:
        return True  # pages take over

    def close(self) -> None:
        self._reply.close()
