"""Reads a leader's reply for what became of each update.

With `versions=true` Solr lists what it stored as `[id, version, ...]`, also beside an error, and a
tolerant processor lists what failed. Both name only ids, in order, and an update that a processor
dropped is in neither list.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from solrroute._engine.freshness import echoed
from solrroute._engine.updates import PlainAdds, Update, UpdateStatus, alike, mark
from solrroute._engine.verdicts import is_passing

_SKIPPED = (
    "Solr did not store it and gave no error: "
    "an update processor dropped it, or its version conflict was ignored."
)
_OVERTAKEN = "Solr was not ready for it, and then took a later update."
_NO_LEADER_ANSWERED = 2**31 - 1  # as `rf`

_Command = tuple[bool, str | None]  # whether it is a delete, and its id


class Receipts:
    def __init__(
        self, updates: Sequence[Update], response: Mapping[str, Any], is_standalone: bool = False
    ) -> None:
        self._updates = updates
        self._header: Mapping[str, Any] = response.get("responseHeader", {})
        lists = [response.get("adds") or [], response.get("deletes") or []]
        self.exist = any(lists)
        # A `json.nl` among the handler's invariants gives them another shape.
        self._are_flat = all(isinstance(each, list) for each in lists) and not any(
            isinstance(each[0], list | dict) for each in lists if each
        )
        self._lists = lists if self._are_flat else [[], []]
        has_ids = any(each.key for each in alike(updates))  # a standalone core needs no uniqueKey
        self._were_asked_for = self.exist or (has_ids and echoed(response, "versions") == "true")
        self.errors: Sequence[Mapping[str, Any]] = self._header.get("errors") or ()
        # Version 0 means that the node only passed the update on, or keeps no update log.
        self.show_forwarding = not (is_standalone or all(all(each[1::2]) for each in self._lists))
        self.are_tolerant, self.show_replication = "maxErrors" in self._header, "rf" in self._header
        # Without a tolerant processor, that `rf` only means that the leader's header was omitted.
        is_unanswered = self.are_tolerant and self._header.get("rf") == _NO_LEADER_ANSWERED
        self.show_lost_forward = is_unanswered and not self.errors
        self.show_passing_trouble = any(is_passing(str(e.get("message"))) for e in self.errors)
        self._stored_count = sum(map(len, self._lists)) // 2

    def count_read(self) -> int | None:
        """How many updates a leader got through before it stopped; None if this does not tell."""
        if not (self._header and self._are_flat) or self.show_forwarding:
            return None
        count = 0
        for deletes, receipts in enumerate(self._lists):
            remaining = ((n, u) for n, u in enumerate(self._updates, 1) if u.is_delete == deletes)
            for id_ in map(str, receipts[::2]):
                position = next((n for n, u in remaining if _listed_as(u) in (None, id_)), None)
                if position is None:
                    return None
                count = max(count, position)
        return min(max(count, self._stored_count + len(self.errors)), len(self._updates))

    def settle(self, count: int, *, forwarded: bool = False) -> list[Update]:
        """Give the first `count` updates their statuses. Returns those to send again."""
        updates = self._updates[:count]
        lists_stored = self._were_asked_for and self._are_flat
        lists_stored &= not (forwarded or self.show_forwarding)
        if not self.errors and (not lists_stored or self._stored_count >= count):
            mark(updates, UpdateStatus.ACKNOWLEDGED)
            return []
        stored = Counter[_Command](
            (bool(deletes), str(id_))
            for deletes, receipts in enumerate(self._lists)
            for id_ in receipts[::2]
        )
        reasons: dict[_Command, list[str]] = {}
        for error in self.errors:
            command = error.get("type") == "DELID", str(error.get("id"))
            reasons.setdefault(command, []).append(str(error.get("message")))
        # Those that Solr names nowhere are taken together, as it may know them by other ids.
        groups: dict[_Command | None, list[Update]] = {}
        added = {_listed_as(update) for update in updates if not update.is_delete}
        for update in updates:
            named = update.is_delete, _listed_as(update)
            if named not in stored and named not in reasons and named[1] not in added:
                named = False, named[1]  # under version constraints, a delete adds a tombstone
            groups.setdefault(named if named in stored or named in reasons else None, []).append(
                update
            )
        again = set[Update]()
        for key, group in groups.items():
            commands = [key] if key else [c for c in {**stored, **reasons} if c not in groups]
            messages = [message for command in commands for message in reasons.get(command, ())]
            kept = sum(stored[c] for c in commands) if lists_stored else len(group) - len(messages)
            again.update(_settle_group(group, kept, messages))
        return _in_order(updates, again)


def replicas_reached(response: Mapping[str, Any]) -> int:
    """0 if the response does not say."""
    rf: int = response.get("responseHeader", {}).get("rf", 0)
    return 0 if rf == _NO_LEADER_ANSWERED else rf


def count_distinct(updates: Sequence[Update]) -> int:
    """How many come before the first that Solr's reply would list by the same id as an earlier."""
    if type(updates) is PlainAdds:
        return len(updates)
    ids = [update.root or update.key or update for update in updates]
    if len(set(ids)) == len(ids):
        return len(ids)
    seen: dict[object, int] = {}
    return next(at for at, id_ in enumerate(ids) if seen.setdefault(id_, at) != at)


def _listed_as(update: Update) -> str | None:
    return update.root or update.key


def _settle_group(group: list[Update], stored: int, messages: list[str]) -> list[Update]:
    """Updates that Solr's lists do not tell apart share a status."""
    if stored >= len(group):
        mark(group, UpdateStatus.ACKNOWLEDGED)
    elif stored > 0:
        reason = messages[0] if messages else _SKIPPED
        mark(group, UpdateStatus.UNKNOWN, f"One of several updates failed: {reason}")
    elif messages and all(map(is_passing, messages)):
        return group
    else:
        for update, message in zip(group, [*messages, *[""] * len(group)], strict=False):
            # An earlier copy in doubt may be why this one conflicts, or is not needed.
            if update.status is UpdateStatus.UNKNOWN and (not message or "version" in message):
                continue
            status = UpdateStatus.REJECTED if message else UpdateStatus.SKIPPED
            mark([update], status, message or _SKIPPED)
    return []


def _in_order(updates: Sequence[Update], again: set[Update]) -> list[Update]:
    """Those of `again` that no later update to the same id has overtaken. The others fail."""
    kept, overtaken = [], set[str | None]()
    for update in reversed(updates):
        if update not in again:
            overtaken.add(_listed_as(update))
        elif update.key is not None and _listed_as(update) in overtaken:
            mark([update], UpdateStatus.REJECTED, _OVERTAKEN)
        else:
            kept.append(update)
    return kept[::-1]
