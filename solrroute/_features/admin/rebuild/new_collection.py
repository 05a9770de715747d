"""Checks, makes and removes the collection that a rebuild fills."""

from collections import Counter
from typing import Any

from solrroute._engine.job import Job
from solrroute._features.admin import admin_calls, own_configset
from solrroute._features.admin import operations as admin
from solrroute._features.admin.rebuild.plan import Plan
from solrroute._features.admin.rebuild.readiness import fingerprint
from solrroute._features.admin.rebuild.record import RECORD, Record
from solrroute._model.collection import Collection
from solrroute._model.rebuild_marker import PROPERTY, RebuildMarker
from solrroute.errors import RebuildError, RejectedError

_OURS = (PROPERTY, RECORD)


def check(job: Job, plan: Plan, old: Collection, *, is_begun: bool) -> None:
    state = job.context.cluster.state
    if not is_begun and (plan.into in state.aliases or definition_of(job, plan.into)):
        raise RebuildError(f"{plan.into!r} already exists. A rebuild makes a new collection.")
    if plan.name in state.routed_aliases or state.members(old.name) != (old.name,):
        raise RebuildError(f"{plan.name!r} is a routed alias, or leads through several aliases.")
    if plan.configset and plan.configset not in job.run(admin.configsets, plan.name):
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
    if new.config_name == own_configset.name_of_copy(plan.into):
        configsets.append(definition_of(job, marker.old).get("configName", ""))
    if record := Record.of(plan.into, definition_of(job, plan.into)):
        configsets.append(record.layout[0])  # which it may have had to copy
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
        config_name = own_configset.name_of_copy(plan.into)
        own_configset.copy(job, old.name, old.config_name or "", config_name)
    settings = {
        **{
            key: value
            for key, value in definition_of(job, old.name).items()
            if key == "perReplicaState" or (key.startswith("property.") and key not in _OURS)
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
    stamp = {"collection": plan.into, PROPERTY: str(marker.stamp("new"))}
    job.run(admin_calls.set_at_once, plan.into, "MODIFYCOLLECTION", stamp)


def first_record(job: Job, plan: Plan, old: Collection, words: str) -> Record:
    is_copied = plan.configset in (None, old.config_name)
    copied_files = own_configset.digest(job, old.name) if is_copied else ""
    return Record(old.name, plan.into, plan.layout, words, copied_files)


def what_has_changed(job: Job, wanted: Record, marker: RebuildMarker) -> str:
    """Why a rebuild cannot go on with the collection of an earlier run. Empty if it can."""
    definition = definition_of(job, marker.into)
    is_ours = definition.get(PROPERTY) == str(marker.stamp("new"))
    if not (is_ours and (found := Record.of(marker.into, definition))):
        return "it is gone, or was not recorded"
    if found.layout != wanted.layout:
        return "it was made with another configset=, shards= or replicas="
    if found.words != wanted.words:
        return f"the managed words of {marker.old!r} have changed"
    # One that has been looked at is wanted as it is.
    if found.filling != wanted.filling and marker.phase == "ready":
        had, has = (" and ".join(each.filling) or "a plain copy" for each in (found, wanted))
        return f"it was filled by {had}, and this call would fill it by {has}"
    if found.copied_files != wanted.copied_files and marker.phase != "ready":
        return f"the configset of {marker.old!r} has changed"
    if found.files != own_configset.digest(job, marker.into):
        return "its configset has changed since its documents were indexed"
    return ""


def remove(job: Job, marker: RebuildMarker) -> None:
    """Someone else may have taken the name since, so it has to be stamped as ours, or be empty."""
    if not (definition := definition_of(job, marker.into)):
        return
    with job.following(marker.into):
        stamp = definition.get(PROPERTY)
        if stamp == str(marker.stamp("new")) or not (stamp or job.run(fingerprint, marker.into)):
            job.run(admin.delete_collection, marker.into, marker.into)


def definition_of(job: Job, name: str) -> dict[str, Any]:
    """Empty if there is no such collection."""
    if name not in job.run(admin_calls.run, name, "LIST")["collections"]:
        return {}
    status = job.run(admin_calls.run, name, "CLUSTERSTATUS", collection=name)
    return dict(status["cluster"]["collections"].get(name, {}))
