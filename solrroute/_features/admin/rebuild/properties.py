"""Reads a collection's properties, which the Collections API can set and cannot show."""

import orjson

from solrroute._engine.job import Job
from solrroute._features.admin import admin_calls, znodes


def read(job: Job, collection: str) -> dict[str, str]:
    data = znodes.read(job, f"/collections/{collection}/collectionprops.json")
    return dict(orjson.loads(data)) if data else {}


def write(job: Job, collection: str, name: str, value: str | None) -> None:
    """Solr takes the collection's name for an alias, if there is one."""
    params = {"name": collection, "propertyName": name, "propertyValue": value}
    job.run(admin_calls.set_at_once, collection, "COLLECTIONPROP", params)
