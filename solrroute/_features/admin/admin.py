"""`Admin` and `AsyncAdmin`."""

from solrroute._engine.caller import Caller
from solrroute._engine.verbs import AwaitableVerbs, BlockingVerbs, JobVerb, Verb
from solrroute._features.admin import downloading, operations
from solrroute._features.admin.migrating import migrate as migration
from solrroute._features.admin.migrating import planning, synonyms
from solrroute._features.admin.on_call import backups, restarting
from solrroute._features.admin.on_call import drain as draining
from solrroute._features.admin.on_call import problems as judging
from solrroute._features.admin.on_call import repair as repairing
from solrroute._features.admin.rebuild import rebuild as rebuilding
from solrroute._features.admin.rebuild import rollback as rolling_back


class AdminBase:
    """It acts for a `Cluster` or a client, with that one's credentials and time-out."""

    upload_configset = Verb(operations.upload_configset)
    configsets = Verb(operations.configsets)
    download_configset = JobVerb(downloading.download_configset)
    delete_configset = Verb(operations.delete_configset)
    create_collection = Verb(operations.create_collection)
    delete_collection = Verb(operations.delete_collection)
    set_alias = Verb(operations.set_alias)
    delete_alias = Verb(operations.delete_alias)
    run = Verb(operations.run)
    rebuild = JobVerb(rebuilding.rebuild)
    abort_rebuild = JobVerb(rebuilding.abort_rebuild)
    rollback = JobVerb(rolling_back.rollback)
    plan = JobVerb(planning.plan)
    migrate = JobVerb(migration.migrate)
    set_synonyms = JobVerb(synonyms.set_synonyms)
    problems = Verb(judging.problems)
    wait_healthy = Verb(judging.wait_healthy)
    repair = JobVerb(repairing.repair)
    drain = JobVerb(draining.drain)
    rolling_restart = JobVerb(restarting.rolling_restart)
    backup = JobVerb(backups.backup)
    restore = JobVerb(backups.restore)

    def __init__(self, caller: Caller) -> None:
        self._own_caller = caller

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._caller!r}>"

    @property
    def _caller(self) -> Caller:
        return self._own_caller


class Admin(AdminBase, BlockingVerbs):
    """Manages collections, configsets and nodes. It is the `admin` of a `Cluster` or a client.

    A call fails over like any other, happens once, and returns when its result can be used.
    """


class AsyncAdmin(AdminBase, AwaitableVerbs):
    """Manages collections, configsets and nodes. It is the `admin` of an `AsyncSolr`.

    A call fails over like any other, happens once, and returns when its result can be used.
    """
