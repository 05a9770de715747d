"""A cluster on a simulated clock, under the real clients and drivers.

fixtures/README.md describes the scenario format that `World` takes.
"""

import heapq
import itertools
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatch
from random import Random
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote

import orjson

from solrroute._client.sources.source import Simulation, Source
from solrroute._model.builder import SnapshotBuilder
from solrroute._model.state import members
from solrroute._net.clock import Clock
from solrroute._net.http.messages import Failure, Reply
from solrroute.errors import UnavailableError
from tests.support import states
from tests.support.fake_solr import SMALL_QUERY
from tests.support.thread_dumps import FINISHING, IDLE, STALLED, dump_of, thread

DEFAULT_SHARDS = {"shard1": ["n1", "n2"], "shard2": ["n2", "n3"]}
OWNERS = {"a": "shard2", "b": "shard1", "c": "shard1", "d": "shard2"}
ROUND_TRIP = 0.002
SCHEMA = {
    "uniqueKey": "id",
    "fields": [{"name": "id", "type": "string"}],
    "dynamicFields": [{"name": "*", "type": "string"}],
    "fieldTypes": [{"name": "string", "class": "solr.StrField", "indexed": True}],
    "copyFields": [],
}
ONE_DOCUMENT = "sort=_docid_"
_UNSEEN_IN_THE_STATE = {"at", "dead", "frozen", "stalled", "slow", "pause_client", "solr"}


def url_of(node):
    return f"http://{node}:8983/solr"


def commands_in(body):
    """The (verb, payload) pairs of an update, whose JSON may repeat keys."""
    if body.startswith(b"["):
        return [("add", document) for document in orjson.loads(body)]
    top_level = []
    json.loads(body, object_pairs_hook=lambda pairs: top_level.append(pairs) or dict(pairs))
    return [
        (verb, payload)
        for verb, value in top_level[-1]
        for payload in (value if isinstance(value, list) else [value])
    ]


@dataclass
class Delivery:
    """A request that reached a node."""

    at: float
    node: str
    index: str
    handler: str
    params: dict
    commands: list = field(default_factory=list)
    is_being_served: bool = False
    busy_until: float = 0

    @property
    def ids(self):
        return [
            str(p.get("id", p.get("query", "?")) if isinstance(p, dict) else p)
            for _, p in self.commands
        ]

    def __str__(self):
        what = "commit" if "commit" in self.params else self.handler
        return (
            f"{self.node} {self.index.removeprefix('books_')} {what} {','.join(self.ids)}".strip()
        )


class SimulatedState(Simulation):
    """Give it as a source. The clock and the network stay real."""

    def __init__(self, **setup):
        faults = {"dead": [], "frozen": [], "stalled": [], "slow": {}, "gone": [], "leaderless": []}
        self.setup = {"shards": DEFAULT_SHARDS, "version": 1, **faults, **setup}

    def __getstate__(self):
        return {"setup": self.setup}

    def open_source(self, interests, publish):
        class Silent(Source):
            interests_changed = close = lambda self: None

        self.publish = publish
        self.change({})
        return Silent(interests, publish)

    def change(self, changes):
        self.setup |= changes
        if not changes or changes.keys() - _UNSEEN_IN_THE_STATE:
            self.publish(self.snapshot())

    def snapshot(self):
        setup = self.setup
        shards = {shard: list(map(url_of, nodes)) for shard, nodes in setup["shards"].items()}
        live = {url for urls in shards.values() for url in urls} - set(map(url_of, setup["gone"]))
        builder = SnapshotBuilder(None, map(states.node_name, live))
        builder.set_aliases("aliases", orjson.dumps(setup.get("aliases", {})))
        builder.set_properties(setup.get("properties", {}))
        for name in ("books", "other"):
            definition = states.definition(shards, name, router=setup.get("router", {}))
            definition["perReplicaState"] = setup.get("per_replica_state", False)
            definition |= setup.get("settings", {}).get(name, {})
            for shard, described in definition["shards"].items():
                described["range"] = setup.get("ranges", {}).get(shard, described["range"])
                described["state"] = setup.get("shard_states", {}).get(shard, "active")
                if setup.get("router", {}).get("name") == "implicit":
                    described["range"] = None
                for replica in described["replicas"].values():
                    node = replica["node_name"].partition(":")[0]
                    replica["type"] = setup.get("types", {}).get(node, "NRT")
                    if node in setup.get("down", ()):
                        replica["state"] = "down"
                    if shard in setup["leaderless"]:
                        replica.pop("leader", None)
            builder.add_collection(name, name, definition, None, setup["version"])
        builder.rejoined["books"] = frozenset(
            states.node_name(url_of(node)) for node in setup.get("rejoined", ())
        )
        if setup.get("source") == "stale":
            builder.trouble = UnavailableError("The source is out of reach.")
        return builder.finish(is_polled=setup.get("source") == "polled")


class _Alarm:
    """Waiting on it is what makes a world's time pass."""

    def __init__(self, world):
        self._world, self._has_rung = world, False

    def ring(self):
        self._has_rung = True

    def wait(self, seconds):
        self._world.pass_time(seconds, lambda: self._has_rung)
        self._has_rung = False


class _AsyncAlarm(_Alarm):
    async def wait(self, seconds):
        super().wait(seconds)


class World(SimulatedState):
    """A source that also brings the clock and the network."""

    def __init__(self, scenario, seed=0):
        super().__init__(**scenario.get("cluster", {}))
        self.now = 0.0
        self.deliveries, self.probes, self.small_queries, self.applied = [], [], [], []
        self.config_reads = []
        self.clock = Clock(
            lambda: self.now, lambda: _Alarm(self), lambda: _AsyncAlarm(self), self._repeat
        )
        self.http, self.random = self, Random(seed)
        self._rules = [dict(rule) for rule in scenario.get("replies", [])]
        self._agenda, self._order, self._held = [], itertools.count(), []
        for event in scenario.get("events", []):
            self.at(event["at"], lambda event=event: self.change(event))

    @property
    def increments(self):
        return Counter(p["id"] for _, p in self.applied if "inc" in str(p))

    def at(self, when, action):
        heapq.heappush(self._agenda, (when, next(self._order), action))

    def _repeat(self, _name, seconds, work):
        def again():
            if not stopped:
                work()
                self.at(self.now + seconds, again)

        stopped = []
        self.at(self.now + seconds, again)
        return lambda: stopped.append(True)

    def pass_time(self, seconds, interrupted=lambda: False):
        until = self.now + max(seconds, 1e-6)
        while not interrupted():
            if not self._agenda or self._agenda[0][0] > until:
                self.now = max(self.now, until)
                return
            when, _, action = heapq.heappop(self._agenda)
            self.now = max(self.now, when)
            action()

    def change(self, changes):
        self.now += changes.get("pause_client", 0)
        self.setup |= changes
        held, self._held = self._held, []
        for resume in held:
            resume()
        super().change(changes)

    def launch(self, dispatch, arrive):
        request, timeouts = dispatch.request, dispatch.timeouts
        node = re.match(r"http://(\w+)", dispatch.address())[1]
        sent = node not in self.setup["dead"]
        exchange = SimpleNamespace(over=False)

        def finish(outcome):
            if not exchange.over:
                exchange.over = True
                arrive(outcome)

        def abort():
            exchange.over = True
            return Failure(sent, "we stopped waiting", timed_out=True)

        exchange.abort = abort
        if timeouts[0] == timeouts[1]:  # a probe, which no deadline ends
            self.at(self.now + timeouts[1], lambda: finish(Failure(True, "slow", timed_out=True)))
        if not sent:
            self.at(self.now + ROUND_TRIP, lambda: finish(Failure(False, "refused")))
        elif request.path.startswith("/admin/info/key"):
            self.probes.append((self.now, node))
            delay = self.setup.get("round_trip", ROUND_TRIP)
            self._when_awake(node, [], delay, lambda: finish(Reply(200)), finish)
        elif request.path.startswith("/admin/info/threads"):
            self._when_awake(node, [], ROUND_TRIP, lambda: finish(self._thread_dump(node)), finish)
        elif request.path.startswith("/admin/info/health"):
            starting = node in self.setup.get("starting", ())
            reply = Reply(503, b'{"num_cores_unhealthy": 1}') if starting else Reply(200)
            reply = Reply(503) if node in self.setup.get("disconnected", ()) else reply
            reply = Failure(True, "reset") if node in self.setup.get("untold", ()) else reply
            self._when_awake(node, [], ROUND_TRIP, lambda: finish(reply), finish)
        elif request.path.startswith("/admin/cores") and "action=STATUS" in request.path:
            published = self.setup.get("published", {})
            cores = {core: {"lastPublished": state} for core, state in published.items()}
            reply = Reply(200, orjson.dumps({"responseHeader": {}, "status": cores}))
            self._when_awake(node, [], ROUND_TRIP, lambda: finish(reply), finish)
        elif reply := self._configuration(request.path):
            self.config_reads.append(request.path)
            self._use_indexes(node, [], ROUND_TRIP, lambda: finish(reply), finish)
        elif ONE_DOCUMENT in request.path and node in self.setup.get("dead_disks", ()):
            self.small_queries.append(request.path)
        elif SMALL_QUERY in request.path or ONE_DOCUMENT in request.path:
            self.small_queries.append(request.path)
            delay = self.setup.get("round_trip", ROUND_TRIP)
            if status := self.setup.get("small_query_status"):
                self.at(self.now + delay, lambda: finish(Reply(status)))
            self._use_indexes(node, [], delay, lambda: finish(Reply(200)), finish)
        else:
            self._serve(self._deliver(node, request), finish)
        return exchange

    def _configuration(self, path):
        """The schema, the configuration, or a handler's echo, if the request is for one of them."""
        if "/config?" in path:
            body = {"config": self.setup.get("config", {})}
        elif "showDefaults" in path:
            body = {"schema": SCHEMA, **SCHEMA}
        elif SMALL_QUERY in path and "echoParams" in path:
            body = {}
        else:
            return None
        return Reply(200, orjson.dumps({"responseHeader": {}, **body}))

    def _thread_dump(self, node):
        """Each update that its node has not answered has a thread, until the rule's `busy_for`."""
        if self.setup.get("hides_threads"):
            return Reply(403)
        threads = [thread(-1, IDLE)] + [
            thread(number, STALLED if self.now < each.busy_until else FINISHING)
            for number, each in enumerate(self.deliveries)
            if each.node == node and (each.is_being_served or self.now < each.busy_until)
        ]
        return Reply(200, orjson.dumps(dump_of(threads)))

    def _deliver(self, node, request):
        path, _, query = request.path.partition("?")
        _, index, handler = path.split("/", 2)
        is_form = "form" in request.headers.get("Content-Type", "")
        params = parse_qs(f"{query}&{request.body.decode()}" if is_form else query)
        commands = commands_in(request.body) if handler == "update" and not is_form else []
        delivery = Delivery(self.now, node, unquote(index), handler, params, commands)
        self.deliveries.append(delivery)
        return delivery

    def _serve(self, delivery, finish):
        rule = next(
            (r for r in self._rules if r.get("times", 1) and fnmatch(str(delivery), r["to"])), {}
        )
        rule["times"] = rule.get("times", 1) - 1
        delay = rule.get("after", self.setup.get("round_trip", ROUND_TRIP))
        reply = self._reply(delivery, rule)
        others = [] if "status" in rule or rule.get("at_once") else self._also_needs(delivery)
        if delivery.node not in self.setup["frozen"]:
            count = (
                len(delivery.commands) if rule.get("status", 200) == 200 else rule.get("applies", 0)
            )
            if "stores" in rule:
                listed = zip(delivery.ids, delivery.commands, strict=True)
                self.applied += [command for id_, command in listed if id_ in rule["stores"]]
            else:
                self.applied += delivery.commands[:count]
        else:
            reply = Reply(510) if delivery.commands else reply
        delivery.is_being_served = delivery.handler == "update" and not rule.get("in_proxy")
        delivery.busy_until = self.now + rule.get("busy_for", 0)

        def answer():
            delivery.is_being_served = False
            finish(reply)

        self._use_indexes(delivery.node, others, delay, answer, finish)

    def _use_indexes(self, node, others, delay, answer, finish):
        delay += max(self.setup["slow"].get(each, 0) for each in (node, *others))
        self._when_awake(node, others, delay, answer, finish, held_by=("frozen", "stalled"))

    def _also_needs(self, delivery):
        """A leader waits for its followers, and a coordinator for its worst choice of replica."""
        shard = delivery.index.partition("_")[2]
        shards = self.setup["shards"]
        live = {s: [n for n in nodes if n not in self.setup["gone"]] for s, nodes in shards.items()}
        if delivery.handler == "update":
            return live.get(shard, [])
        if shard or delivery.params.get("distrib") == ["false"]:
            return []
        rules = delivery.params.get("shards.preference", [""])[0]
        steered = {s: [n for n in nodes if url_of(n) in rules] for s, nodes in live.items()}
        return [node for s, nodes in live.items() for node in steered[s] or nodes]

    def _when_awake(self, node, others, delay, answer, finish, held_by=("frozen",)):
        def check():
            if node in self.setup["dead"]:
                finish(Failure(True, "reset"))
            elif any({node, *others} & set(self.setup[fault]) for fault in held_by):
                self._held.append(check)
            else:
                answer()

        self.at(self.now + delay, check)

    def _reply(self, delivery, rule):
        if rule.get("reset"):
            return Failure(True, "reset")
        if "body" in rule:
            return Reply(rule.get("status", 200), rule["body"].encode())
        status = rule.get("status", 200)
        body = {"responseHeader": {"status": 0, "QTime": 1, **rule.get("header", {})}}
        if status != 200:
            body["error"] = {"msg": rule.get("message", "no")}
            if applied := delivery.ids[: rule.get("applies", 0)]:
                body["adds"] = [part for id_ in applied for part in (id_, 17)]
        else:
            body = self._own_state(delivery, body) | self._found(delivery)
        return Reply(status, orjson.dumps(body), rule.get("retry_after"))

    def _own_state(self, delivery, body):
        """What Solr adds when it is asked to. Unless the scenario says so, we know it all."""
        solr = self.setup | self.setup.get("solr", {})
        if name := delivery.params.get("collection"):
            aliases = solr.get("aliases", {}).get("collection", {})
            resolved = members(name[0], {a: tuple(m.split(",")) for a, m in aliases.items()})
            body["responseHeader"]["params"] = {"collection": ",".join(resolved)}
        if asked := delivery.params.get("_stateVer_"):
            body["_stateVer_"] = {asked[0].partition(":")[0]: solr["version"]}
        return body

    def _found(self, delivery):
        """A search has one hit. A get finds every id, but only in the shard that owns it."""
        if delivery.handler == "update":
            return {}
        collection = delivery.index.partition("_")[0]
        ids = delivery.params.get("id", []) if delivery.handler == "get" else ["hit"]
        if delivery.handler == "get" and (shards := delivery.params.get("shards")):
            owners = self.setup.get("solr", {}).get("owners", {})
            ids = [id_ for id_ in ids if [owners.get(id_, OWNERS.get(id_))] == shards]
        docs = [{"id": id_, "from": collection} for id_ in ids]
        return {"response": {"numFound": len(docs), "docs": docs}}
