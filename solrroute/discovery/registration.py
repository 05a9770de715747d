"""Keeps one instance's entry in the registry."""

import logging
import math
import threading
import time
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from random import Random

from reactivex import Observable

from solrroute._net.clock import backoff
from solrroute._net.streams import Latest, observable
from solrroute._net.threads import ClosesOnExit, PerProcess, start_thread
from solrroute.discovery.instance import Instance
from solrroute.discovery.store import RETRY_PAUSES, Claim
from solrroute.errors import ClosedError, SolrRouteError, UnavailableError

# Takes what to call when the entry may have changed.
_OpenClaim = Callable[[Callable[[], None]], Claim]

_RENEWALS_PER_TTL = 3  # which leaves time for a failed attempt

_log = logging.getLogger("solrroute")

# Each with its registry. An entry stays until it is withdrawn, also if its owner keeps no
# reference to it.
open_registrations: dict["Registration", object] = {}


class RegistrationState(StrEnum):
    """Whether a `Registration` has its entry in the registry. Each member is also a string.

    Attributes:
        REGISTERED: The entry is there, and belongs to this registration.
        LOST: The entry is gone, or has gone unrenewed for its whole TTL. It is put back as soon
            as the registry can be reached.
        SUPERSEDED: A newer registration of the same instance has taken the entry over. This one
            takes it back when that one leaves.
        WITHDRAWN: The registration is closed. No other state follows.
    """

    REGISTERED = "registered"
    LOST = "lost"
    SUPERSEDED = "superseded"
    WITHDRAWN = "withdrawn"


class Registration(ClosesOnExit):
    """An instance's entry in a registry, as `Registry.register` returns it.

    A background thread renews the entry, and puts it back if it is lost. It stays until `close()`,
    the end of a `with` block, the registry's `close()` or the end of the process, even if you keep
    no reference to this object. A forked child neither renews nor withdraws its parent's entry.

    Attributes:
        instance: The `Instance` that was registered.
    """

    def __init__(self, instance: Instance, open_claim: _OpenClaim, timeout: float) -> None:
        self.instance = instance
        self._state = Latest[RegistrationState]()
        # Built here and never again, so a forked child neither renews nor withdraws the entry.
        self._renewer = PerProcess(self, partial(_Renewer, instance, open_claim, self._state))
        try:
            self._renewer.get().wait_until_registered(timeout)
        except BaseException:
            start_thread("cleanup", self._renewer.close)
            raise

    @property
    def state(self) -> RegistrationState:
        """Whether the entry is in the registry, as last known. This sends no request."""
        return self._state.value or RegistrationState.LOST

    @property
    def states(self) -> Observable[RegistrationState]:
        """An observable of the present `state`, then of each change.

        Subscribers are called on a background thread. It completes after `WITHDRAWN`.
        """
        return observable(self._state.attach)

    def close(self) -> None:
        """Withdraw the entry, unless a newer registration has taken it over.

        If the registry cannot be reached, this raises nothing, and the entry goes when its TTL
        runs out. It is safe to call more than once.
        """
        self._renewer.close()
        open_registrations.pop(self, None)


class _Renewer:
    """Only the first claim takes the entry from another owner, so two processes never fight."""

    def __init__(
        self, instance: Instance, open_claim: _OpenClaim, state: Latest[RegistrationState]
    ) -> None:
        self._instance, self._state = instance, state
        self._renew_now, self._settled = threading.Event(), threading.Event()
        self._claim = open_claim(self._renew_now.set)
        self._expires_at = math.inf
        self._last_error: SolrRouteError | None = None
        self._closed = False
        start_thread("registration", self._run)

    def wait_until_registered(self, timeout: float) -> None:
        self._settled.wait(timeout)
        if self._state.value is None:
            raise self._last_error or UnavailableError("The registry did not answer in time.")

    def close(self) -> None:
        self._closed = True
        self._renew_now.set()
        self._claim.close()
        self._state.set(RegistrationState.WITHDRAWN, final=True)

    def _run(self) -> None:
        failures, random = 0, Random()
        while not self._closed:
            self._renew_now.clear()
            try:
                pause, failures = self._renew(), 0
            except ClosedError:
                return
            except Exception as error:
                failures += 1
                pause = self._after_failure(error, backoff(failures, *RETRY_PAUSES, random))
            self._renew_now.wait(pause)

    def _renew(self) -> float:
        """Returns how long to wait before the next time."""
        asked_at = time.monotonic()
        ttl = self._claim.renew()
        held = self._claim.hold(take_over=self._state.value is None)
        self._expires_at = asked_at + ttl  # only now, as the lease may be a new and empty one
        if held is None and self._state.value is RegistrationState.REGISTERED:
            self._enter(RegistrationState.LOST)
        self._enter(RegistrationState.SUPERSEDED if held is False else RegistrationState.REGISTERED)
        self._settled.set()
        return asked_at + ttl / _RENEWALS_PER_TTL - time.monotonic()

    def _after_failure(self, error: Exception, pause: float) -> float:
        if not isinstance(error, SolrRouteError):
            _log.error("Could not renew the entry of %r", self._instance.name, exc_info=error)
            error = UnavailableError(f"Could not renew the entry: {error!r}")
        self._last_error = error
        if not isinstance(error, UnavailableError):
            self._settled.set()  # refused, so the first caller need not wait
        left = self._expires_at - time.monotonic()
        if left > 0:
            return min(pause, max(left / 2, min(left, RETRY_PAUSES[0])))
        if self._state.value is RegistrationState.REGISTERED:
            self._enter(RegistrationState.LOST)
        return pause

    def _enter(self, state: RegistrationState) -> None:
        if not self._closed and state is not self._state.value:
            level = logging.INFO if state is RegistrationState.REGISTERED else logging.WARNING
            name, address = self._instance.name, self._instance.address
            _log.log(level, "The entry of %r at %r is %s", name, address, state)
            self._state.set(state)
