"""Tasks that any replica can serve, such as searches."""

from collections.abc import Collection as Several
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Self
from urllib.parse import quote

from solrroute._engine.request import BUILD_PARAMS, HandlerRequest
from solrroute._engine.steering import (
    active_node,
    healthiest,
    in_stable_order,
    pick_node,
    preferred,
    steering_rules,
)
from solrroute._engine.task import Attempt, Blocked, Plan, PlanInput, Task
from solrroute._engine.verdicts import Kind, Verdict
from solrroute._model.collection import Collection, Replica, Shard
from solrroute._model.hashing import key_range
from solrroute._model.solrconfig import SolrConfig
from solrroute._model.state import plain_name
from solrroute._net.http.messages import Request

# Sending a query again throws away the work done on it. So the longer it had been running, the
# longer a node must be silent: this share of that time, up to this many seconds.
_SILENCE_PER_SECOND_INVESTED = 0.25
_MAX_SILENCE_REQUIRED = 2.0

# It matches nothing, so a handler's default facets and highlighting cost nothing either.
_SMALL_QUERY = {"q": "{!bool}", "rows": 0, "distrib": "false", "wt": "json"}
# It reads one document's stored fields. A random `start` makes that one which is not in a cache.
_ONE_DOCUMENT = {
    **_SMALL_QUERY,
    "q": "*:*",
    "defType": "lucene",
    "sort": "_docid_ asc",
    "rows": 1,
    "fl": "*",
    **dict.fromkeys(("facet", "group", "hl", "mlt", "spellcheck", "stats"), "false"),
}

_TOO_LONG = (414, 431)
_STEERED_URL_LIMIT = 3000  # leaves room for a large token


class Read(Task):
    """A request that goes to one coordinator, which may fan it out to every shard."""

    needs_its_core = False
    _handlers_preference = ""

    def __init__(self, name: str, query: HandlerRequest, *, sticky: bool = False) -> None:
        super().__init__(name)
        self.query = query
        self._sticky = sticky

    def as_search(self, may_hedge: bool) -> Self:
        self.is_search, self.may_hedge = True, may_hedge
        return self

    def needs_config(self, inputs: PlanInput) -> bool:
        return self.is_search and bool(inputs.health.benched or inputs.slow)

    def take_config(self, config: SolrConfig) -> bool:
        added = config.params_of(self.query.handler_path)
        self._handlers_preference = added.get("shards.preference", "")
        applied = replace(self.query, params={**added, **self.query.params})
        self.may_hedge &= not any(map(applied.is_true, BUILD_PARAMS & added.keys()))
        return False

    def plan_for(self, collections: tuple[Collection, ...], inputs: PlanInput) -> Plan:
        query, shards = self.query, self._shards(collections)
        if len(shards) == 1 and len(collections) == 1 and (replicas := self._replicas(shards[0])):
            return self._to_core(query, collections[0], shards[0], replicas, inputs)

        if self._is_hidden and (replicas := [r for s in shards for r in self._replicas(s)]):
            return self._to_core(query, collections[0], None, replicas, inputs)

        whole = shards is collections[0].active_shards
        nodes = collections[0].usable_nodes if whole else _nodes([*map(self._replicas, shards)])
        # With nothing usable the state may be what is wrong, as after a ZooKeeper outage.
        nodes = nodes or _nodes([shard.replicas for c in collections for shard in c.active_shards])
        if not nodes:
            return Blocked.because(f"{self.name!r} has no replicas.")
        node = self._pick_node(self._preferred_nodes(shards, inputs) or nodes, collections, inputs)
        depends_on = nodes
        if query.param("distrib").lower() == "false":
            depends_on = (node,)
        elif query.zones:
            # Solr's own rule for a property has no effect in some versions, so we name replicas.
            preference, usable = self._preference(inputs), [*map(self._replicas, shards)]
            best = [preferred(each, preference, query, inputs) for each in usable if each]
            depends_on = tuple(dict.fromkeys((*_nodes(best), node)))
            others = ",".join(rule for rule in preference.split(",") if rule not in query.zones)
            query = _steered(query, steering_rules(chain(*best), preference, query, inputs), others)
        elif (inputs.health.benched or inputs.slow) and not (
            inputs.health.benched.keys().isdisjoint(nodes) and inputs.slow.isdisjoint(nodes)
        ):
            usable = [self._replicas(shard) for shard in shards]
            choices = [healthiest(replicas, inputs) for replicas in usable]
            depends_on = tuple(dict.fromkeys((*_nodes(choices), node)))
            affected = [c for c, all_ in zip(choices, usable, strict=True) if len(c) < len(all_)]
            preference = self._preference(inputs)
            query = _steered(
                query, steering_rules(chain(*affected), preference, query, inputs), preference
            )
        return Attempt(node, query.to(self.name), depends_on, nodes, collections[0].name)

    def reason_to_distrust(self, attempt: Attempt, inputs: PlanInput) -> Verdict | None:
        verdict = super().reason_to_distrust(attempt, inputs)
        if verdict and attempt.response and not self.query.param("omitHeader"):
            # It may be from a handler of the user's own that omits its header by default.
            self.query = self.query.with_params({"omitHeader": "false"})
            return replace(verdict, kind=Kind.UNANSWERED)
        return verdict

    def drop_bad_part(self, verdict: Verdict) -> bool:
        """The URL shares its limit with the headers, whose size we do not know."""
        may_become_form = self.query.can_be_form and self.query.longest_get
        if verdict.status not in _TOO_LONG or not may_become_form:
            return False
        self.query = replace(self.query, longest_get=0)
        return True

    def should_abandon(self, attempt: Attempt, inputs: PlanInput) -> bool:
        benched = [url for url in inputs.health.benched if url in attempt.depends_on]
        silent = [url for url in benched if self._has_been_silent(url, attempt, inputs)]
        return bool(silent) and self.repeatable and self.can_do_without(silent, inputs)

    def trials(
        self, nodes: Several[str], reads_disk: bool, inputs: PlanInput
    ) -> dict[str, Request]:
        shards = self._shards(inputs.state.resolve(self.name) or ())
        replicas = [r for shard in reversed(shards) for r in shard.usable_replicas]
        cores = {r.base_url: r.core for r in replicas if r.base_url in nodes}
        # Not the search's own handler, whose defaults may do anything, such as build.
        handler, params = "get" if self.query.handler == "get" else "select", _SMALL_QUERY
        if reads_disk:
            handler, params = "select", {**_ONE_DOCUMENT, "start": inputs.random.randrange(1000)}
        query = HandlerRequest("GET", handler, params, headers=self.query.headers)
        return {url: query.to(core) for url, core in cores.items()}

    def cluster_explains_failure(self, attempt: Attempt, inputs: PlanInput) -> bool:
        if attempt.reply.status < 500:
            return attempt.node in inputs.health.benched
        shards = self._shards(inputs.state.resolve(self.name) or ())
        return any(
            all(replica.base_url in inputs.health.benched for replica in self._replicas(shard))
            for shard in shards
        )

    def _preferred_nodes(self, shards: Sequence[Shard], inputs: PlanInput) -> Sequence[str]:
        """For the coordinator. Empty without a preference. `replica.base` only breaks ties."""
        preference = self.query.param("shards.preference")
        if not preference or preference.startswith("replica.base"):
            return ()
        replicas = [r for shard in shards for r in self._replicas(shard)]
        return _nodes([preferred(replicas, preference, self.query, inputs)]) if replicas else ()

    @property
    def _is_hidden(self) -> bool:
        """Whether an alias may have taken its collection's name, so that only a core will do."""
        return plain_name(self.name) != self.name

    def _has_been_silent(self, url: str, attempt: Attempt, inputs: PlanInput) -> bool:
        if not inputs.health.is_silent(url):
            return False
        silence = inputs.health.silence(url)
        invested = inputs.now - attempt.sent_at - silence
        return silence >= min(invested * _SILENCE_PER_SECOND_INVESTED, _MAX_SILENCE_REQUIRED)

    def _replicas(self, shard: Shard) -> Sequence[Replica]:
        return shard.usable_replicas

    def _shards(self, collections: Sequence[Collection]) -> Sequence[Shard]:
        if len(collections) == 1:
            return shards_visited(collections[0], self.query)
        return [shard for each in collections for shard in shards_visited(each, self.query)]

    def _to_core(
        self,
        query: HandlerRequest,
        collection: Collection,
        shard: Shard | None,
        replicas: Sequence[Replica],
        inputs: PlanInput,
    ) -> Attempt:
        """A core answers for its own shard, ignoring `shards.preference`, so we apply that here."""
        preference = self._preference(inputs)
        healthy, choices = (
            healthiest(replicas, inputs),
            preferred(replicas, preference, query, inputs),
        )
        if preference and not self._sticky:
            choices = in_stable_order(choices, preference, query)[:1] or choices
        node = self._pick_node([replica.base_url for replica in choices], [collection], inputs)
        chosen = inputs.random.choice([replica for replica in choices if replica.base_url == node])
        # Some requests fan out even so: grouping, `shortCircuit=false`, `shards=`.
        leader = shard.leader if shard else None
        if fallbacks := self._fallbacks(chosen, healthy, replicas, leader):
            query = _steered(
                query, steering_rules(fallbacks, preference, query, inputs), preference
            )
        # If the state may lag, only Solr knows what the name means now.
        goes_by_name = inputs.state.may_lag and not (self.needs_its_core or self._is_hidden)
        index = self.name if goes_by_name else chosen.core
        is_for_all = index != chosen.core and len(collection.shards) > 1
        depends_on = _nodes([healthy]) if is_for_all or query.param("shards") else (node,)
        where = collection.name, shard.name if shard else None, chosen.core
        return Attempt(node, query.to(index), depends_on, _nodes([replicas]), *where)

    def _pick_node(
        self, nodes: Sequence[str], collections: Sequence[Collection], inputs: PlanInput
    ) -> str:
        favourite = active_node(collections, inputs.health, inputs.slow) if self._sticky else None
        return pick_node(nodes, favourite, inputs)

    def _preference(self, inputs: PlanInput) -> str:
        own = self.query.param("shards.preference") or self._handlers_preference
        return own or inputs.state.default_preference

    def _fallbacks(
        self,
        chosen: Replica,
        healthy: Sequence[Replica],
        replicas: Sequence[Replica],
        leader: Replica | None,
    ) -> Sequence[Replica]:
        """The replicas that the chosen core must prefer if it hands the request on."""
        return healthy if len(healthy) < len(replicas) else ()


def shards_visited(collection: Collection, query: HandlerRequest) -> Sequence[Shard]:
    """The shards that Solr will visit, as far as the parameters tell."""
    if "shards" not in query.params and "_route_" not in query.params:
        return collection.active_shards
    named, routes = query.param("shards"), query.param("_route_")
    narrowed = _narrowed(collection, named, routes) if named or routes else ()
    return narrowed or collection.active_shards


def _narrowed(collection: Collection, named: str, routes: str) -> list[Shard]:
    if named or collection.router.is_implicit:
        shards = [collection.shard(name) for name in (named or routes).split(",")]
        return [shard for shard in shards if shard] if all(shards) else []
    # Solr reads escapes and macros in the value; that is left to it.
    if collection.router.name != "compositeId" or "\\" in routes or "${" in routes:
        return []
    found: dict[str, Shard] = {}
    for key in routes.split(","):
        hashes = key_range(key)
        owner = collection.shard_for(key)
        if owner and owner.range and hashes.low in owner.range and hashes.high in owner.range:
            found[owner.name] = owner
        else:
            shards = [s for s in collection.active_shards if s.range and s.range.overlaps(hashes)]
            found |= {shard.name: shard for shard in shards if shard}
    return list(found.values())


def _nodes(groups: Sequence[Sequence[Replica]]) -> tuple[str, ...]:
    return tuple({replica.base_url: None for replicas in groups for replica in replicas})


def _steered(query: HandlerRequest, rules: list[str], preference: str) -> HandlerRequest:
    if not query.can_be_form:
        # The rules have to fit in the URL.
        room = _STEERED_URL_LIMIT - len(query.to(None).path)
        rules = [rule for rule in rules if (room := room - len(quote(rule, safe="")) - 3) > 0]
    if not rules:
        return query
    return query.with_params({"shards.preference": ",".join(filter(None, [*rules, preference]))})
