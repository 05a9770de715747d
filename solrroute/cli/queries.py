"""`solrroute route` and `solrroute search`."""

from typing import Annotated

import orjson
import typer

from solrroute.cli.arguments import (
    DEFAULT_TIMEOUT,
    AsJson,
    CollectionName,
    Params,
    Source,
    Timeout,
    open_cluster,
    solr_params,
)
from solrroute.cli.output import condition, print_json, say
from solrroute.cli.status import replica_json
from solrroute.routing import hash_key


def route(
    source: Source,
    collection: CollectionName,
    keys: Annotated[list[str], typer.Argument(help="Ids or route values.")],
    as_json: AsJson = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Show each key's hash, shard, leader and replicas.

    Example: solrroute route zk1:2181/solr books 42 'tenant!7'
    """
    with open_cluster(source, timeout) as cluster:
        found = cluster.collection(collection)
    rows = []
    for key in keys:
        shard = found.shard_for(key)
        hashed = f"{hash_key(key) % 2**32:08x}" if found.router.name == "compositeId" else None
        leader, replicas = (shard.leader, shard.replicas) if shard else (None, ())
        rows.append(
            {
                "key": key,
                "hash": hashed,
                "shard": shard and shard.name,
                "leader": leader and leader.url,
                "replicas": list(map(replica_json, replicas)),
            }
        )
        if not as_json:
            say("  ".join(filter(None, [key, hashed, shard.name if shard else "no shard"])), "bold")
            for replica in replicas:
                role = "  leader" if replica is leader else ""
                say(f"  {replica.url}  {condition(replica)}{role}")
    if as_json:
        print_json(rows)


def search(
    source: Source,
    collection: CollectionName,
    query: Annotated[str, typer.Argument(help="Solr's q.")] = "*:*",
    rows: Annotated[int, typer.Option(min=0, help="How many documents to show.")] = 10,
    param: Params = None,
    as_json: AsJson = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Run one query. With --json, print Solr's whole response.

    Example: solrroute search zk1:2181/solr books 'title_t:dune' -p fl=id,title_t
    """
    params = solr_params(param)
    with open_cluster(source, timeout) as cluster:
        solr = cluster.client(collection, timeout=timeout)
        response = solr.request(
            "GET", "select", params={"q": query, "rows": rows, **params, "wt": "json"}
        )
    if as_json or "response" not in response:
        print_json(response)
        return
    say(f"{response['response']['numFound']:,} found", "bold")
    for document in response["response"]["docs"]:
        say(orjson.dumps(document).decode())
