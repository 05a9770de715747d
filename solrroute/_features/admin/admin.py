"""`Admin` and `AsyncAdmin`."""

from solrroute._engine.caller import Caller
from solrroute._engine.verbs import AwaitableVerbs, BlockingVerbs, JobVerb, Verb
from solrroute._features.admin import operations
from solrroute._features.admin.rebuild import rebuild as rebuilding
from solrroute._features.admin.rebuild import rollback as rolling_back


class AdminBase:
    """It acts for a `Cluster` or a client, with that one's credentials and time-out."""

    upload_configset = Verb(operations.upload_configset)
    create_collection = Verb(operations.create_collection)
    delete_collection = Verb(operations.delete_collection)
    set_alias = Verb(operations.set_alias)
    delete_alias = Verb(operations.delete_alias)
    run = Verb(operations.run)
    rebuild = JobVerb(rebuilding.rebuild)
    abort_rebuild = JobVerb(rebuilding.abort_rebuild)
    rollback = JobVerb(rolling_back.rollback)

    def __init__(self, caller: Caller) -> None:
        self._own_caller = caller

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._caller!r}>"

    @property
    def _caller(self) -> Caller:
        return self._own_caller


class Admin(AdminBase, BlockingVerbs):
    """Manages configsets, collections and aliases. It is the `admin` of a `Cluster` or a client.

    A call fails over like any other, happens once, and returns when its result can be used.
    """


class AsyncAdmin(AdminBase, AwaitableVerbs):
    """Manages configsets, collections and aliases. It is the `admin` of an `AsyncSolr`.

    A call fails over like any other, happens once, and returns when its result can be used.
    """
