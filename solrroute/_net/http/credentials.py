"""Credentials and TLS settings. None of them appears in a repr."""

import base64
import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import requests

from solrroute._net.http.body import MAX_REPLY_BYTES
from solrroute.errors import ConfigurationError

FilePath = str | os.PathLike[str]
Certificate = FilePath | tuple[FilePath, FilePath]


@dataclass(frozen=True)
class Tls:
    """Turns TLS on for ZooKeeper or etcd. Host names are always checked.

    Attributes:
        ca: A PEM file of authorities to trust.
        cert: A PEM file with the client's certificate.
        key: A PEM file with its key, unless `cert` holds that too.
    """

    ca: FilePath | None = None
    cert: FilePath | None = None
    key: FilePath | None = None


@dataclass(frozen=True, slots=True)
class Credentials:
    """How to reach and log in to a server, with the meanings that requests gives these names."""

    auth: Any = field(default=None, repr=False)
    token: str | Callable[[], str] | None = field(default=None, repr=False)
    verify: bool | FilePath = True
    cert: Certificate | None = None
    session: requests.Session | None = None
    max_reply_bytes: int | None = MAX_REPLY_BYTES

    @classmethod
    def of(cls, tls: Tls | None) -> Self:
        tls = tls or Tls()
        cert = (tls.cert, tls.key) if tls.cert and tls.key else tls.cert
        return cls(verify=tls.ca or True, cert=cert)

    @property
    def basic_auth(self) -> tuple[Any, Any] | None:
        if type(self.auth) is requests.auth.HTTPBasicAuth:
            return self.auth.username, self.auth.password
        return (self.auth[0], self.auth[1]) if isinstance(self.auth, tuple | list) else None

    @property
    def needs_requests(self) -> bool:
        """Whether the caller gave an object that only the requests library can honour."""
        uses_auth = self.auth is not None and self.token is None
        return self.session is not None or (uses_auth and self.basic_auth is None)

    def authorities(self) -> FilePath | Literal[False]:
        """The file or folder of authorities to trust: by default, those that pysolr would."""
        if self.verify is True or self.verify is None:
            return os.environ.get("REQUESTS_CA_BUNDLE") or requests.utils.DEFAULT_CA_BUNDLE_PATH
        return self.verify

    def headers(self) -> dict[str, str]:
        if self.token is not None:
            token = (self.token() if callable(self.token) else self.token).strip()
            if not (token.isascii() and token.isprintable()):
                raise ConfigurationError("The token has characters that a header cannot carry.")
            return {"Authorization": f"Bearer {token}"}
        if self.auth is not None and (pair := self.basic_auth):
            secret = b":".join(p if isinstance(p, bytes) else str(p).encode() for p in pair)
            return {"Authorization": f"Basic {base64.b64encode(secret).decode()}"}
        return {}

    def ssl_context(self) -> ssl.SSLContext:
        context, bundle = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self.authorities()
        try:
            if bundle is False:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            elif os.path.isdir(bundle):
                context.load_verify_locations(capath=bundle)
            else:
                context.load_verify_locations(cafile=bundle)
            if self.cert:
                cert_files = self.cert if isinstance(self.cert, tuple) else [self.cert]
                context.load_cert_chain(*cert_files)
        except OSError as error:
            files = f"verify={self.verify!r}, cert={self.cert!r}"
            raise ConfigurationError(f"Cannot load the TLS files ({files}): {error}") from error
        return context
