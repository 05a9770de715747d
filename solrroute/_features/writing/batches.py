"""The task that gets a list of updates to their leaders and accounts for each one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from operator import attrgetter

from solrroute._engine.freshness import BEHIND
from solrroute._engine.request import JSON_HEADERS, HandlerRequest
from solrroute._engine.task import Attempt, Plan, PlanInput
from solrroute._engine.tasks.writes import Write, shards_being_made
from solrroute._engine.updates import (
    Unplaced,
    Update,
    UpdateStatus,
    alike,
    body_of,
    destination,
    mark,
    route_to,
)
from solrroute._engine.verdicts import Applied, Kind, Verdict, is_read_only
from solrroute._features.writing.receipts import Receipts, count_distinct
from solrroute._model.collection import Collection, Shard
from solrroute._model.schema import VERSION
from solrroute._model.solrconfig import SolrConfig
from solrroute._net.http.messages import Request

_FIRST_ERROR, _CONFLICT, _TOO_LARGE = 300, 409, 413

_is_repeatable = attrgetter("repeatable")

_SPLIT_MEANWHILE = Verdict(Kind.UNANSWERED, message="a 200 while the shard may have been split")

# After a bad update is found, requests grow back to full size by these steps.
_REGROWN_WINDOW = 128
_WINDOW_GROWTH = 8

# Some documents do draw a 500. Beyond this many on a shard with no success between them, it is the
# server that is at fault, as with a full disk.
MAX_SERVER_ERRORS_IN_A_ROW = 10

# For each shard. The batches of one stream share it while they look for bad updates.
ServerErrorCounts = Counter[str | None]


@dataclass(slots=True)
class _SplitCheck:
    """An empty request, whose reply has the version of the state."""

    request: Request
    awaited_by: Attempt | None = None  # the answer that counts only if that version is its own


class Batch(Write):
    """Splits by shard, again whenever the shards change, and keeps each id's updates in order.

    With `server_errors`, a bad update costs only itself: the batch sends fewer at a time until the
    bad one fails alone, and goes on with the rest.

    As a split takes effect, the parent can fail to pass an update to its successor, and a tolerant
    processor hides that. So its answer counts only once a second request finds the state unchanged.

    Attributes:
        _left: The updates that have no final status yet, in order.
        _sent: Those of the latest request. They are the first of `_left`.
        _window: The most that the next request may have.
        _blame: The status for `_sent` if it is one update, and its error turns out to be final.
            None if the error may be another update's.
        _split: How to find out whether the shard was split during the latest request, if it may be.
    """

    def __init__(
        self,
        name: str,
        query: HandlerRequest,
        updates: Sequence[Update],
        *,
        server_errors: ServerErrorCounts | None = None,
        owner: tuple[str, Shard] | None = None,
        everywhere: bool = False,
    ) -> None:
        """`owner` is the collection and shard that the updates are known to belong to.

        With `everywhere`, they are that shard's copies of deletes that go to every shard.
        """
        super().__init__(name, query)
        self._part = partial(Batch, name, query, server_errors=server_errors)
        self._left = updates
        self._server_errors, self._owner, self._everywhere = server_errors, owner, everywhere
        self._window, self._shard_name = len(updates), owner[1].name if owner else None
        if _makes_repeats_unsafe(query):
            for update in alike(updates):
                update.repeatable &= update.is_delete and not query.param("_version_")
        self._sent: Sequence[Update] = ()
        self._encoded: tuple[Sequence[Update], bytes] = (), b""
        self._blame: UpdateStatus | None = None
        self._split: _SplitCheck | None = None
        self._needs_config = len(updates) > 1 and count_distinct(updates) < len(updates)
        self._sends_each_id_once = False

    def keep_only(self, updates: Sequence[Update]) -> None:
        """For before it is first planned."""
        self._left = updates

    def needs_config(self, inputs: PlanInput) -> bool:
        return self._needs_config

    def take_config(self, config: SolrConfig) -> bool:
        added, self._needs_config = config.params_of(self.query.handler_path), False
        # Solr's reply names only ids, so it could not say which of two updates it has dropped.
        ignores_conflicts = "failOnVersionConflicts" in {**added, **self.query.params}
        self._sends_each_id_once = config.may_drop_updates or ignores_conflicts
        if not _makes_atomic(added):
            return False
        for update in self._left:
            update.repeatable &= update.is_delete
        count = len(self._left)
        self._left = [u for u in self._left if u.repeatable or u.status is not UpdateStatus.UNKNOWN]
        return len(self._left) < count

    def plan(self, inputs: PlanInput) -> Plan:
        self.is_preliminary = self._unconfirmed is not None
        if self._split and (first := self._split.awaited_by):
            return replace(first, request=self._split.request, updates=(), response={})
        self._split = None
        plan = super().plan(inputs) if self._left else ()
        if isinstance(plan, Attempt):
            plan.updates = self._sent
        return plan

    def plan_for(self, collections: tuple[Collection, ...], inputs: PlanInput) -> Plan:
        if self.name in inputs.state.routed_aliases:
            return self._forward(self._next_query(), collections, inputs)
        collection = collections[0]
        if self._owner and self._owner[0] == collection.name:
            shard = self._owner[1]
            owners = _successors(shard, collection)
            if [(each.name, each.range) for each in owners] == [(shard.name, shard.range)]:
                query = self._next_query()
                if self._everywhere:
                    query = query.with_params({"_route_": route_to(shard)})
                if owners[0].leader and (
                    inputs.state.is_stale or shards_being_made(shard, collection)
                ):
                    query.url_params = {"_stateVer_": f"{collection.name}:-1"}
                    self._split = _SplitCheck(replace(query, body=b"[]").to(owners[0].leader.core))
                return self._to_leader(query, collection, owners[0], inputs)
            if self._everywhere and owners:
                return self._copies(self._left, collection, owners)
        return self._by_shard(collection, inputs)

    def reason_to_distrust(self, attempt: Attempt, inputs: PlanInput) -> Verdict | None:
        if first := self._unconfirmed:
            is_same = attempt.response.get("_stateVer_") == first.response["_stateVer_"]
            return None if is_same else _SPLIT_MEANWHILE
        receipts = self._receipts(attempt)
        is_detour = receipts.show_forwarding and not attempt.forwards  # our state is behind
        attempt.forwards |= is_detour
        if verdict := super().reason_to_distrust(attempt, inputs):
            return verdict
        if is_detour and self._everywhere:
            return BEHIND  # after a split, it has reached only one of the new shards
        # A tolerant processor swallows the errors of a forward, and of a leader that was deposed.
        if is_detour and not inputs.state.is_stale:
            is_unsure = True
        elif attempt.forwards:
            is_unsure = self.cluster_explains_failure(attempt, inputs)
        else:
            is_unsure = not self._still_leads(attempt, inputs)
        if (is_unsure and receipts.are_tolerant) or receipts.show_lost_forward:
            return Verdict(Kind.UNANSWERED, message="a 200 that no leader is known to have given")
        if receipts.show_passing_trouble:
            message = f"a 200 that lists an error: {receipts.errors[0].get('message')}"
            return Verdict(Kind.NOT_READY, Applied.A_PREFIX, attempt.reply.status, message)
        return None

    def accept(self, attempt: Attempt) -> bool:
        if self._unconfirmed:
            self._split = None
            mark(self._sent, UpdateStatus.ACKNOWLEDGED)
        else:
            receipts = self._receipts(attempt)
            receipts.settle(len(self._sent), forwarded=attempt.forwards)
            stored = receipts.are_tolerant and "_stateVer_" in attempt.response and self._stored()
            if stored and self._split:
                mark(stored, UpdateStatus.UNKNOWN, _SPLIT_MEANWHILE.message)
                self._left = [*stored, *self._left[len(self._sent) :]]
                self._sent, self._split.awaited_by = stored, attempt
                return True
        if self._server_errors:
            self._server_errors.pop(self._shard_name, None)
        self._left = self._left[len(self._sent) :]
        self._window = max(self._window * _WINDOW_GROWTH, _REGROWN_WINDOW)
        return bool(self._left)

    def take_failure(self, attempt: Attempt, verdict: Verdict) -> bool:
        """The first row that fits applies. `_stops_at_clean_prefix` says what is clean.

        | The failure                  | The updates that were sent                              |
        | ---------------------------- | ------------------------------------------------------- |
        | is of the check for a split  | stay in doubt                                           |
        | is clean, and lists errors   | are settled as far as Solr read; the rest go again      |
        | comes after the last receipt | are in doubt                                            |
        | is clean                     | are settled up to the last receipt; the next goes alone |
        | is any other                 | are in doubt, unless the verdict rules that out         |
        """
        if self._unconfirmed:
            self._split = self._blame = None
            self.repeatable = all(map(_is_repeatable, self._sent))
            return True
        receipts = self._receipts(attempt)
        if (receipts.exist or receipts.errors) and verdict.applied is Applied.NOTHING:
            verdict = replace(verdict, applied=Applied.A_PREFIX)  # whatever the status suggests
        read = receipts.count_read()
        is_clean = _stops_at_clean_prefix(attempt, receipts, verdict)
        is_clean &= not (self._split and receipts.are_tolerant and receipts.exist)
        self._blame = UpdateStatus.REJECTED
        if read is not None and is_clean and receipts.errors:
            # A tolerant processor has named every update at fault, the last one included.
            read = len(self._sent) if verdict.status < _FIRST_ERROR else read
            self._left = [*receipts.settle(read), *self._left[read:]]
            self._sent, self._blame = (), None
            return False
        if read == len(self._sent):
            self._blame = UpdateStatus.UNKNOWN  # the error came after the last update
            mark(self._sent, UpdateStatus.UNKNOWN, verdict.message)
            return True
        if read is not None and is_clean:
            if len(self._sent) > 1:
                # A processor may have dropped the update after the last receipt, leaving a later
                # one as the bad one. So an update is blamed only once it has failed alone.
                self._blame = None
            receipts.settle(read)
            self._left = self._left[read:]
            self._sent, self._window = self._left[:1], 1
            self.repeatable = self._sent[0].repeatable
        elif receipts.exist and len(self._sent) > 1:
            mark(self._sent, UpdateStatus.UNKNOWN, verdict.message)
        if verdict.applied is Applied.A_PREFIX and len(self._sent) == 1:
            return False
        return super().take_failure(attempt, verdict)

    def keep_repeatable(self, reason: str) -> bool:
        mark(self._sent, UpdateStatus.UNKNOWN, reason)
        safe = [update for update in self._sent if update.repeatable]
        if len(safe) < len(self._sent):
            self._blame = None  # what is left has not failed alone
        self._left = [*safe, *self._left[len(self._sent) :]]
        self._sent = safe
        self._needs_config |= not all(update.is_delete for update in safe)
        return bool(self._left)

    def drop_bad_part(self, verdict: Verdict) -> bool:
        """The first row that fits applies. Without `server_errors`, the call fails all the same.

        | The error                                | The batch                       |
        | ---------------------------------------- | ------------------------------- |
        | cannot be a document's fault             | fails                           |
        | is one 500 too many on this shard        | fails                           |
        | is for several updates                   | goes on with half of them       |
        | is for one that was sent alone           | marks it, and goes on without   |
        | is for one that had others behind it     | sends it again, alone           |
        """
        if verdict.applied is Applied.NOTHING and verdict.status != _TOO_LARGE:
            return False  # no document is to blame
        if verdict.status < _FIRST_ERROR:
            return False  # nor for an answer that is not Solr's
        if verdict.kind is not Kind.REJECTED and not self._may_blame_server_error():
            return False
        if len(self._sent) > 1:
            self._window = len(self._sent) // 2
            if verdict.applied is not Applied.NOTHING:
                self.keep_repeatable(verdict.message)
        elif self._blame:
            # An earlier attempt in doubt may have stored it, which would explain a conflict.
            # Otherwise a caller who wants bad documents named gets this one.
            is_bad = self._server_errors is not None and verdict.status != _CONFLICT
            earlier = UpdateStatus.ACKNOWLEDGED if is_bad else self._sent[0].status
            mark(self._sent, max(self._blame, earlier), verdict.message)
            self._left, self._window = self._left[1:], 1
        return self._server_errors is not None

    @property
    def _unconfirmed(self) -> Attempt | None:
        return self._split.awaited_by if self._split else None

    def _would_stay_stuck(self) -> bool:
        has_atomic = len(self._sent) > 1 and any(update.is_atomic for update in self._sent)
        return has_atomic or not self.repeatable

    def _receipts(self, attempt: Attempt) -> Receipts:
        is_standalone = attempt.state.has_fixed_urls and not attempt.forwards
        return Receipts(self._sent, attempt.response, is_standalone)

    def _stored(self) -> list[Update]:
        return [update for update in self._sent if update.status is UpdateStatus.ACKNOWLEDGED]

    def _may_blame_server_error(self) -> bool:
        if self._server_errors is None:
            return False
        self._server_errors[self._shard_name] += len(self._sent) <= 1
        return self._server_errors[self._shard_name] <= MAX_SERVER_ERRORS_IN_A_ROW

    def _next_query(self) -> HandlerRequest:
        self._sent = self._left[: self._window]
        if self._sends_each_id_once:
            self._sent = self._sent[: count_distinct(self._sent)]
        first = alike(self._sent)[0]
        own = _url_params(first)
        if any(map(attrgetter("params"), alike(self._sent))):
            self._sent = list(takewhile(lambda update: _url_params(update) == own, self._sent))
        self.repeatable = all(map(_is_repeatable, alike(self._sent)))
        # The echo tells a reply with no receipts from one that was not made to list them.
        params = {**self.query.params, **own, "versions": "true", "echoParams": "all"}
        if self.repeatable and first.status is UpdateStatus.UNKNOWN:
            params["overwrite"] = "true"  # a second copy replaces the first, whatever the default
        if self._encoded[0] != self._sent:  # it is planned again once its leader has been checked
            self._encoded = self._sent, body_of(self._sent)
        return HandlerRequest("POST", self.query.handler, params, self._encoded[1], JSON_HEADERS)

    def _by_shard(self, collection: Collection, inputs: PlanInput) -> Plan:
        groups: dict[str | Unplaced, list[Update]] = {}
        for update in self._left:
            place = destination(update, collection)
            groups.setdefault(place.name if isinstance(place, Shard) else place, []).append(update)
        if list(groups) == [Unplaced.FORWARDED] or not collection.active_shards:
            return self._forward(self._next_query(), [collection], inputs)
        parts: list[Batch] = []
        for key, updates in groups.items():
            if key is Unplaced.EVERY_SHARD:
                parts += self._copies(updates, collection, collection.active_shards)
            else:
                shard = collection.shard(key) if isinstance(key, str) else None
                parts.append(self._part(updates, owner=(collection.name, shard) if shard else None))
        return parts

    def _copies(
        self, updates: Sequence[Update], collection: Collection, shards: Sequence[Shard]
    ) -> list["Batch"]:
        part = partial(self._part, everywhere=True)
        return [part([u.copy() for u in updates], owner=(collection.name, s)) for s in shards]


def _url_params(update: Update) -> dict[str, str]:
    """They hold for a whole request. A delete's version is in its body, so many can share one."""
    return {name: value for name, value in (update.params or {}).items() if name != VERSION}


def _makes_atomic(params: Mapping[str, object]) -> bool:
    """`atomic.FIELD=inc` has a processor turn plain values into atomic updates."""
    return any(name.startswith("atomic.") for name in params)


def _makes_repeats_unsafe(query: HandlerRequest) -> bool:
    is_atomic = _makes_atomic(query.params)
    adds_copies = bool(query.param("overwrite")) and not query.is_true("overwrite")
    return is_atomic or adds_copies or query.param("_version_") not in ("", "0")


def _stops_at_clean_prefix(attempt: Attempt, receipts: Receipts, verdict: Verdict) -> bool:
    """Whether the updates with receipts are stored, and those after the next were never read."""
    if attempt.forwards or verdict.relayed or verdict.applied is Applied.NOTHING:
        return False
    if verdict.kind is Kind.UNANSWERED:
        return False
    # With a 5xx the node may be failing. `rf` shows that it still saw the prefix replicated.
    nothing_stored = bool(receipts.errors) and not receipts.exist
    is_replicated = receipts.show_replication or attempt.state.has_fixed_urls
    is_refusal = verdict.kind is Kind.REJECTED or is_read_only(verdict.message)
    return is_refusal or is_replicated or nothing_stored


def _successors(shard: Shard, collection: Collection) -> list[Shard]:
    """The active shards that now hold what `shard` held: itself, or its children after a split."""
    same = collection.shard(shard.name)
    if same and same.is_active:
        return [same]
    hashes = shard.range
    return [s for s in collection.active_shards if hashes and s.range and s.range.overlaps(hashes)]
