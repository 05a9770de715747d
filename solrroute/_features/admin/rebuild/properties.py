"""Reads a collection's properties, which the Collections API can set and cannot show."""

from typing import Any

import orjson

from solrroute._engine.job import Job
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import HandlerRequest
from solrroute._features.admin import admin_calls
from solrroute._net.zookeeper.nodes import usual_deadline

_FILE = "collectionprops.json"


def read(job: Job, collection: str) -> dict[str, str]:
    folder = f"/collections/{collection}"
    if job.znodes:
        found = job.znodes.get(f"{folder}/{_FILE}", usual_deadline())
        data = found and found[0]
    else:
        data = job.run(_znode_through_solr, collection, folder, _FILE)
    return dict(orjson.loads(data)) if data else {}


def write(job: Job, collection: str, name: str, value: str | None) -> None:
    """Solr takes the collection's name for an alias, if there is one."""
    params = {"name": collection, "propertyName": name, "propertyValue": value}
    job.run(admin_calls.set_at_once, collection, "COLLECTIONPROP", params)


def _znode_through_solr(context: Context, folder: str, name: str) -> Operation[Any]:
    def read(path: str) -> Operation[dict[str, Any]]:
        params = {"wt": "json", "detail": "true", "path": path}
        query = HandlerRequest("GET", "admin/zookeeper", params, any_reply=True)
        return admin_calls.to_any_node(context, query)

    children = (yield from read(folder))["tree"][0].get("children", ())
    if name not in [child["text"] for child in children]:
        return None
    return (yield from read(f"{folder}/{name}"))["znode"].get("data")
