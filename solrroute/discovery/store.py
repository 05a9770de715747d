"""What the registry needs from a back end."""

from collections.abc import Callable, Mapping
from typing import Protocol

from solrroute.errors import OutcomeUnknownError, UnconfirmedPutError

# Hears the entries that are being watched, whole, after each change; and None at close.
Listener = Callable[[Mapping[str, bytes] | None], None]

# Doubling from the first pause, up to 128 times that.
RETRY_PAUSES = (0.05, 0.05 * 128)

# Seconds to wait for one member, doubled after each round in which none answered.
SERVER_TIMEOUT = 1.0

MAX_TTL = 86_400


class Claim(Protocol):
    """An entry that lasts only as long as its owner keeps renewing it."""

    def renew(self) -> float:
        """Keep the lease or session, or get a new one. Returns the seconds that it has left."""

    def hold(self, *, take_over: bool) -> bool | None:
        """Put the entry in place if it is absent or, with `take_over`, somebody else's.

        Returns True if it was ours already, None if it is now, and False if it is another's.
        """

    def close(self) -> None:
        """End the lease or session, which removes the entry only if that is still ours."""


class Store(Protocol):
    """Keys are paths. A `depth` of 0 means the key itself, and 1 the entries in that folder.

    A `deadline` is a time of `time.monotonic`, by which the call returns or raises.
    """

    def read_below(self, key: str, depth: int, deadline: float) -> Mapping[str, bytes]: ...

    def watch(self, key: str, depth: int, listener: Listener) -> Callable[[], None]:
        """Says nothing while the back end is unreachable. Returns how to stop."""

    def get(self, key: str, deadline: float) -> tuple[bytes, int] | None:
        """The value and its version."""

    def put(self, key: str, value: bytes | None, deadline: float) -> None:
        """None deletes."""

    def swap(self, key: str, version: int | None, value: bytes | None, deadline: float) -> bool:
        """`put`, if the key is at this version; None stands for absent."""

    def claim(self, key: str, value: bytes, ttl: float, on_change: Callable[[], None]) -> Claim: ...

    def close(self) -> None: ...


def renewal_timeout(ttl: float) -> float:
    """A renewal starts with two thirds of the TTL left, and may meet a frozen member first."""
    return min(SERVER_TIMEOUT, ttl / 5)


def unknown_swap(key: str) -> OutcomeUnknownError:
    return OutcomeUnknownError(
        f"The answer was lost, so {key} may or may not have changed. Read it to find out."
    )


def unknown_put(key: str, cause: Exception) -> OutcomeUnknownError:
    return UnconfirmedPutError(f"{unknown_swap(key)} {cause}")


_UnconfirmedPutError = UnconfirmedPutError  # released pickles name it
