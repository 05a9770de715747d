"""Finds the nodes that are alive but slow to search, for all calls of this process."""

import logging
import math
import statistics
import threading
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from random import Random

from solrroute._net.http.messages import AttemptResult, Failure, Reply

# All in seconds.
MIN_LATENESS, MAX_LATENESS = 0.05, 0.25
_FIRST_LATENESS = 0.2  # with nothing to go by; a first request also has to connect
_COUNTED_FOR_A_HEDGED_SEARCH = 0.1
_BETWEEN_COMPARISONS = 1.0  # one serves all the searches that are late together

SLOWDOWN = 4  # this many times the usual latency is suspicious
_PROBE_AFTER = 1.5  # times the usual latency; any later, and a short pause would be nearly over
_EXTRA_SHARE = 0.025  # extra requests for each search, in the long run
_MOST_EXTRA_REQUESTS = 12  # past which nothing more is spent on a guess


# All in seconds.
_OVERDUE_AFTER = (0.02, 0.1)  # the least and the most that the usual latency can make it
_SLOW_AFTER = 0.06
_STALLED_AFTER = 0.5
_TRIAL_GAPS = (0.5, 1.5)  # uneven, so that trials cannot fall between regular pauses
_TRIALS_LAST = 5.0
_FORGET_AFTER = 10.0  # without a trial, since only searches bring those about
_LONGEST_COMPARISON = 20.0

_FROM_A_CORE = (200, 400)  # other replies may have been given without it

_log = logging.getLogger("solrroute")


class Timing:
    """Threads share it without a lock, since a lost update only shifts an estimate.

    Comparisons and hedges that find no slow node count against a budget, which ordinary searches
    refill. Until they have, only a search that takes twice as long as those is looked into. So
    costly queries and a cluster that is slow as a whole add little traffic, and a search that hangs
    is still seen.
    """

    def __init__(self) -> None:
        self.count = 0
        self.usual = 0.0
        self.lateness = MIN_LATENESS  # after which the nodes are probed for life
        self.unusual = _FIRST_LATENESS  # after which a second copy may help
        self._recent: deque[float] = deque(maxlen=15)
        self._extra_requests = self._longest_needless = self._longest_still_out = 0.0
        self._next_comparison_at = -math.inf

    @property
    def compare_after(self) -> float:
        """How long a search may take before its nodes are compared."""
        longest = max(self._longest_needless, self._longest_still_out)
        return max(min(self.unusual, MAX_LATENESS), 2 * longest)

    @property
    def is_within_budget(self) -> bool:
        return self._extra_requests < _MOST_EXTRA_REQUESTS

    def record(self, seconds: float) -> None:
        self._recent.append(seconds)
        self.count += 1
        if self.count < len(self._recent) + 2 or self.count % 4 == 0:
            self.usual = statistics.median_low(self._recent.copy())
            self.unusual = max(SLOWDOWN * self.usual, MIN_LATENESS)
            self.lateness = min(max(_PROBE_AFTER * self.usual, MIN_LATENESS), MAX_LATENESS)
        if self._extra_requests:
            self._extra_requests -= _EXTRA_SHARE
            if self._extra_requests <= 0:
                self.reset_budget()

    def spend(self, requests: int) -> None:
        self._extra_requests = min(self._extra_requests, 2 * _MOST_EXTRA_REQUESTS) + requests

    def begin_comparing(self, now: float, waited: float) -> bool:
        """Whether it is this search's turn."""
        if now < self._next_comparison_at:
            return False
        self._next_comparison_at, self._longest_still_out = now + _BETWEEN_COMPARISONS, waited
        return True

    def end_comparing(self, seconds: float, *, hedge_helped: bool) -> None:
        """A search that a hedge ended took as long as we waited, which must not grow."""
        self._next_comparison_at, self._longest_still_out = -math.inf, 0.0
        if self._extra_requests:
            seconds = min(seconds, _COUNTED_FOR_A_HEDGED_SEARCH) if hedge_helped else seconds
            self._longest_needless = max(self._longest_needless, seconds)

    def reset_budget(self) -> None:
        self._extra_requests = self._longest_needless = self._longest_still_out = 0.0


@dataclass(eq=False, slots=True)
class Comparison:
    """One query, sent to several nodes at once."""

    timing: Timing
    sent_at: float
    waiting: set[str]
    peers: Collection[str]  # all the nodes that the late search could use
    reads_disk: bool  # as the small query has shown nothing
    times: dict[str, float] = field(default_factory=dict)
    has_suspects: bool = False

    @property
    def limit(self) -> float:
        """How long a healthy node may take."""
        least = min(max(2 * self.timing.usual, _OVERDUE_AFTER[0]), _OVERDUE_AFTER[1])
        return max(least, SLOWDOWN * statistics.median_high(self.times.values() or [math.inf]))


@dataclass(slots=True)
class _Suspect:
    found_by: Comparison
    limit: float
    asked_at: float
    seen_at: float
    unanswered_since: float
    is_slow: bool = False
    passing_since: float = math.inf
    next_trial_at: float = math.inf  # while a query for it is out
    gap: float = 0.0


class SlowNodes:
    """Safe to share between threads."""

    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self.avoided: frozenset[str] = frozenset()  # only ever replaced, so read without a lock
        self.stalled: frozenset[str] = frozenset()  # those of them that do not answer at all
        self.needs_review = False
        self._comparisons: list[Comparison] = []
        self._suspects: dict[str, _Suspect] = {}
        self._on_change = on_change
        self._lock = threading.Lock()

    def compare(self, comparison: Comparison) -> None:
        with self._lock:
            self._comparisons.append(comparison)
            self.needs_review = True

    def review(self, now: float) -> float:
        """Draw the conclusions that the time allows. Returns when there may be another."""
        with self._lock:
            due_at = min((self._judge(each, now) for each in self._comparisons), default=math.inf)
            self._comparisons = [each for each in self._comparisons if each.waiting]
            for url, suspect in list(self._suspects.items()):
                if now - suspect.seen_at > _FORGET_AFTER:
                    del self._suspects[url]
                elif not suspect.is_slow and now - suspect.asked_at >= _SLOW_AFTER:
                    self._call_slow(url, suspect)
            self.needs_review = bool(self._comparisons or self._suspects)
            waits = {url: now - each.unanswered_since for url, each in self._suspects.items()}
            self.stalled = frozenset(url for url in waits if waits[url] > _STALLED_AFTER)
            before, self.avoided = self.avoided, frozenset(self._suspects)
        if before != self.avoided:
            self._on_change()
        return due_at

    def due_trials(self, urls: Collection[str], now: float, random: Random) -> dict[str, bool]:
        """The nodes that the caller must try, and for each whether that has to read its disk."""
        with self._lock:
            due = {
                url: suspect
                for url, suspect in self._suspects.items()
                if now >= suspect.next_trial_at and url in urls
            }
            for suspect in due.values():
                suspect.asked_at, suspect.next_trial_at = now, math.inf
                suspect.unanswered_since = min(suspect.unanswered_since, now)
                suspect.gap = random.uniform(*_TRIAL_GAPS)
        return {url: suspect.found_by.reads_disk for url, suspect in due.items()}

    def answered(
        self, comparison: Comparison | None, url: str, result: AttemptResult | None, now: float
    ) -> None:
        """Take the result of a comparison's query, or with None of a trial."""
        self.review(now)
        with self._lock:
            suspect = self._suspects.get(url)
            if suspect and _is_answer(result):
                suspect.unanswered_since = math.inf
            if comparison and url in comparison.waiting:
                if not (isinstance(result, Failure) and result.timed_out):
                    comparison.waiting.remove(url)
                if _is_answer(result):
                    comparison.times[url] = now - comparison.sent_at
            elif suspect and comparison is (None if suspect.is_slow else suspect.found_by):
                self._take_trial(url, suspect, result, now)
        self.review(now)
        self._on_change()

    def _judge(self, comparison: Comparison, now: float) -> float:
        limit, sent_at = comparison.limit, comparison.sent_at
        if now - sent_at > _LONGEST_COMPARISON:
            comparison.waiting.clear()
        elif now < sent_at + limit:
            return sent_at + limit
        overdue, comparison.waiting = comparison.waiting - self._suspects.keys(), set()
        for url in overdue:
            self._suspects[url] = _Suspect(comparison, limit, sent_at, now, sent_at)
        if overdue:
            comparison.has_suspects = True
            for url in comparison.times.keys() & self._suspects.keys():
                self._clear(url)  # it is needed, and better than they are
        return math.inf

    def _call_slow(self, url: str, suspect: _Suspect) -> None:
        comparison = suspect.found_by
        slow = [u for u, each in self._suspects.items() if each.is_slow and u in comparison.peers]
        if len(slow) < len(comparison.peers) // 2:
            suspect.is_slow, suspect.next_trial_at = True, suspect.seen_at + _TRIAL_GAPS[0]
            ms = 1000 * statistics.median_high(comparison.times.values())
            _log.warning("Benched %s, which is slow: others answered a query in %.0f ms", url, ms)

    def _take_trial(
        self, url: str, suspect: _Suspect, result: AttemptResult | None, now: float
    ) -> None:
        timing = suspect.found_by.timing
        is_prompt = now - suspect.asked_at < max(suspect.limit, timing.usual, MIN_LATENESS)
        has_passed = is_prompt and _is_answer(result)
        if has_passed:
            timing.spend(suspect.is_slow)
        elif suspect.is_slow and not is_prompt and suspect.passing_since == math.inf:
            timing.reset_budget()  # one late answer can be chance, but two in a row are not
        suspect.passing_since = min(suspect.passing_since, now) if has_passed else math.inf
        suspect.next_trial_at = suspect.asked_at + suspect.gap
        if has_passed or not is_prompt:  # a quick refusal shows nothing
            suspect.seen_at = now
        if not suspect.is_slow or now - suspect.passing_since >= _TRIALS_LAST:
            self._clear(url)

    def _clear(self, url: str) -> None:
        if self._suspects.pop(url).is_slow:
            _log.info("%s is quick again", url)


def _is_answer(result: AttemptResult | None) -> bool:
    return isinstance(result, Reply) and result.status in _FROM_A_CORE
