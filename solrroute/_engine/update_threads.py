"""What a node's threads are doing with update requests, read from its thread dump.

Solr has no other record of a request that it has not answered. It gives each one a thread, which
applies the commands in order, queues each for the followers, and at the end waits for those.
"""

import math
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

from solrroute._engine.health import PROBE_TIMEOUT, Probe
from solrroute._net.http.messages import AttemptResult, Reply, Request

_THREAD_DUMP = Request("GET", "/admin/info/threads?wt=json&json.nl=flat")

_DUMP_INTERVAL = 0.5  # seconds, however many calls are waiting for the node


class Stage(Enum):
    APPLYING = auto()  # at work on a command, or waiting for a lock
    PASSING_ON = auto()  # waiting for another node to take a command, before it reads the next
    FINISHING = auto()  # past its last command


# A thread's id and name. Solr adds to the name while it serves a request, which tells two apart.
ThreadKey = tuple[int, str]


@dataclass(frozen=True, slots=True)
class Dump:
    asked_at: float
    threads: Mapping[ThreadKey, Stage] | None  # None if the node did not show them


class ThreadDumps:
    """The latest dump of each node that has been asked. Safe to share between threads."""

    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self.latest: dict[str, Dump] = {}
        self._out_until: dict[str, float] = {}
        self._on_change = on_change
        self._lock = threading.Lock()

    def due_probes(
        self, urls: Collection[str], since: float, now: float
    ) -> tuple[list[Probe], float]:
        """For one who needs dumps from `since` on: what it must send, and when to ask again."""
        with self._lock:
            due = [url for url in urls if now >= self._due_at(url, since)]
            # In case the caller is interrupted and they never leave.
            self._out_until |= dict.fromkeys(due, now + 3 * PROBE_TIMEOUT)
            again_at = min((self._due_at(url, since) for url in urls), default=math.inf)
        return [Probe(url, _THREAD_DUMP, partial(self._answered, now)) for url in due], again_at

    def _due_at(self, url: str, since: float) -> float:
        last = self.latest.get(url)
        due_at = last.asked_at + _DUMP_INTERVAL if last and last.asked_at >= since else since
        return self._out_until.get(url, due_at)

    def _answered(self, asked_at: float, url: str, result: AttemptResult | None, _: float) -> None:
        if isinstance(result, Reply):
            self.latest[url] = Dump(asked_at, update_threads(result.json_object()))
        elif not (result and result.timed_out):
            self.latest[url] = Dump(asked_at, None)
        with self._lock:
            self._out_until.pop(url, None)
        self._on_change()


def update_threads(response: Mapping[str, Any]) -> dict[ThreadKey, Stage] | None:
    """None if the response is no thread dump."""
    try:
        threads = response["system"]["threadDump"][1::2]
        found = {(t["id"], t["name"]): stage for t in threads if (stage := _stage(t))}
    except (KeyError, TypeError):
        return None
    return found if threads else None


def _stage(thread: Mapping[str, Any]) -> Stage | None:
    frames, is_waiting = "\n".join(thread["stackTrace"]), thread["state"] != "RUNNABLE"
    if "ContentStreamHandlerBase.handleRequestBody" not in frames:
        return None
    if is_waiting and "HttpInput.read" in frames:
        return None  # it has applied all that it was given
    if ".doDistribFinish(" in frames or ".handleCommit(" in frames:
        return Stage.FINISHING
    return Stage.PASSING_ON if is_waiting and "SolrCmdDistributor." in frames else Stage.APPLYING
