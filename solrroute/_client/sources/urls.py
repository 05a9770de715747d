"""The state behind Solr URLs: SolrCloud's if they give it, and otherwise that of their cores."""

import contextlib
import logging
import re
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from immutabledict import immutabledict

from solrroute._client.sources.http import POLL_INTERVAL, SETTLED_TIMEOUT, HttpSource, Reach
from solrroute._client.sources.source import Interests, Publish
from solrroute._engine.machine import Call
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._engine.tasks.nodes import AskOnce
from solrroute._engine.verdicts import Kind
from solrroute._model.standalone import (
    ROLE_REFUSALS,
    Core,
    as_collection,
    index_of,
    says_it_follows,
    why_no_leader,
)
from solrroute._model.state import ALL_NAMES, ConnectionState, Snapshot
from solrroute.errors import ConfigurationError, RejectedError, ServerError, UnavailableError

_log = logging.getLogger("solrroute")


class UrlSource(HttpSource):
    def __init__(
        self,
        urls: Sequence[str],
        names: Sequence[str],
        reach: Reach,
        interests: Interests,
        publish: Publish,
    ) -> None:
        """If the user gave pysolr's URLs, `names` holds what each of them ended in."""
        self._urls, self._names = urls, names
        self._is_standalone = self._is_closed_cloud = False
        self._cores: dict[str, list[Core]] = {}
        super().__init__(lambda: urls, reach, interests, publish)

    def _poll(self) -> None:
        if not self._is_standalone:
            try:
                return super()._poll()
            except (RejectedError, ServerError) as error:
                self._is_standalone = not self._builder and "SolrCloud mode" in str(error)
                # Whoever uses pysolr may well have no right, or no way, to the Collections API.
                is_closed = not self._builder and error.status in (403, 404)
                if not (self._is_standalone or (is_closed and self._names)):
                    if is_closed and re.search(r"/solr/[^/]+$", self._urls[0]):
                        raise ConfigurationError(
                            f"{self._urls[0]} is no base URL. Leave off its last part, or give it "
                            "to `connect` without a collection."
                        ) from error
                    raise
        self._all_due_at = time.monotonic() + POLL_INTERVAL
        return self._publish(self._snapshot_of_cores())

    def _definition(self, name: str) -> Any:
        if len(set(self._names)) > 1:
            raise ConfigurationError("URLs of SolrCloud must all name the same collection.")
        definition = super()._definition(name)
        shards = (definition or {}).get("shards", {}).values()
        replicas = [replica for shard in shards for replica in shard["replicas"].values()]
        # A single node, as in Docker, often advertises an address that only it can reach.
        is_one_node = len(self._learned) == len({r["node_name"] for r in replicas}) == 1
        if is_one_node and self._names and list(self._urls) == self._last_used:
            for replica in replicas:
                replica["base_url"] = self._urls[0]
        return definition

    def _snapshot_of_cores(self) -> Snapshot:
        names = self._interests.names()
        self._cores = {n: self._cores.get(n) or self._cores_of(n) for n in names - {ALL_NAMES}}
        cores = [core for each in self._cores.values() for core in each]
        trouble = self._learn_of(cores) if cores else None
        absent = {name for name, each in self._cores.items() if all(c.is_missing for c in each)}
        present = {name: each for name, each in self._cores.items() if name not in absent}
        leaders = {name: self._leader_among(each) for name, each in present.items()}
        nodes = [c for c in cores if c.is_up or c.is_missing] if cores else self._cores_of("")
        return Snapshot(
            live_nodes=frozenset(core.node_name for core in nodes),
            collections=immutabledict(
                (n, as_collection(n, present[n], leaders[n])) for n in present
            ),
            connection=ConnectionState.SUSPENDED if trouble else ConnectionState.CONNECTED,
            is_stale=bool(trouble),
            url_scheme=self._urls[0].partition(":")[0],
            is_loaded=True,
            trouble=trouble,
            absent=frozenset(absent),
            all_names=self._core_names() if absent or ALL_NAMES in names else None,
            routed_aliases=frozenset(present if self._is_closed_cloud else ()),
            has_fixed_urls=True,
            why_no_leader=immutabledict(
                (n, why_no_leader(present[n])) for n in present if not leaders[n]
            ),
        )

    def _cores_of(self, name: str) -> list[Core]:
        names = self._names if name in self._names[:1] else [name] * len(self._urls)
        return [Core(*pair) for pair in dict.fromkeys(zip(self._urls, names, strict=True))]

    def _learn_of(self, cores: Sequence[Core]) -> UnavailableError | None:
        """Returns what is wrong if none of them answers."""
        asked, call = self._ask_each(cores, "replication", command="details", follower="false")
        for core, task in asked.items():
            core.is_up, core.status = task.answer is not None, 0
            core.hides_role = core.is_up or task.status in ROLE_REFUSALS
            if task.answer:
                core.is_follower = says_it_follows(task.answer.response)
                core.index = index_of(_part(task, "details"))
        unsure = [
            c for c, task in asked.items() if task.status and not (c.is_up and self._is_standalone)
        ]
        if unsure:
            asked, call = self._ask_each(unsure, "select", q="*:*", rows="0", omitHeader="false")
        for core in unsure:
            task, verdict = asked[core], asked[core].verdict
            core.is_up = task.status in (200, 400)  # an operator may forbid this query
            is_starting = verdict is not None and verdict.kind is Kind.NOT_READY
            core.status = 0 if core.is_up or is_starting else task.status
            if task.answer and "zkConnected" in task.answer.response.get("responseHeader", {}):
                self._note_closed_cloud()
        if any(core.is_up or core.is_missing for core in cores):
            return None
        if refusal := next((t.status for t in asked.values() if t.status in (401, 403)), None):
            raise call.explained(RejectedError("Solr refuses us.", refusal))
        trouble = call.explained(UnavailableError("No Solr server answers."))
        if not self._state.is_loaded:
            raise trouble
        return trouble

    def _leader_among(self, cores: Sequence[Core]) -> Core | None:
        found = [core for core in cores if core.is_up and not core.is_follower]
        if self._is_closed_cloud:
            return next(iter(found), None)  # any node passes a write on
        found = [core for core in found if core.is_follower is False or core.hides_role]
        if found and len(cores) > 1 and not (len(found) == 1 and found[0].was_leader):
            found = self._shown_to_lead(
                [core for core in found if core.is_follower is False], cores
            )
        if len(found) != 1:
            return None
        for core in cores:
            core.was_leader = core is found[0]
        return found[0]

    def _shown_to_lead(self, candidates: Sequence[Core], cores: Sequence[Core]) -> list[Core]:
        """By their settings, and failing that by a follower, which may use another URL for it."""
        asked, _ = self._ask_each(candidates, "config/requestHandler", componentName="/replication")
        keys = ("config", "requestHandler", "/replication", "leader")
        sections = {core: _part(task, *keys) for core, task in asked.items()}
        configured = [
            core
            for core, section in sections.items()
            if isinstance(section, dict) and str(section.get("enable", True)).lower() == "true"
        ]
        if len(configured) == 1:
            return configured
        followers = [core for core in cores if core.is_up and core.is_follower]
        asked, _ = self._ask_each(followers, "replication", command="details", follower="true")
        followed = [
            index_of(_part(t, "details", "follower", "leaderDetails")) for t in asked.values()
        ]
        return [core for core in configured or candidates if core.index in followed]

    def _core_names(self) -> frozenset[str]:
        asked, _ = self._ask_each(self._cores_of(""), "admin/cores", indexInfo="false")
        return frozenset(name for task in asked.values() for name in _part(task, "status") or ())

    def _note_closed_cloud(self) -> None:
        if not self._is_closed_cloud:
            _log.warning("SolrCloud does not give us its state, so it has to pass our writes on")
        self._is_closed_cloud = True

    def _ask_each(
        self, cores: Sequence[Core], handler: str, **params: str
    ) -> tuple[dict[Core, AskOnce], Call]:
        def task_for(core: Core) -> AskOnce:
            path = f"{quote(core.name, safe='')}/{handler}".lstrip("/")
            query = HandlerRequest("GET", path, {**READABLE_REPLY, **params}, any_reply=True)
            return AskOnce(core.base_url, query, self._urls)

        tasks = {core: task_for(core) for core in cores}
        call = Call(tasks.values(), time.monotonic() + max(self._timeout, SETTLED_TIMEOUT))
        with contextlib.suppress(UnavailableError):  # some were too slow, and count as down
            self._perform(call)
        return tasks, call


def _part(task: AskOnce, *keys: str) -> Any:
    value: Any = task.answer.response if task.answer else None
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
