"""The steps of a rebuild, and how one that stopped is undone.

| It stopped while the marker said | It left                     | `abort`, as a rerun does  |
| -------------------------------- | --------------------------- | ------------------------- |
| `copying`                        | perhaps a new collection    | deletes that              |
| `paused`, before the name moved  | also the old one read-only  | also lets writes go on    |
| `paused`, after the name moved   | other aliases, the marker   | moves those, and ends it  |
"""

import contextlib
import warnings
from dataclasses import replace
from typing import Literal

from solrroute._engine.job import Job
from solrroute._engine.lookups import resolve
from solrroute._features.admin.rebuild import cores, new_collection
from solrroute._features.admin.rebuild.belongings import Belongings
from solrroute._features.admin.rebuild.copier import Copier
from solrroute._features.admin.rebuild.cutover import cut_over, move_others
from solrroute._features.admin.rebuild.lease import Lease
from solrroute._features.admin.rebuild.plan import Plan, RebuildReport
from solrroute._features.admin.rebuild.readiness import (
    await_replicas,
    current_collection,
)
from solrroute._features.comparing.reading import ANY_FIELD, Reader, has_update_log, show_writes
from solrroute._features.schema.field_lists import matches
from solrroute._model.collection import Collection
from solrroute._model.rebuild_marker import RebuildMarker
from solrroute._model.schema import VERSION
from solrroute._model.state import ignoring_aliases
from solrroute.errors import CollectionNotFoundError, RebuildError


def rebuild(job: Job, plan: Plan) -> RebuildReport:
    job = _for_name(job, plan.name)
    with job.following(plan.name, plan.into):
        was_cut_short = _end_earlier_run(job, plan.name) == "finished"
        if (old := job.run(current_collection, plan.name)).name == plan.into:
            return _report_of_earlier_run(job, plan, was_cut_short)
        with job.following(old.name, ignoring_aliases(old.name)):
            new_collection.check(job, plan, old)
            return _replace(job, plan, old)


def _for_name(job: Job, name: str) -> Job:
    """Without the client's options that are meant for other writes, or for another collection."""
    job = job.with_options(always_commit=None)
    if name == job.context.name_or_none:
        return job
    return job.with_options(unique_key=None, search_handler=None, use_qt_param=None)


def _replace(job: Job, plan: Plan, old: Collection) -> RebuildReport:
    def step(phase: str, done: int = 0, total: int | None = None) -> None:
        job.show(phase, done, total)
        lease.check()

    belongings = Belongings(job, plan, old.name)
    if not old.read_only:  # the pause will need this, so the copy is not made in vain
        job.run(cores.await_answers, old.name, cores.Answer.WRITABLE)
    show_writes(job, old.name)
    reads_old = plan.documents is None or plan.fetch is None
    reader = Reader(job, old.name, plan.drop if reads_old else ANY_FIELD)
    _check_old(job, plan, reader)
    with Lease(job, marker := RebuildMarker(plan.name, old.name, plan.into)) as lease:
        if replace(lease.marker, owner="", beat=0) != marker:
            raise RebuildError(f"Another rebuild of {plan.name!r} came between. Run it again.")
        step("creating")
        new_collection.create(job, plan, old, marker)
        belongings.give_before_filling()
        with contextlib.closing(Copier(job, plan, reader, step)) as copier:
            copier.fill()
            job.run(await_replicas, plan.into, is_idle=True)
            paused = cut_over(job, copier, belongings, lease)
    return RebuildReport(copier.copied, copier.caught_up, copier.deleted, paused, copier.verified)


def _check_old(job: Job, plan: Plan, old: Reader) -> None:
    schema = old.layout.known_schema
    if not ((version := schema.field(VERSION)) and version.kind == "long"):
        raise RebuildError(
            f"A rebuild finds changes by {VERSION}, which is no long in {old.name!r}. Copy it "
            "with a reindexable scan while nothing writes to it."
        )
    if not job.run(has_update_log, old.name):
        raise RebuildError(
            f"{old.name!r} has no update log, so a rebuild could not tell that it has every "
            "write. Copy it with a reindexable scan while nothing writes to it."
        )
    if matches(old.layout.key, plan.drop):
        raise RebuildError(f"drop= includes {old.layout.key!r}, which holds the ids.")


def abort(job: Job, name: str) -> bool:
    """Returns whether there was something to undo."""
    return _end_earlier_run(_for_name(job, name), name) == "undone"


def _end_earlier_run(job: Job, name: str) -> Literal["none", "finished", "undone"]:
    with job.following(name):
        if not (marker := _marker_of(job, job.run(current_collection, name).name)):
            return "none"
        with job.following(ignoring_aliases(marker.old)):
            with contextlib.suppress(CollectionNotFoundError):
                job.run(resolve, ignoring_aliases(marker.old))
            if not ((marker := _marker_of(job, marker.old)) and marker.is_unfinished):
                return "none"
            with Lease(job, marker) as lease:
                job.run(current_collection, name)  # a dead process may have moved it meanwhile
                if job.context.cluster.state.members(marker.name) == (marker.into,):
                    move_others(job, marker)
                    lease.write(phase="replaced", owner="")
                    return "finished"
                lease.end_pause()
                if not job.context.cluster.state.collections[marker.old].read_only:
                    job.run(cores.await_whole, marker.old)
                new_collection.remove(job, marker)
                lease.remove()
    return "undone"


def _marker_of(job: Job, collection: str) -> RebuildMarker | None:
    text = job.context.cluster.state.rebuild_markers.get(collection)
    return RebuildMarker.parse(text) if text else None


def _report_of_earlier_run(job: Job, plan: Plan, was_cut_short: bool) -> RebuildReport:
    if not ((marker := _marker_of(job, plan.into)) and marker.into == plan.into):
        raise RebuildError(f"{plan.name!r} is {plan.into!r} already. Name a new collection.")
    done = f"An earlier run has rebuilt {plan.name!r} into {plan.into!r}"
    new_collection.check_is_as_planned(job, plan, marker)
    if (plan.transform or plan.documents is not None or plan.drop) and not was_cut_short:
        raise RebuildError(f"{done}. To copy the documents again, name a new collection.")
    warnings.warn(f"{done}. Nothing was copied now.", RuntimeWarning, stacklevel=4)
    return RebuildReport()
