"""Single reads and writes, each under a deadline, with kazoo's errors turned into ours."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from kazoo.exceptions import (
    BadVersionError,
    ConnectionLoss,
    KazooException,
    NoAuthError,
    NodeExistsError,
    NoNodeError,
    RolledBackError,
    RuntimeInconsistency,
    SessionExpiredError,
    SessionMovedError,
    UnimplementedError,
)
from kazoo.security import (
    ACL,
    ANYONE_ID_UNSAFE,
    CREATOR_ALL_ACL,
    OPEN_ACL_UNSAFE,
    READ_ACL_UNSAFE,
    Permissions,
)

from solrroute._net.zookeeper.protocol import get_many
from solrroute._net.zookeeper.session import Session, pipelined
from solrroute.errors import ClosedError, RejectedError, UnavailableError

T = TypeVar("T")

_Await = Callable[[Any], Any]
_LOST = (ConnectionLoss, SessionExpiredError, SessionMovedError)
_RETRY_PAUSE = 0.02  # kazoo fails its calls just before it says that the connection is gone
_READS_IN_ONE_REQUEST = 250
_USUAL_TIMEOUT = 30.0
_OWN_NODE = [*CREATOR_ALL_ACL, *READ_ACL_UNSAFE]
_OWN_FOLDER = [*CREATOR_ALL_ACL, ACL(Permissions.READ | Permissions.CREATE, ANYONE_ID_UNSAFE)]


def usual_deadline() -> float:
    """For callers that have no time-out of their own for ZooKeeper."""
    return time.monotonic() + _USUAL_TIMEOUT


class AnswerLostError(UnavailableError):
    """A write was sent, and no answer came."""


class _TryAgainError(Exception):
    """Our steps have to be taken again, as when another client got in between two of them."""


class Nodes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._server_reads_many = True

    def get(self, path: str, deadline: float) -> tuple[bytes, int] | None:
        """The data and its version."""

        def read(client: Any, result: _Await) -> tuple[bytes, int] | None:
            client.sync_async(path)  # or a server that lags could hide what was just written
            with contextlib.suppress(NoNodeError):
                data, stat = result(client.get_async(path))
                return data or b"", stat.version
            return None

        return self._attempt(read, deadline)

    def children(self, path: str, deadline: float) -> list[str]:
        def read(client: Any, result: _Await) -> list[str]:
            try:
                return sorted(result(client.get_children_async(path)))
            except NoNodeError:
                return []

        return self._attempt(read, deadline)

    def read_below(self, path: str, depth: int, deadline: float) -> dict[str, bytes]:
        """The data of each node that is `depth` levels below `path`."""

        def read(client: Any, result: _Await) -> dict[str, bytes]:
            client.sync_async(path)
            paths = [path]
            for _ in range(depth):
                folders = _read_each(client.get_children_async, paths, result)
                paths = [f"{folder}/{name}" for folder, names in folders for name in names]
            if not self._server_reads_many:
                nodes = _read_each(client.get_async, paths, result)
                return {at: data or b"" for at, (data, _) in nodes}
            try:
                return dict(_read_many(client, paths, result))
            except UnimplementedError:
                self._server_reads_many = False
                raise _TryAgainError from None

        return self._attempt(read, deadline)

    def put(self, path: str, data: bytes | None, deadline: float) -> None:
        """Create, replace or, with None, delete."""

        def write(client: Any, result: _Await) -> None:
            done = _write(client, result, path, -1, data) or data is None
            if not (done or _write(client, result, path, None, data)):
                raise _TryAgainError

        self._attempt(write, deadline, is_write=True)

    def protect(self, path: str, deadline: float) -> None:
        """Leave it to our user to change or delete a node. Anyone may read it, or add another.

        The folder's ACL decides who may delete. An ACL that is not open is left alone.
        """

        def close(client: Any, result: _Await) -> None:
            for each, acl in ((path.rpartition("/")[0], _OWN_FOLDER), (path, _OWN_NODE)):
                with contextlib.suppress(NoNodeError, NoAuthError):
                    if result(client.get_acls_async(each))[0] == OPEN_ACL_UNSAFE:
                        result(client.set_acls_async(each, acl))

        self._attempt(close, deadline)

    def add_child(self, path: str, data: bytes, deadline: float) -> None:
        """Create a node with the ACL of its parent, which has to exist."""

        def create(client: Any, result: _Await) -> None:
            acl, _ = result(client.get_acls_async(path.rpartition("/")[0]))
            result(client.create_async(path, data, acl))

        self._attempt(create, deadline, is_write=True, repeatable=False)

    def swap(self, path: str, version: int | None, data: bytes | None, deadline: float) -> bool:
        """`put`, if the node is at this version; None stands for absent."""
        return self._attempt(
            lambda client, result: _write(client, result, path, version, data),
            deadline,
            is_write=True,
            repeatable=False,
        )

    def hold_ephemeral(
        self, path: str, data: bytes, deadline: float, *, take_over: bool
    ) -> bool | None:
        """True if the node was this session's, None if it is now, and False if it is another's."""

        def hold(client: Any, result: _Await) -> bool | None:
            change = client.transaction()
            try:
                present, stat = result(client.get_async(path))
            except NoNodeError:
                result(client.ensure_path_async(path.rpartition("/")[0]))
            else:
                if stat.ephemeralOwner == (client.client_id or [None])[0]:
                    return True
                # Our own data under another session is ours from before, and about to vanish.
                if not (take_over or present == data):
                    return False
                change.delete(path, stat.version)
            change.create(path, data, ephemeral=True)  # in one step, so that watchers see no gap
            for outcome in result(change.commit_async()):
                if isinstance(outcome, BadVersionError | NodeExistsError | NoNodeError):
                    raise _TryAgainError
                # These two mark the steps before and after the one that failed.
                is_other_step = isinstance(outcome, RolledBackError | RuntimeInconsistency)
                if isinstance(outcome, Exception) and not is_other_step:
                    raise outcome
            return None

        return self._attempt(hold, deadline)

    def _attempt(
        self,
        work: Callable[[Any, _Await], T],
        deadline: float,
        *,
        is_write: bool = False,
        repeatable: bool = True,
    ) -> T:
        session, is_in_doubt = self._session, False
        result = partial(session.result, deadline=deadline, repeatable=repeatable)
        while client := session.client_by(deadline):
            try:
                return work(client, result)
            except _TryAgainError:
                pass
            except _LOST:
                is_in_doubt = is_write
                if not repeatable:
                    break
                time.sleep(_RETRY_PAUSE)
            except NoAuthError:
                raise session.refusal() from None
            except KazooException as error:
                raise RejectedError(f"ZooKeeper refused the request: {error!r}.", 400) from error
        if is_in_doubt:
            raise AnswerLostError(session.why_unreachable)
        if session.closed:
            raise ClosedError("The ZooKeeper session is closed.")
        raise UnavailableError(session.why_unreachable)


def _write(client: Any, result: _Await, path: str, version: int | None, data: bytes | None) -> bool:
    try:
        if version is None:
            if data is None:
                return not result(client.exists_async(path))
            result(client.create_async(path, data, makepath=True))
        elif data is None:
            result(client.delete_async(path, version))
        else:
            result(client.set_async(path, data, version))
    except (BadVersionError, NodeExistsError, NoNodeError):
        return False
    return True


def _read_many(client: Any, paths: list[str], result: _Await) -> Iterator[tuple[str, bytes]]:
    """Several times quicker than a request for each, on both sides."""
    for start in range(0, len(paths), _READS_IN_ONE_REQUEST):
        some = paths[start : start + _READS_IN_ONE_REQUEST]
        for path, data in zip(some, result(get_many(client, some)), strict=True):
            if data is not None:
                yield path, data


def _read_each(
    ask: Callable[[str], Any], paths: Iterable[str], result: _Await
) -> Iterator[tuple[str, Any]]:
    """Each path with its answer, leaving out those that have vanished."""
    for path, pending in pipelined(ask, paths):
        with contextlib.suppress(NoNodeError):
            yield path, result(pending)
