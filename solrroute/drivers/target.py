"""What a driver needs of the cluster that it talks to."""

from collections.abc import Callable
from random import Random

from solrroute.concurrency.clock import Clock
from solrroute.concurrency.streams import Signal
from solrroute.http.messages import Http
from solrroute.http.threads import ThreadedHttp
from solrroute.model.snapshot import Snapshot
from solrroute.routing.configs import Configs
from solrroute.routing.health import NodeHealth
from solrroute.routing.machine import RoutingMemory
from solrroute.routing.slow_nodes import SlowNodes
from solrroute.routing.update_threads import ThreadDumps


class Environment:
    """The real clock, network and chance. A simulation has others."""

    clock = Clock()
    http: Http | None = None  # in place of the adapters
    random: Random | None = None


class Target:
    def __init__(self, address: Callable[[str], str], environment: Environment) -> None:
        """`address` tells where this process reaches the node with an advertised URL."""
        self.address, self.environment, self.clock = address, environment, environment.clock
        self.state = Snapshot()
        self.closed = False
        self.changed = Signal()  # the state, or a node's health
        health, slow = NodeHealth(self.changed.fire), SlowNodes(self.changed.fire)
        dumps = ThreadDumps(self.changed.fire)
        configs, random = Configs(self.changed.fire), environment.random or Random()
        self.memory = RoutingMemory(health, slow, dumps, configs, random=random)
        self.threads = ThreadedHttp()
        self.http = environment.http or self.threads

    def refresh(self) -> None:
        """Hint that the state may be out of date."""

    def close(self) -> None:
        self.closed = True
        self.changed.fire()
        self.threads.close()
