"""A client's options as attributes, which may be set at any time, as in pysolr."""

import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import requests

from solrroute._engine.options import OPTION_NAMES, OptionFields, Options

_values_of = operator.attrgetter(*OPTION_NAMES)
_NONE_MEANS_THE_DEFAULT = ("decoder", "encoder", "results_cls")
_TELL_THE_USER = ("auth", "token", "cert")


class OptionAttributes(OptionFields):
    """The attributes are the truth, since a subclass or a patch may supply one of them.

    Each call takes a checked and frozen copy, which is made anew only if one has changed.
    """

    _checked: tuple[tuple[Any, ...], Options] | None = None
    _shares_session = False  # with the client or the cluster that it was made from

    if not TYPE_CHECKING:  # a checker would then let a misspelt option be set

        def __setattr__(self, name, value):
            if name in OPTION_NAMES:
                self._set_options({name: value})
            else:
                super().__setattr__(name, value)

    @property
    def _options(self) -> Options:
        values, checked = _values_of(self), self._checked
        if checked is None or checked[0] != values:
            checked = self._checked = values, Options(dict(zip(OPTION_NAMES, values, strict=True)))
        return checked[1]

    def _set_options(self, given: Mapping[str, Any]) -> None:
        """Changes nothing if one of them is refused."""
        changes = self._with_consequences(given)
        Options({**dict(zip(OPTION_NAMES, _values_of(self), strict=True)), **changes})
        vars(self).update(changes)
        if "session" in given:
            self._shares_session = False

    def _with_consequences(self, given: Mapping[str, Any]) -> dict[str, Any]:
        changes = {
            n: v for n, v in given.items() if v is not None or n not in _NONE_MEANS_THE_DEFAULT
        }
        if changes.get("auth") is not None:
            changes.setdefault("token", None)  # it would outrank the newer credentials
        is_new_user = not changes.keys().isdisjoint(_TELL_THE_USER)
        if is_new_user and self._shares_session and self.session:
            changes.setdefault("session", _without_cookies(self.session))
        return changes


def _without_cookies(session: requests.Session) -> requests.Session:
    """The same session with a jar of its own, as its cookies may log in someone else."""
    twin = object.__new__(type(session))  # `copy` would drop a subclass's attributes
    vars(twin).update(vars(session), cookies=requests.cookies.RequestsCookieJar())
    return twin
