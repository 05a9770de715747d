"""One family of errors, named for what the caller can do next."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar

from solrroute._pysolr_types import SolrError


@dataclass(frozen=True, slots=True)
class AttemptRecord:
    """One request to one Solr node, as errors and observers report it.

    Attributes:
        number: Tells it from the other requests that the call has out at the same time.
        node: The node's advertised base URL.
        method: The HTTP method.
        path: What follows the base URL, without the parameters.
        shard: The shard that it was addressed to, or None.
        is_retry: Whether it follows a failed attempt.
        was_sent: False if it is certain that the node never got it.
        status: The reply's HTTP status, or 0 without a reply.
        problem: In an error, what went wrong, in Solr's words if it answered.
        is_hedge: Whether it is the second copy of a late search, sent while the first is still out.
    """

    number: int
    node: str
    method: str
    path: str
    shard: str | None
    is_retry: bool
    was_sent: bool
    status: int
    problem: str
    is_hedge: bool = False


class SolrRouteError(SolrError):
    """The root of every error this library raises. It is a `pysolr.SolrError`.

    If the network was at fault, `__cause__` is the last error that it gave.

    Attributes:
        attempts: The requests that failed, oldest first; at most the last 100.
        body: Solr's last JSON reply among those, decoded, or None. Its "error" has the details.
        acknowledged: After a write, the ids that are stored. Updates are not transactions.
        not_applied: After a write, the ids that are not stored, and so are safe to send again.
        unknown: After a write, the ids that may or may not be stored.
        report: The indexer's `Report`, if this error stopped one.
        problems: The `Problem` of each thing that is wrong, if the cluster's health is the cause.
    """

    attempts: tuple[AttemptRecord, ...] = ()
    body: Mapping[str, Any] | None = None
    acknowledged: tuple[Any, ...] = ()
    not_applied: tuple[Any, ...] = ()
    unknown: tuple[Any, ...] = ()
    report: Any = None
    problems: tuple[Any, ...] = ()


E = TypeVar("E", bound=SolrRouteError)


def reworded(error: E, message: str) -> E:
    """A copy with the same attributes and cause, and without the frames of a traceback."""
    twin = copy.copy(error)
    twin.args, twin.__cause__ = (message,), error.__cause__
    return twin


class _AnsweredError(SolrRouteError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class RejectedError(_AnsweredError):
    """The server refused the request, in the words given. Sending it again will not help.

    Attributes:
        status: The HTTP status.
    """


class ServerError(_AnsweredError):
    """Healthy nodes keep failing this request.

    Attributes:
        status: The HTTP status.
    """


class UnavailableError(SolrRouteError):
    """The deadline passed with no usable node, leader or state; or `min_rf` was not met."""


class OutcomeUnknownError(SolrRouteError):
    """A write that is unsafe to repeat may or may not have been applied. It was not sent again."""


class UnconfirmedPutError(OutcomeUnknownError, UnavailableError):
    """A plain change of a setting is safe to repeat, so this counts as an outage too."""


class FailureLimitError(SolrRouteError):
    """The indexer stopped, because more documents failed than `max_failures` allows."""


class RebuildError(SolrRouteError):
    """A rebuild cannot begin or go on, for the reason given. The old collection goes on serving."""


class ConflictError(SolrRouteError):
    """A setting did not have the expected value, so it was left alone."""


class CollectionNotFoundError(SolrRouteError):
    """No collection or alias has this name."""


class ClosedError(SolrRouteError):
    """A client, cluster, indexer or registry was used after its `close()`."""


class ConfigurationError(SolrRouteError, ValueError):
    """A setting or a name cannot work as given."""


class SandboxError(SolrRouteError):
    """A local server could not be installed, started or set up."""


def check_above_zero(name: str, value: object) -> None:
    if isinstance(value, bool) or not (isinstance(value, Real) and float(value) > 0):
        raise ConfigurationError(f"{name} must be a number above 0, not {value!r}.")


def lasting(error: E) -> E:
    """Marks an error as one that waiting will not mend, such as an untrusted certificate."""
    vars(error)["_is_lasting"] = True
    return error


def is_lasting(error: BaseException) -> bool:
    return "_is_lasting" in vars(error) or not isinstance(error, UnavailableError)
