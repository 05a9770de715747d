"""What this process has learned about each node, shared by all its calls.

A slow call proves nothing about a node: the query may be heavy, or another node may be holding
it up. So lateness only earns a probe, and only the probe's silence benches a node.

Silence counts only while someone is looking. Waiting calls look every `LOOK_INTERVAL`, and a
longer gap between looks means that this process was paused, so most of that gap is ignored.
"""

import logging
import math
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

from solrroute._engine.slow_nodes import SLOWDOWN
from solrroute._engine.verdicts import shows_life
from solrroute._net.http.messages import AttemptResult, Reply, Request

# The cheapest endpoint. It touches no index and, unlike `health`, works without ZooKeeper.
_SIGN_OF_LIFE = Request("GET", "/admin/info/key?wt=json")

# All in seconds.
PROBE_TIMEOUT = 5.0
PROBE_INTERVAL = 0.25  # between probes of one node, however many calls are late
LOOK_INTERVAL = 0.02
MIN_SILENCE = 0.18  # no node is benched for a shorter silence
SILENCE_WITHOUT_PEERS = 1.0  # when no other node answers either, the fault may well be ours
FAILING_REST = 2.0  # how long a node sits out after failing a request that another one served
_CORE_CHECK_HOLDS = 2.0  # no node restarts in less
_FORGET_AFTER = 1.0  # a node that has left the cluster, once no call is waiting on it
_PAUSE = 0.06  # a probe that takes this long on one node alone shows a pause
_PAUSE_NEWS_GAP = 0.5

_SAMPLE_SIZE = 4  # of the nodes behind late calls, in each `PROBE_INTERVAL`

_log = logging.getLogger("solrroute")


class BenchReason(StrEnum):
    SILENT = "silent"
    UNREACHABLE = "unreachable"
    FAILING = "failing"
    SLOW = "slow"  # for searches and gets alone; `SlowNodes` keeps these


@dataclass(frozen=True, slots=True)
class Probe:
    """A request that no call waits for. `report` gets the node, the result if any, and the time."""

    node: str
    request: Request
    report: Callable[[str, AttemptResult | None, float], None]


@dataclass(slots=True)
class _Node:
    heard_at: float = -math.inf
    next_probe_at: float = -math.inf
    probe_sent_at: float | None = None
    looked_at: float = -math.inf
    silence: float = 0.0
    quickest_reply: float = math.inf  # tells a distant node from one whose last probe met a pause
    last_probe_time: float = 0.0
    cores_checked_at: float = -math.inf
    is_unready: bool = False
    active_cores: frozenset[str] = frozenset()  # which it has named, though it is unready


class NodeHealth:
    """Nodes are known by their advertised base URLs. Safe to share between threads."""

    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self.benched: Mapping[str, BenchReason] = {}  # only ever replaced, so read without a lock
        self._nodes: dict[str, _Node] = {}
        self._sample: list[str] = []
        self._sampled_at = self._pause_seen_at = self._pause_told_at = -math.inf
        self._on_change = on_change
        self._lock = threading.Lock()

    def is_silent(self, url: str) -> bool:
        return self.benched.get(url) is BenchReason.SILENT

    def silence(self, url: str) -> float:
        return self._node(url).silence

    def heard_lately(self, url: str, now: float) -> bool:
        node = self._node(url)
        return now - node.heard_at <= 2 * max(PROBE_INTERVAL, self._allowed_silence(node))

    def heard_since(self, url: str, moment: float) -> bool:
        return self._node(url).heard_at >= moment

    def is_unready(self, url: str, now: float) -> bool | None:
        """None if the node has to be asked."""
        node = self._node(url)
        return node.is_unready if now - node.cores_checked_at < _CORE_CHECK_HOLDS else None

    def active_cores(self, url: str) -> frozenset[str]:
        return self._node(url).active_cores

    def cores_checked(
        self, url: str, is_unready: bool, now: float, active_cores: frozenset[str] = frozenset()
    ) -> None:
        node = self._node(url)
        node.is_unready, node.cores_checked_at, node.active_cores = is_unready, now, active_cores

    def succeeded(self, url: str, elapsed: float, now: float) -> None:
        node = self._node(url)
        node.quickest_reply = min(node.quickest_reply, elapsed)
        node.heard_at, node.silence = now, 0.0
        if url in self.benched:
            self._set(url, None)

    def unreachable(self, url: str) -> None:
        if not self.is_silent(url):
            self._set(url, BenchReason.UNREACHABLE)

    def failing(self, url: str, now: float) -> None:
        if url not in self.benched:
            node = self._node(url)
            node.next_probe_at = max(node.next_probe_at, now + FAILING_REST)
            self._set(url, BenchReason.FAILING)

    def forget_all_but(self, live: Collection[str], now: float) -> None:
        """Drop the nodes that have left: no probe would ever take them off the bench."""
        with self._lock:
            busy = [u for u, n in self._nodes.copy().items() if now - n.looked_at < _FORGET_AFTER]
            for url in {*self._nodes, *self.benched}.difference(live, busy):
                self._nodes.pop(url, None)
                self.benched = {other: why for other, why in self.benched.items() if other != url}

    def take_sign_of_pauses(self, sent_at: float, now: float) -> bool:
        """Whether one node was slow to answer a probe just before `sent_at`. One caller is told.

        An earlier call is late from the pause that has just ended, so it would find nothing.
        """
        is_recent = now - 1 < self._pause_seen_at <= sent_at
        is_news = is_recent and now - self._pause_told_at > _PAUSE_NEWS_GAP
        self._pause_told_at = now if is_news else self._pause_told_at
        return is_news

    def sample(self, urls: Collection[str], now: float) -> Collection[str]:
        """Of many nodes, those that have not answered yet and a few that have been quiet longest.

        All late calls get the same ones, so that probes do not grow with the cluster.
        """
        if len(urls) <= _SAMPLE_SIZE:
            return urls
        if now - self._sampled_at >= PROBE_INTERVAL:
            self._sampled_at, out = now, [u for u in self._sample if self._node(u).probe_sent_at]
            idle = [url for url in urls if self._node(url).next_probe_at <= now]
            self._sample = out + sorted(idle, key=lambda u: self._node(u).heard_at)[:_SAMPLE_SIZE]
        return [url for url in self._sample if url in urls]

    def due_probes(self, urls: Collection[str], now: float) -> tuple[list[Probe], float]:
        """Check on some nodes. Returns what the caller must send, and when to look again."""
        to_probe, silent, look_again_at = [], [], now + PROBE_INTERVAL
        with self._lock:
            for url in urls:
                node = self._node(url)
                if now >= node.next_probe_at:
                    node.probe_sent_at = node.looked_at = now
                    # In case the caller is interrupted and this one never leaves.
                    node.next_probe_at = now + 3 * PROBE_TIMEOUT
                    to_probe.append(Probe(url, _SIGN_OF_LIFE, self._probed))
                if node.probe_sent_at is None:
                    look_again_at = min(look_again_at, node.next_probe_at)
                    continue
                node.silence += min(max(now - node.looked_at, 0), 2 * LOOK_INTERVAL)
                node.looked_at = max(now, node.looked_at)
                look_again_at = min(look_again_at, now + LOOK_INTERVAL)
                if not self.is_silent(url) and self._has_gone_silent(node):
                    silent.append(url)
        for url in silent:
            self._set(url, BenchReason.SILENT)
        return to_probe, look_again_at

    def _probed(self, url: str, outcome: AttemptResult | None, now: float) -> None:
        """Record a probe's outcome; None if it was called off."""
        with self._lock:
            node = self._node(url)
            elapsed = now - (now if node.probe_sent_at is None else node.probe_sent_at)
            node.probe_sent_at = None
            node.next_probe_at = now + PROBE_INTERVAL
            if outcome is None or (not isinstance(outcome, Reply) and outcome.timed_out):
                return
            node.silence = 0.0
            alive = isinstance(outcome, Reply) and shows_life(outcome)
            if alive:
                others = self._probe_times_since(now - elapsed - PROBE_INTERVAL, node)
                if elapsed >= max(_PAUSE, SLOWDOWN * min(others, default=math.inf)):
                    self._pause_seen_at = now
                # Capped, so that a thaw does not excuse another node's silence.
                node.last_probe_time = min(elapsed, 2 * self._allowed_silence(node))
                node.quickest_reply = min(node.quickest_reply, elapsed)
                node.heard_at = now
        self._set(url, None if alive else BenchReason.UNREACHABLE, always_notify=True)

    def _has_gone_silent(self, node: _Node) -> bool:
        if node.silence < self._allowed_silence(node):
            return False
        times = self._probe_times_since(node.looked_at - node.silence - PROBE_INTERVAL, node)
        return node.silence >= (SLOWDOWN * min(times) if times else SILENCE_WITHOUT_PEERS)

    def _probe_times_since(self, moment: float, node: _Node) -> list[float]:
        """Those of the other nodes that have been heard since, and are not falling silent too."""
        return [
            peer.last_probe_time
            for peer in self._nodes.copy().values()
            if peer is not node and peer.heard_at >= moment and peer.silence <= node.silence / 2
        ]

    def _allowed_silence(self, node: _Node) -> float:
        return max(MIN_SILENCE, SLOWDOWN * min(node.quickest_reply, node.last_probe_time))

    def _node(self, url: str) -> _Node:
        return self._nodes.get(url) or self._nodes.setdefault(url, _Node())

    def _set(self, url: str, reason: BenchReason | None, *, always_notify: bool = False) -> None:
        with self._lock:
            changed = self.benched.get(url) is not reason
            if changed:
                others = {other: why for other, why in self.benched.items() if other != url}
                self.benched = {**others, url: reason} if reason else others
        if changed and reason:
            _log.warning("Benched %s, which is %s", url, reason)
        elif changed:
            _log.info("%s answers again", url)
        if changed or always_notify:
            self._on_change()
