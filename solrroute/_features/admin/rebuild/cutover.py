"""The end of a rebuild: catching up, pausing writes, and moving the name."""

import logging
import math

from solrroute._engine.job import Job
from solrroute._features.admin import admin_calls
from solrroute._features.admin import operations as admin
from solrroute._features.admin.rebuild.belongings import Belongings
from solrroute._features.admin.rebuild.copier import Copier
from solrroute._features.admin.rebuild.lease import Lease
from solrroute._features.admin.rebuild.pause import Pause, PauseLiftedError
from solrroute._features.admin.rebuild.readiness import (
    await_replicas,
    copies_indexes,
    current_collection,
)
from solrroute._features.searching import one_core
from solrroute._model.rebuild_marker import RebuildMarker
from solrroute.errors import RebuildError, RejectedError

# Seconds that applying one round's changes takes.
_QUICK_ROUND = 2.0  # the pause can begin
_BEARABLE_ROUND = 5.0  # it begins all the same, once rounds get no quicker
_LONGEST_IN_THE_PAUSE = 20.0

_ROUNDS_WITHOUT_GAIN = 2
_TRIES_TO_PAUSE = 4

_log = logging.getLogger("solrroute")


def move_others(job: Job, marker: RebuildMarker) -> None:
    """For once the name has moved. Until this is done, the marker holds their writers."""
    aliases = job.run(admin_calls.run, marker.name, "LISTALIASES")["aliases"]
    for alias, listed in aliases.items():
        targets = [name.strip() for name in listed.split(",")]
        if marker.old in targets and alias != marker.name:
            moved = [marker.into if name == marker.old else name for name in targets]
            job.run(admin.set_alias, marker.name, alias, moved)


def _catch_up(job: Job, copier: Copier, marker: RebuildMarker) -> float:
    """Goes on until a round is quick. Returns how long applying the last one's changes took."""
    quickest, rounds_without_gain = math.inf, 0
    while True:
        job.run(await_replicas, marker.old)
        job.run(await_replicas, marker.into)
        began, count, listed_at = job.now(), copier.find_changes(), job.now()
        # A round that takes twice as long as the best would only make the next one longer still.
        is_done = copier.apply_changes("catching up", count, 2 * max(quickest, _BEARABLE_ROUND))
        seconds = job.now() - listed_at
        _log.info("A rebuild caught up with %d changes in %.1f s", count, seconds)
        rounds_without_gain = 0 if seconds < 0.8 * quickest else rounds_without_gain + 1
        is_stuck, quickest = rounds_without_gain >= _ROUNDS_WITHOUT_GAIN, min(quickest, seconds)
        limit = max(_BEARABLE_ROUND, listed_at - began) if is_stuck else _QUICK_ROUND
        if is_done and seconds <= limit:
            return seconds
        if is_stuck or not is_done:
            raise _outrun(marker.old, count)


def cut_over(job: Job, copier: Copier, belongings: Belongings, lease: Lease) -> float:
    """Catches up, and moves the name in a pause. Returns for how long writes were paused."""
    marker, pauses, why_lifted = lease.marker, list[Pause](), ""
    _build_dictionaries(job, copier, belongings, marker)
    while len(pauses) < _TRIES_TO_PAUSE:
        last_round = _catch_up(job, copier, marker)
        copier.check_count()
        belongings.settle()
        pauses.append(pause := Pause(job, lease))
        try:
            with pause:
                _copy_the_rest(job, copier, pause, marker, last_round)
                _move_name(job, lease, pause)
        except PauseLiftedError as error:
            why_lifted = str(error)
            _log.warning("A rebuild has let writes go on, and will try again: %s", why_lifted)
            continue
        seconds = sum(each.seconds for each in pauses)
        move_others(job.for_cleaning_up(), marker)
        lease.write(phase="replaced", owner="")
        return seconds
    raise RebuildError(
        f"The pause was given up {_TRIES_TO_PAUSE} times, and {marker.old!r} goes on serving. "
        f"The last reason: {why_lifted}"
    )


def _build_dictionaries(
    job: Job, copier: Copier, belongings: Belongings, marker: RebuildMarker
) -> None:
    """They may take long, so they are built of a nearly whole copy, before the pause."""
    if builds := belongings.dictionary_builds():
        _catch_up(job, copier, marker)
        copier.check_count()
        job.run(await_replicas, marker.into, is_idle=True)
        for query in builds:
            job.run(one_core.build_everywhere, marker.into, query)


def _copy_the_rest(
    job: Job, copier: Copier, pause: Pause, marker: RebuildMarker, last_round: float
) -> None:
    pause.begin()
    count = copier.find_changes(commit=False)
    _check_list(copier)
    if not copier.apply_changes("pausing", count, max(_LONGEST_IN_THE_PAUSE, 3 * last_round)):
        raise _outrun(marker.old, count)
    copier.check_count()
    copier.check_unreadable_fields()
    if copies_indexes(job.context.cluster.state.collections[marker.into].active_shards):
        job.run(await_replicas, marker.into, is_idle=True)
    pause.close_leaders()
    _check_list(copier)


def _check_list(copier: Copier) -> None:
    """Requests that began before the pause can still write, and no commit can show that."""
    if not copier.has_listed_every_write():
        raise PauseLiftedError("A write overlapped the start of the pause.")


def _move_name(job: Job, lease: Lease, pause: Pause) -> None:
    name, old, into = lease.marker.name, lease.marker.old, lease.marker.into
    lease.check()
    if job.run(current_collection, name).name != old:
        raise RebuildError(f"Someone else has moved {name!r} meanwhile.")
    pause.keep()
    try:
        job.for_cleaning_up().run(admin.set_alias, name, name, into)
    except RejectedError:
        pause.let_go()
        raise
    except BaseException as error:
        error.add_note(f"Writes may still be paused. Call admin.abort_rebuild({name!r}).")
        raise


def _outrun(old: str, count: int) -> RebuildError:
    return RebuildError(
        f"Writes outrun the catch-up, whose last round had {count:,} changes. {old!r} goes on "
        "serving. Rebuild when there are fewer writes."
    )
