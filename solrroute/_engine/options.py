"""A client's options: their names, defaults and checks."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypedDict, cast

import orjson
import requests

from solrroute._net.http.body import MAX_REPLY_BYTES
from solrroute._net.http.credentials import Certificate, Credentials, FilePath
from solrroute._pysolr_types import Results
from solrroute.errors import ConfigurationError, check_above_zero

DEFAULT_TIMEOUT = 60.0

_RULE = re.compile(
    r"replica\.(type:(?i:NRT|TLOG|PULL)|leader:(true|false)|location:(local|https?://\S+)|base:(random|stable\S*))"
    r"|node\.sysprop:sysprop\.[^=\s]+(=.+)?"
)

Timeout = float | tuple[float | None, float | None] | None


class _StockDecoder(json.JSONDecoder):
    """Marks that the caller brought no decoder, so orjson may do the work."""


class _StockEncoder(json.JSONEncoder):
    """Marks that the caller brought no encoder."""


class OptionFields:
    """
    Attributes:
        timeout: Seconds for a whole call, with all its attempts; None for no limit. A
            `(connect, read)` pair counts as its sum.
        sticky: Whether to keep searches on `active_node`, and not spread them.
        hedge: Whether a late search or get may be sent a second time, to other replicas.
        prefer: Rules of Solr's `shards.preference`, for the replicas that searches go to.
        unique_key: The name of the id field. By default Solr is asked for it once.
        auth: `(user, password)`, or any auth object of the requests library.
        token: A bearer token, or a function that is asked for one at each request.
        verify: A file or folder of certificate authorities, True for the usual ones, or False.
        cert: A client certificate's file, or `(certificate, key)`.
        session: A `requests.Session` to send through.
        max_reply_bytes: The largest reply to accept, as sent and as expanded; None for no limit.
        always_commit: Whether each write commits, unless the call says otherwise.
        search_handler: The handler for `find` and `scan`, and by default for `search`.
        use_qt_param: Whether to name that handler in `qt`, and not in the path.
        results_cls: What `search` makes of the decoded response.
        decoder: A `json.JSONDecoder` for responses.
        encoder: A `json.JSONEncoder` for the values in documents.
    """

    timeout: Timeout = DEFAULT_TIMEOUT
    sticky: bool = False
    hedge: bool = True
    prefer: str | Sequence[str] = ()
    unique_key: str | None = None
    auth: Any = None
    token: str | Callable[[], str] | None = None
    verify: bool | FilePath = True
    cert: Certificate | None = None
    session: requests.Session | None = None
    max_reply_bytes: int | None = MAX_REPLY_BYTES
    always_commit: bool = False
    search_handler: str = "select"
    use_qt_param: bool = False
    results_cls: Any = Results
    decoder: json.JSONDecoder = _StockDecoder()
    encoder: json.JSONEncoder = _StockEncoder()


class OptionKeywords(TypedDict, total=False):
    """The same as keywords, since a checker cannot derive them. `results_cls` is generic."""

    timeout: Timeout
    sticky: bool
    hedge: bool
    prefer: str | Sequence[str]
    unique_key: str | None
    auth: Any
    token: str | Callable[[], str] | None
    verify: bool | FilePath
    cert: Certificate | None
    session: requests.Session | None
    max_reply_bytes: int | None
    always_commit: bool
    search_handler: str
    use_qt_param: bool
    decoder: json.JSONDecoder | None
    encoder: json.JSONEncoder | None


OPTION_NAMES = tuple(OptionFields.__annotations__)
CREDENTIAL_NAMES = tuple(
    each.name for each in fields(Credentials) if each.name != "max_reply_bytes"
)


class Options(OptionFields):
    """Checked and frozen."""

    credentials: Credentials
    rules: tuple[str, ...]  # those of `prefer`
    seconds: float | None
    connect_timeout: float | None

    def __init__(self, values: Mapping[str, Any]) -> None:
        for name in values.keys() - OPTION_NAMES:
            known = ", ".join(OPTION_NAMES)
            raise TypeError(f"{name!r} is no option of a client. They are: {known}.")
        vars(self).update(values)
        timeout = self.timeout
        is_pair = isinstance(timeout, tuple | list) and len(timeout) == 2
        connect, read = cast(Any, timeout if is_pair else (None, timeout))
        for name, value in (
            ("timeout", connect),
            ("timeout", read),
            ("max_reply_bytes", self.max_reply_bytes),
        ):
            if value is not None:
                check_above_zero(name, value)
        credentials = Credentials(*(getattr(self, each.name) for each in fields(Credentials)))
        seconds = None if read is None else (connect or 0) + read
        vars(self).update(credentials=credentials, seconds=seconds, connect_timeout=connect)
        vars(self).update(rules=_checked_rules(self.prefer))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("Options are frozen.")

    @property
    def custom_encoder(self) -> json.JSONEncoder | None:
        return None if type(self.encoder) is _StockEncoder else self.encoder

    @property
    def custom_decoder(self) -> json.JSONDecoder | None:
        return None if type(self.decoder) is _StockDecoder else self.decoder

    def decode(self, body: bytes, parsed: dict[str, Any]) -> Any:
        if type(self.decoder) is _StockDecoder:
            return parsed or orjson.loads(body)
        return self.decoder.decode(body.decode(errors="replace"))


def _checked_rules(prefer: str | Sequence[str] | None) -> tuple[str, ...]:
    given = [prefer] if isinstance(prefer, str) else prefer or ()
    rules = tuple(rule.strip() for each in given for rule in str(each).split(","))
    for rule in rules:
        if not _RULE.fullmatch(rule) or (rule.startswith("replica.base") and rule != rules[-1]):
            raise ConfigurationError(
                f"prefer cannot have {rule!r} there. Its rules are such as replica.type:PULL, "
                "replica.location:http://solr1, replica.leader:false, "
                "node.sysprop:sysprop.zone=east and, as the last, replica.base:stable."
            )
    return rules
