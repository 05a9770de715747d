"""Takes the rows out of a reply that comes in parts, as those of `/export` and `/stream` do."""

import codecs
import contextlib
import json
import re
from dataclasses import replace
from typing import Any

import orjson

from solrroute._engine.task import Attempt
from solrroute._engine.verdicts import Kind, Verdict
from solrroute.errors import ConfigurationError

_START = re.compile(r'"docs"\s*:\s*\[')
_FOUND = re.compile(r'"numFound"\s*:\s*(\d+)')
_BETWEEN = re.compile(r"[\s,]*")
_BLANKS_AND_COMMA = " \t\r\n,"
_LONGEST_START = 1 << 16
_SMALL_ROW = 1 << 16

_ONE_BY_ONE = json.JSONDecoder()
_NOT_SOLRS = Verdict(Kind.FAILED, status=200, message="a 200 that is not Solr's list of rows")
_CUT_SHORT = Verdict(Kind.FAILED, status=200, message="a 200 that ends before its rows do")


class RowReader:
    """One reply of the form `{..."docs": [{...}, {...}]...}`."""

    def __init__(self, decoder: json.JSONDecoder | None, largest_row: int | None) -> None:
        """`decoder` is the caller's own, if any."""
        self.rows: list[Any] = []  # those of the latest part
        self.count = 0
        self.announced: int | None = None  # the reply's own count
        self.has_ended = False
        self._decoder, self._largest_row = decoder, largest_row
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._held: list[str] = []
        self._held_size = self._retry_size = 0
        self._has_begun = False
        self._attempt: Attempt | None = None

    def next_part(self) -> Attempt | None:
        """The attempt that reads on, unless no reply is open."""
        if not (last := self._attempt):
            return None
        return replace(last, request=replace(last.request, rest=last.reply.rest), response={})

    def take(self, attempt: Attempt) -> Verdict | None:
        """Read one part. Returns what is wrong, if the reply cannot be used any further."""
        is_last, self.rows = attempt.reply.rest is None, []
        self._attempt = None if is_last else attempt
        self._held.append(text := self._utf8.decode(attempt.reply.body))
        self._held_size += len(text)
        # A large row is tried again only once it has doubled, which keeps the work linear.
        if is_last or self._held_size >= self._retry_size:
            self._held = [rest := self._parse("".join(self._held))]
            self._held_size, self._retry_size = (
                len(rest),
                2 * len(rest) if len(rest) > _SMALL_ROW else 0,
            )
        if self._largest_row and self._held_size > self._largest_row:
            raise ConfigurationError(
                f"A row is larger than max_reply_bytes, {self._largest_row:,}."
            )
        if not self._has_begun and (is_last or self._held_size > _LONGEST_START):
            return _NOT_SOLRS
        return _CUT_SHORT if is_last and not self.has_ended else None

    def close(self) -> None:
        if self._attempt and self._attempt.reply.rest:
            self._attempt.reply.rest.close()
        self._attempt = None

    def _parse(self, text: str) -> str:
        """Returns what is left over."""
        at, skip, decode = 0, _BETWEEN.match, (self._decoder or _ONE_BY_ONE).raw_decode
        if not self._has_begun:
            if not (start := _START.search(text)):
                return text
            found, self._has_begun, at = _FOUND.search(text, 0, start.start()), True, start.end()
            self.announced = int(found[1]) if found else None
        # The last brace mostly ends a row. If it does not, this is no JSON, and costs only time.
        if not self._decoder and (end := text.rfind("}", at) + 1):
            with contextlib.suppress(orjson.JSONDecodeError):
                self.rows, at = orjson.loads(f"[{text[at:end].lstrip(_BLANKS_AND_COMMA)}]"), end
        try:
            while text.startswith("{", at := skip(text, at).end()):  # type: ignore[union-attr]
                row, at = decode(text, at)
                self.rows.append(row)
        except json.JSONDecodeError:
            pass  # the row goes on in the next part
        self.count, self.has_ended = self.count + len(self.rows), text.startswith("]", at)
        return text[at:]
