"""Places replicas for a test that depends on where they are."""

import itertools


def spread(sandbox, name, shards, replicas, **params):
    """Creates a collection. Left to itself, Solr may put two replicas of a shard on one node."""
    sandbox.create_collection(name, shards, replicas, createNodeSet="EMPTY", **params)
    nodes = itertools.cycle(sandbox.nodes)
    for shard, _ in itertools.product(range(1, shards + 1), range(replicas)):
        place = {"shard": f"shard{shard}", "node": next(nodes).node_name}
        sandbox.admin("ADDREPLICA", collection=name, waitForFinalState="true", **place)
