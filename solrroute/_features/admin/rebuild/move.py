"""The steps that a rebuild and a rollback share, as they move a name to another collection."""

import contextlib
from collections.abc import Callable, Iterator

from solrroute._engine.job import Job
from solrroute._features.admin.rebuild import cores, old_collection
from solrroute._features.admin.rebuild.belongings import Belongings
from solrroute._features.admin.rebuild.copier import Copier
from solrroute._features.admin.rebuild.cutover import Cutover
from solrroute._features.admin.rebuild.lease import Lease
from solrroute._features.admin.rebuild.plan import Plan, RebuildReport
from solrroute._features.admin.rebuild.readiness import await_replicas
from solrroute._features.comparing.reading import ANY_FIELD, Reader, has_update_log, show_writes
from solrroute._features.schema.field_lists import matches
from solrroute._model.collection import Collection
from solrroute._model.rebuild_marker import RebuildMarker
from solrroute._model.schema import VERSION
from solrroute.errors import RebuildError


def for_name(job: Job, name: str) -> Job:
    """Without the client's options that are meant for other writes, or for another collection."""
    job = job.with_options(always_commit=None, prefer=None)
    if name == job.context.name_or_none:
        return job
    return job.with_options(unique_key=None, search_handler=None, use_qt_param=None)


class Move:
    """Both collections have to be followed."""

    def __init__(self, job: Job, plan: Plan, old: Collection) -> None:
        """Raises if the old collection cannot be copied. It changes nothing."""
        self._job, self._plan = job, plan
        self.marker = RebuildMarker(plan.name, old.name, plan.into)
        self.belongings = Belongings(job, plan, old.name)
        if not old.read_only:  # the pause will need this, so the copy is not made in vain
            job.run(cores.await_answers, old.name, cores.Answer.WRITABLE)
        show_writes(job, old.name)
        reads_old = plan.documents is None or plan.fetch is None
        self._reader = Reader(job, old.name, plan.drop if reads_old else ANY_FIELD)
        _check_old(job, plan, self._reader)

    @contextlib.contextmanager
    def leased(self) -> Iterator[None]:
        with Lease(self._job, self.marker) as self._lease:
            if self._lease.marker.stamp("copying") != self.marker:
                name = self.marker.name
                raise RebuildError(f"Another rebuild of {name!r} came between. Run it again.")
            yield

    def step(self, phase: str, done: int = 0, total: int | None = None) -> None:
        self._job.show(phase, done, total)
        self._lease.check()

    def carry_out(
        self,
        *,
        is_empty: bool,
        note_files: Callable[[], None] = lambda: None,
        note_switch: Callable[[Copier], None] = lambda _: None,
    ) -> RebuildReport:
        """`note_files` is called whenever Solr may have added to the new schema by itself."""
        job, plan, lease, paused = self._job, self._plan, self._lease, 0.0
        with contextlib.closing(Copier(job, plan, self._reader, self.step, note_files)) as copier:
            (copier.fill if is_empty else copier.fill_in)()
            job.run(await_replicas, plan.target, is_idle=True)
            cutover = Cutover(
                job, plan, copier, self.belongings, lease, lambda: note_switch(copier)
            )
            cutover.build_dictionaries()
            if plan.switch:
                paused = cutover.switch()
            else:
                cutover.get_ready()
                note_files()
                lease.write(phase="ready")
        if plan.switch:
            old_collection.retire(job.for_cleaning_up(), lease)
        counts = copier.copied, copier.caught_up, copier.deleted
        return RebuildReport(*counts, paused, copier.verified)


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
