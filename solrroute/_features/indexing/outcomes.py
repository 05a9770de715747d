"""Accounts for every update: counts, failures, callbacks and the checkpoint."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import orjson

from solrroute._engine.updates import Update, UpdateStatus, alike
from solrroute._features.indexing.report import Delete, IndexOptions, Outcome, Report
from solrroute._features.indexing.shard_queues import Position
from solrroute.errors import FailureLimitError


class Outcomes:
    def __init__(self, options: IndexOptions, stop: Callable[[BaseException], None]) -> None:
        self.indexed = self.failures = self._skipped = self._told = 0
        self._last: Outcome | None = None
        self.position = Position()
        self._options, self._stop = options, stop
        self._kept: dict[str, list[Outcome]] = {"failed": [], "unknown": []}
        self._ceiling: Position | None = None

    @property
    def report(self) -> Report:
        failed, unknown = list(self._kept["failed"]), list(self._kept["unknown"])
        return Report(self.indexed, failed, unknown, self.position.token)

    def tell(self) -> Report:
        """The report, for the caller, who then knows of its failures."""
        self._told = self.failures
        return self.report

    def untold(self) -> str:
        """Sums up the failures, if there are any that the caller has had no word of."""
        if self._options.on_outcome or self._told == self.failures or not (last := self._last):
            return ""
        counts = (
            f"{self.failures:,} of {self.failures + self.indexed:,} items failed or are unknown"
        )
        return f"{counts}. The last was {last.id!r}: {last.reason!r}"

    def record(self, updates: Sequence[Update], why_unsent: str = "") -> None:
        on_outcome, limit = self._options.on_outcome, self._options.max_failures
        acknowledged = UpdateStatus.ACKNOWLEDGED
        if not on_outcome and all(each.settled().status is acknowledged for each in alike(updates)):
            self.indexed += len(updates)
            return
        for update in updates:
            settled = update.settled() if update.copies else update
            if settled.status is acknowledged:
                self.indexed += 1
                if on_outcome:
                    self._call(on_outcome, _outcome("indexed", update, ""))
                continue
            is_unknown = settled.status is UpdateStatus.UNKNOWN
            reason = settled.reason or why_unsent
            outcome = _outcome("unknown" if is_unknown else "failed", update, reason)
            self.failures, self._last = self.failures + 1, outcome
            if self._options.keep_failures:
                self._kept[outcome.status].append(outcome)
            if on_outcome:
                self._call(on_outcome, outcome)
            if settled.status is UpdateStatus.SKIPPED:
                self._skipped += 1  # a processor's choice, which is no reason to stop
            elif limit is not None and self.failures - self._skipped == limit + 1:
                last = f"The last was {outcome.id!r}: {outcome.reason}"
                self._stop(FailureLimitError(f"More than {limit} documents failed. {last}"))

    def hold_at(self, position: Position) -> None:
        """Keep the checkpoint behind updates that a stop cut off, so that resuming sends them."""
        if self._ceiling is None or position.count < self._ceiling.count:
            self._ceiling = position

    def move_to(self, position: Position) -> None:
        if self._ceiling and self._ceiling.count < position.count:
            position = self._ceiling
        if position.count > self.position.count:
            self.position = position
            if self._options.on_checkpoint:
                self._call(self._options.on_checkpoint, position.token)

    def _call(self, callback: Callable[[Any], object], value: object) -> None:
        try:
            callback(value)
        except BaseException as error:
            self.hold_at(self.position)  # the application may have missed this outcome
            self._stop(error)


def _outcome(
    status: Literal["indexed", "failed", "unknown"], update: Update, reason: str
) -> Outcome:
    # Read back from the body, because the source may have changed or used up what it gave us.
    document = orjson.loads(update.body) if update.body else update.unencodable
    if update.is_delete:
        document = Delete(update.id, update.route, update.params)
    return Outcome(status, update.id, document, reason, update.token)
