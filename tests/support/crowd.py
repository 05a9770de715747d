"""Many callers at once on the simulated clock, and a cluster that takes time to search."""

import asyncio
import heapq
import math
from collections import Counter
from dataclasses import dataclass

import solrroute.aio
from solrroute._net.clock import Clock
from tests.support.simulation import World, url_of

THREE_BY_TWO = {"shard1": ["n1", "n2"], "shard2": ["n2", "n3"], "shard3": ["n3", "n1"]}


@dataclass
class Search:
    began: float
    seconds: float


class _SharedAlarm:
    """Time passes only once every caller is waiting."""

    def __init__(self, world):
        self._world, self._has_rung, self._sleeper = world, False, None

    def ring(self):
        self._has_rung = True
        self._wake(self._sleeper)

    def _wake(self, sleeper):
        if sleeper and not sleeper.done():
            self._world.awake += 1
            sleeper.set_result(None)

    async def wait(self, seconds):
        if not self._has_rung:
            self._sleeper = sleeper = asyncio.get_running_loop().create_future()
            self._world.at(self._world.now + max(seconds, 1e-6), lambda: self._wake(sleeper))
            self._world.awake -= 1
            await sleeper
        self._has_rung = False


class Crowd(World):
    """A coordinator picks replicas as Solr does, and a query `cost:0.5` takes that long on each.

    With `queueing`, a node works on one shard's query at a time. A node in `dead_disks` answers
    only the queries that match nothing. `cost_factors` make some shards costlier.
    """

    def __init__(self, shards=THREE_BY_TWO, replies=(), seed=0, **setup):
        super().__init__({"cluster": {"shards": shards, **setup}, "replies": replies}, seed)
        self.clock = Clock(lambda: self.now, self.clock.alarm, lambda: _SharedAlarm(self))
        self.awake, self.served, self._free_at = 0, [], Counter()

    @property
    def requests(self):
        return len(self.deliveries) + len(self.small_queries)

    def shares(self, since):
        counts = Counter(node for at, node in self.served if at >= since)
        return {node: count / counts.total() for node, count in counts.items()}

    def run(
        self, *clients, seconds=math.inf, each=math.inf, query=lambda n: "cost:0.006", **params
    ):
        """One caller for each client given, which searches without a pause."""
        searches, ends = [], self.now + seconds

        async def caller(solr):
            number = 0
            try:
                while self.now < ends and number < each:
                    began, number = self.now, number + 1
                    assert (await solr.search(query(number), **params)).hits == 1
                    searches.append(Search(began, self.now - began))
            finally:
                self.awake -= 1

        async def main():
            self.awake = len(clients)
            callers = asyncio.gather(*map(caller, clients))
            while not callers.done():
                await asyncio.sleep(0)
                while not self.awake and self._agenda and len(asyncio.all_tasks()) > 1:
                    when, _, action = heapq.heappop(self._agenda)
                    self.now = max(self.now, when)
                    action()
            await callers

        asyncio.run(main())
        return searches

    def client(self, **options):
        return solrroute.aio.connect(self, "books", unique_key="id", **options)

    def _serve(self, delivery, finish):
        query = delivery.params.get("q", [""])[0]
        if not query.startswith("cost:"):
            return super()._serve(delivery, finish)
        replicas = self._replicas_for(delivery)
        self.served += [(self.now, node) for node in replicas.values()]
        if not {*replicas.values()}.isdisjoint(self.setup.get("dead_disks", ())):
            return None
        reply = self._reply(delivery, {})
        seconds = max(self._work(*replica, float(query[5:])) for replica in replicas.items())
        return self._use_indexes(
            delivery.node, replicas.values(), seconds, lambda: finish(reply), finish
        )

    def _when_awake(self, node, others, delay, *args, **kwargs):
        chance = self.setup.get("chance_of_delay")
        delay += 0.1 if chance and self.random.random() < chance else 0
        super()._when_awake(node, others, delay, *args, **kwargs)

    def _replicas_for(self, delivery):
        if "_" in delivery.index:
            return {delivery.index.partition("_")[2]: delivery.node}
        rules = delivery.params.get("shards.preference", [""])[0].split(",")

        def rank(node):
            return [url_of(node) not in rule for rule in rules], self.random.random()

        return {shard: min(nodes, key=rank) for shard, nodes in self.setup["shards"].items()}

    def _work(self, shard, node, cost):
        factors = self.setup.get("cost_factors", {})
        cost *= self.random.uniform(0.8, 1.2) * factors.get(shard, 1)
        if not self.setup.get("queueing"):
            return cost
        self._free_at[node] = max(self._free_at[node], self.now) + cost
        return self._free_at[node] - self.now
