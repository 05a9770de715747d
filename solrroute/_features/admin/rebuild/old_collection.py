"""Puts the collection that a name has left out of service, and back into it.

It stays read-only, so that no client's write is acknowledged and then lost. Solr cannot recover a
follower of a read-only collection, so one would stay in recovery for good after a restart. A leader
needs no recovery. So only the leaders are kept.
"""

import logging
from collections.abc import Mapping

from solrroute._engine.job import Job
from solrroute._features.admin import admin_calls, replicas
from solrroute._features.admin import operations as admin
from solrroute._features.admin.rebuild import cores
from solrroute._features.admin.rebuild.lease import Lease
from solrroute._model.rebuild_marker import PROPERTY, RebuildMarker
from solrroute._model.state import ignoring_aliases
from solrroute.errors import SolrRouteError

_log = logging.getLogger("solrroute")


def retire(job: Job, lease: Lease) -> None:
    """For once the name has moved. The marker holds the writers of other aliases until then."""
    marker = lease.marker
    aliases = job.run(admin_calls.run, marker.name, "LISTALIASES")["aliases"]
    for alias, listed in aliases.items():
        targets = [name.strip() for name in listed.split(",")]
        if marker.old in targets and alias != marker.name:
            moved = [marker.into if name == marker.old else name for name in targets]
            job.run(admin.set_alias, marker.name, alias, moved)
    replaced_at = _time_of_day(job)
    _delete_followers(job, marker.old)
    lease.write(phase="replaced", owner="", replaced_at=replaced_at)


def reopen(job: Job, marker: RebuildMarker, wanted: Mapping[str, int]) -> None:
    """For a rollback, into `marker.into`. `wanted` has the number of replicas of each type."""
    set_marker(job, marker.into, marker.stamp("restored"), read_only=False)
    job.run(cores.await_answers, ignoring_aliases(marker.into), cores.Answer.WRITABLE)
    replicas.add_missing(job, marker.into, wanted)


def close_again(job: Job, marker: RebuildMarker) -> None:
    """Undoes `reopen`."""
    _delete_followers(job, marker.into)
    replaced = RebuildMarker(
        marker.name, marker.into, marker.old, "replaced", replaced_at=_time_of_day(job)
    )
    set_marker(job, marker.into, replaced, read_only=True)


def set_marker(job: Job, collection: str, marker: RebuildMarker, *, read_only: bool) -> None:
    params = {"collection": collection, PROPERTY: str(marker), "readOnly": read_only}
    job.run(admin_calls.run, collection, "MODIFYCOLLECTION", **params)
    job.run(
        admin.await_collection,
        collection,
        collection,
        lambda state: state.rebuild_markers.get(collection) == str(marker),
    )


def _delete_followers(job: Job, collection: str) -> None:
    try:
        for shard in replicas.now_of(job, collection).active_shards:
            for follower in (r for r in shard.replicas if shard.leader and r is not shard.leader):
                replicas.delete(job, collection, shard, follower)
    except SolrRouteError as error:
        _log.warning(
            "Could not delete the followers of the old collection %r: %s", collection, error
        )


def _time_of_day(job: Job) -> int:
    return int(job.context.cluster.clock.time_of_day())
