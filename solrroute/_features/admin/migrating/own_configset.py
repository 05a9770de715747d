"""Sees to it that a change of one collection's configuration is no other's."""

from solrroute._engine.job import Job
from solrroute._features.admin import admin_calls
from solrroute._features.admin import operations as admin
from solrroute._features.admin.rebuild import configset
from solrroute._features.admin.rebuild.earlier_run import marker_of
from solrroute._features.admin.rebuild.readiness import current_collection
from solrroute.errors import ConfigurationError


def take_own_configset(job: Job, name: str) -> None:
    """A collection that shares its configset, or has Solr's template, gets a copy of it."""
    collection = job.run(current_collection, name)
    if collection.read_only:
        raise ConfigurationError(f"{name!r} is read-only, and Solr would break it as it reloads.")
    if (marker := marker_of(job, collection.name)) and marker.is_unfinished:
        raise ConfigurationError(f"{name!r} is being rebuilt. Finish that, or abort it, first.")
    everything = job.run(admin_calls.run, name, "CLUSTERSTATUS")["cluster"]["collections"]
    users = [each.get("configName") for each in everything.values()]
    shared, own = everything[collection.name]["configName"], configset.name_of_copy(collection.name)
    if users.count(shared) == 1 and shared != "_default":
        return
    if own in users:
        raise ConfigurationError(f"Another collection uses {own!r}, the configset of {name!r}.")
    configset.copy(job, collection.name, shared, own)
    changes = {"collection": collection.name, "collection.configName": own}
    job.run(admin_calls.run, name, "MODIFYCOLLECTION", **changes)
    job.run(
        admin.await_collection,
        name,
        collection.name,
        lambda state: state.collections[collection.name].config_name == own,
    )
