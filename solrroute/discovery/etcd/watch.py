"""Lists and follows keys in etcd.

An idle stream is as silent as a frozen member or a dead connection. So it stays open while a small
read, every few seconds, comes from the same member and shows no change that we have not heard of.
"""

import logging
import queue
import threading
import time

from solrroute._net.http.messages import Failure
from solrroute._net.threads import start_thread
from solrroute.discovery.etcd.gateway import Gateway
from solrroute.discovery.etcd.replies import Keys, Pair, WatchReply
from solrroute.discovery.store import SERVER_TIMEOUT, Listener
from solrroute.errors import SolrRouteError, UnavailableError

# In seconds.
_CHECK_INTERVAL = 2.0
_DELIVERY_WAIT = 0.5  # for a change that a check has shown

_log = logging.getLogger("solrroute")


class Watch:
    """Lists once, then resumes from the last revision seen, until that history is gone."""

    def __init__(self, gateway: Gateway, keys: Keys, listener: Listener) -> None:
        self._gateway, self._keys, self._listener = gateway, keys, listener
        self._entries: dict[str, bytes] = {}
        self._must_list = True
        self._cluster_id = 0
        self._revision = 0  # of the listing or the last event
        self._quiet_until = 0  # a later revision, up to which etcd says that it has sent all
        self._failures = 0
        self._missed_changes = 0  # how many streams in a row have failed to deliver one
        self._replies: queue.SimpleQueue[WatchReply | Failure] = queue.SimpleQueue()
        self._stopped = threading.Event()
        start_thread("etcd-watch", self._follow)

    def stop(self) -> None:
        self._stopped.set()
        self._replies.put(Failure(True, "the watch was stopped"))

    def _follow(self) -> None:
        while not self._stopped.is_set():
            try:
                if not self._must_list:
                    self._check()  # also finds a member that answers, and logs in again
                if self._must_list:
                    self._list()
                self._stream()
            except Exception as error:
                self._failures += 1
                if not isinstance(error, SolrRouteError):
                    _log.exception("Could not follow a change in etcd")
                elif self._failures == self._members + 1 and not self._stopped.is_set():
                    _log.warning("Keeping the last known entries of %r. %s", self._keys.key, error)
                self._stopped.wait(self._gateway.pause(self._failures))
        self._listener(None)

    @property
    def _members(self) -> int:
        return len(self._gateway.endpoints)

    def _deadline(self) -> float:
        """Later after each failure, so that a long listing on a slow link gets through."""
        return time.monotonic() + SERVER_TIMEOUT * (self._members + 2) * min(self._failures + 1, 10)

    def _list(self) -> None:
        keys = self._keys
        listing = self._gateway.call("kv/range", keys.range, keys.read_listing, self._deadline())
        self._entries = {pair.key: pair.value for pair in listing.pairs}
        self._cluster_id, self._revision = listing.header.cluster_id, listing.header.revision
        self._must_list, self._quiet_until, self._missed_changes = False, 0, 0
        self._listener(self._entries)

    def _check(self) -> bool:
        """Whether etcd holds just what we do. Notes if it has been replaced or restored."""
        keys = self._keys
        newer = {"min_mod_revision": self._revision + 1, "keys_only": True, "limit": 1}
        found = self._gateway.call(
            "kv/range", keys.range | newer, keys.read_filtered_listing, self._deadline()
        )
        header = found.header
        if header.cluster_id != self._cluster_id or header.revision < self._resume_after():
            self._must_list = True
        return not found.pairs and found.count == len(self._entries)

    def _resume_after(self) -> int:
        return max(self._revision, self._quiet_until)

    def _stream(self) -> None:
        """Returns when there is a better member to be on, or a need to list."""
        gateway, keys, endpoint = self._gateway, self._keys, self._gateway.current
        self._replies = queue.SimpleQueue()
        if self._stopped.is_set():
            return
        # etcd sends these notices of progress in order with the events. One that is asked for
        # can overtake them before 3.4.25 and 3.5.9, and so can the header of any other reply.
        since = {"start_revision": self._resume_after() + 1, "progress_notify": True}
        request = {"create_request": keys.range | since}
        exchange = gateway.watch(endpoint, request, keys.read_watch_reply, self._replies.put)
        try:
            while True:
                if self._receives_a_change(endpoint, _CHECK_INTERVAL):
                    continue
                is_up_to_date = self._check()
                if self._must_list or gateway.current != endpoint:
                    return
                if is_up_to_date:
                    self._failures = 0
                elif not self._receives_a_change(endpoint, _DELIVERY_WAIT):
                    self._quiet_until = 0
                    self._missed_changes += 1
                    self._must_list = self._missed_changes > self._members
                    raise self._lost(endpoint, "a change was not delivered")
        finally:
            exchange.abort()

    def _receives_a_change(self, endpoint: str, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            try:
                reply = self._replies.get(timeout=left)
            except queue.Empty:
                break
            if isinstance(reply, Failure):
                raise self._lost(endpoint, reply.reason)
            if reply.compacted or reply.cancel_reason is not None:
                self._must_list = reply.compacted
                raise self._lost(endpoint, f"it ended the watch ({reply.cancel_reason})")
            if reply.header.cluster_id != self._cluster_id:
                raise self._lost(endpoint, "it speaks for another cluster")
            if reply.events:
                self._failures = self._missed_changes = 0
                self._apply(reply.events)
                return True
            if not reply.created:
                self._quiet_until = reply.header.revision
        return False

    def _lost(self, endpoint: str, reason: str) -> UnavailableError:
        if not self._stopped.is_set():
            self._gateway.move_on_from(endpoint)
        return UnavailableError(f"Lost etcd at {endpoint}: {reason}")

    def _apply(self, events: list[Pair]) -> None:
        for event in events:
            if event.deleted:
                self._entries.pop(event.key, None)
            else:
                self._entries[event.key] = event.value
            # Not the header's revision, which runs ahead of events that are being replayed.
            self._revision = event.revision
            # A folder is handed over whole, so that is done once for a burst of changes.
            if not self._keys.depth or event is events[-1]:
                self._listener(self._entries)
