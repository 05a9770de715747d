"""Checks, makes and removes the collection that a rebuild fills."""

from collections import Counter
from dataclasses import replace
from typing import Any

from solrroute._engine.job import Job
from solrroute._features.admin import admin_calls
from solrroute._features.admin import operations as admin
from solrroute._features.admin.rebuild import configset
from solrroute._features.admin.rebuild.plan import Plan
from solrroute._features.admin.rebuild.readiness import fingerprint
from solrroute._model.collection import Collection
from solrroute._model.rebuild_marker import PROPERTY, RebuildMarker
from solrroute.errors import RebuildError, RejectedError


def check(job: Job, plan: Plan, old: Collection) -> None:
    state = job.context.cluster.state
    if plan.into in state.aliases or _definition(job, plan.into):
        raise RebuildError(f"{plan.into!r} already exists. A rebuild makes a new collection.")
    if plan.name in state.routed_aliases or state.members(old.name) != (old.name,):
        raise RebuildError(f"{plan.name!r} is a routed alias, or leads through several aliases.")
    if plan.configset and plan.configset not in job.run(admin.configset_names, plan.name):
        raise RebuildError(f"There is no configset {plan.configset!r}. Upload it first.")
    if old.router.is_implicit and (plan.shards or not old.router.field):
        raise RebuildError(
            "Under the implicit router, a rebuild needs router.field and no shards=."
        )
    if routed := [alias for alias in state.routed_aliases if old.name in state.members(alias)]:
        raise RebuildError(
            f"{old.name!r} belongs to the routed alias {min(routed)!r}, which finds its members by "
            "their names. A rebuild cannot replace one."
        )


def check_is_as_planned(job: Job, plan: Plan, marker: RebuildMarker) -> None:
    """For a collection that an earlier run has made."""
    new = job.context.cluster.state.collections[plan.into]
    configsets = [new.config_name]
    if new.config_name == configset.name_of_copy(plan.into):
        configsets.append(_definition(job, marker.old).get("configName", ""))
    differing = {
        "configset": plan.configset not in (None, *configsets),
        "shards": plan.shards not in (None, len(new.active_shards)),
        "replicas": plan.replicas not in (None, len(new.active_shards[0].replicas)),
    }
    if names := [name for name in differing if differing[name]]:
        raise RebuildError(
            f"An earlier run has rebuilt {plan.name!r} into {plan.into!r}, with other "
            f"{' and '.join(f'{name}=' for name in names)}. Name a new collection."
        )


def create(job: Job, plan: Plan, old: Collection, marker: RebuildMarker) -> None:
    names = [shard.name for shard in old.active_shards]
    types = Counter(f"{r.type.lower()}Replicas" for r in old.active_shards[0].replicas)
    if (config_name := plan.configset or old.config_name) == old.config_name:
        config_name = configset.name_of_copy(plan.into)
        configset.copy(job, old.name, old.config_name or "", config_name)
    settings = {
        **{
            key: value
            for key, value in _definition(job, old.name).items()
            if key == "perReplicaState" or (key.startswith("property.") and key != PROPERTY)
        },
        "shards": names if old.router.is_implicit else plan.shards or len(names),
        "configset": config_name,
        "router.name": old.router.name,
        "router.field": old.router.field,
        **({"replicas": plan.replicas} if plan.replicas else {"nrtReplicas": 0, **types}),
    }
    try:
        job.run(admin.create_collection, plan.name, plan.into, **settings)
    except RejectedError as error:
        if "already exists" not in str(error):
            raise
        raise RebuildError(
            f"{plan.into!r} appeared while it was being created, as when Solr's overseer changes "
            "and begins again. Run the rebuild again."
        ) from error
    stamp = {"collection": plan.into, PROPERTY: _stamp(marker)}
    job.run(admin_calls.run, plan.into, "MODIFYCOLLECTION", **stamp)


def remove(job: Job, marker: RebuildMarker) -> None:
    """Someone else may have taken the name since, so it has to be stamped as ours, or be empty."""
    if not (definition := _definition(job, marker.into)):
        return
    with job.following(marker.into):
        stamp = definition.get(PROPERTY)
        if stamp == _stamp(marker) or not (stamp or job.run(fingerprint, marker.into)):
            job.run(admin.delete_collection, marker.into, marker.into)


def _stamp(marker: RebuildMarker) -> str:
    return str(replace(marker, phase="new", owner="", beat=0))


def _definition(job: Job, name: str) -> dict[str, Any]:
    """Empty if there is no such collection."""
    if name not in job.run(admin_calls.run, name, "LIST")["collections"]:
        return {}
    status = job.run(admin_calls.run, name, "CLUSTERSTATUS", collection=name)
    return dict(status["cluster"]["collections"].get(name, {}))
