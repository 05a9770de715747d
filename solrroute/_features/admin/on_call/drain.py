"""`Admin.drain`."""

import contextlib
import zlib
from collections.abc import Iterator

from solrroute._engine.job import Job
from solrroute._features.admin import admin_calls, replicas
from solrroute._features.admin.asking import NODE_ANSWERS_WITHIN
from solrroute._features.admin.on_call.problems import because_of, successors_that_differ
from solrroute._features.admin.on_call.survey import following, names_in, survey
from solrroute._features.admin.rebuild import cores
from solrroute._features.admin.rebuild.earlier_run import marker_of
from solrroute._features.admin.rebuild.old_collection import set_marker
from solrroute._model.collection import Collection, Replica, Shard
from solrroute._model.state import ignoring_aliases
from solrroute.errors import ConfigurationError, UnavailableError


def drain(job: Job, /, node: str, *, progress: bool = False) -> None:
    """Move every replica off a node, which is given by its name or its base URL.

    Each is deleted only once its replacement serves, on a node that has none of that shard if there
    is one. After an error or a crash, run it again.
    """
    with job.showing(progress) as job:
        job.run(admin_calls.node_urls, "")
        while True:  # a collection may be made meanwhile
            with following(job.context, names := job.run(names_in, "", None)):
                found = job.run(survey, "", names, NODE_ANSWERS_WITHIN)
                name = node = found.node_named(node)
                held = [
                    (c, s, r)
                    for c in found.collections
                    for s in c.shards
                    for r in s.replicas
                    if r.node_name == name
                ]
                for collection, shard, _ in held:
                    _check_can_move(job, collection, shard)
                if differing := job.run(successors_that_differ, "", found, {name}):
                    raise because_of(differing, "No replica has been moved.")
                for done, (collection, shard, replica) in enumerate(held):
                    job.show("moving replicas", done, len(held))
                    with _writable(job, collection.name):
                        _move(job, collection.name, shard, replica)
                if not held or name not in job.context.cluster.state.live_nodes:
                    return


def _check_can_move(job: Job, collection: Collection, shard: Shard) -> None:
    if collection.read_only and not collection.replaced_by:
        raise ConfigurationError(
            f"{collection.name!r} is read-only, so Solr could not fill a new replica. Make it "
            "writable first. No replica has been moved."
        )
    if not shard.leader:
        raise UnavailableError(
            f"{shard.name} of {collection.name!r} has no leader to fill a new replica from. No "
            "replica has been moved."
        )


@contextlib.contextmanager
def _writable(job: Job, collection: str) -> Iterator[None]:
    """The old collection of a rebuild is opened for the move, and closed also after a crash."""
    marker, state = marker_of(job, collection), job.context.cluster.state
    if not (marker and marker.phase == "replaced" and collection not in state.members(marker.name)):
        yield
        return
    set_marker(job, collection, marker, read_only=False)
    job.run(cores.await_answers, ignoring_aliases(collection), cores.Answer.WRITABLE)
    yield
    shards = replicas.now_of(job, collection).active_shards
    replicas.await_leaders(job, collection, [shard.name for shard in shards])
    set_marker(job, collection, marker, read_only=True)


def _move(job: Job, collection: str, shard: Shard, replica: Replica) -> None:
    # Its name comes from the old one's, so that a second run finds it.
    number = zlib.crc32(replica.core.encode()) % 10**8
    core = f"{collection}_{shard.name}_replica_{replica.type.lower()[0]}{number}"
    now = replicas.now_of(job, collection).shard(shard.name)
    if not (now and any(each.core == core for each in now.replicas)):
        replicas.add(job, collection, shard.name, replica.type, [replica.node_name], core)
    replicas.await_serving(job, collection, [core])
    replicas.delete(job, collection, shard, replica)
    replicas.await_leaders(job, collection, [shard.name])
