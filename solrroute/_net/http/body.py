"""A reply's body, expanded and held to its size limit in the same way for every adapter."""

import math
import zlib

MAX_REPLY_BYTES = 512 << 20

_EXPANDED_AT_ONCE = 1 << 20
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class UnusableBody(ConnectionError):
    """Like a reply that was cut short, it says nothing of what the server did."""


class BodyTooLarge(UnusableBody):
    pass


class Body:
    """Collects a body from its pieces. The limit holds both as sent and as expanded."""

    __slots__ = ("_expanded", "_inflater", "_limit", "_pieces", "_received", "_searched")

    def __init__(self, encoding: str, announced_length: str, limit: int | None) -> None:
        self._limit = math.inf if limit is None else limit
        self._pieces: list[bytes] = []
        self._received = self._expanded = self._searched = 0
        self._inflater = None
        if encoding and encoding.lower() != "identity":
            if encoding.lower() not in ("gzip", "x-gzip", "deflate"):
                raise UnusableBody(f"the reply is encoded as {encoding!r}, and not as gzip")
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        if announced_length.isdecimal() and float(announced_length) > self._limit:
            raise self._too_large()

    def add(self, piece: bytes) -> None:
        self._received += len(piece)
        if self._received > self._limit:
            raise self._too_large()
        if self._inflater is None:
            self._pieces.append(piece)
            return
        while piece:
            if self._inflater.eof:  # gzip allows one stream after another
                self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                part = self._inflater.decompress(piece, _EXPANDED_AT_ONCE)
            except zlib.error as error:
                raise UnusableBody(f"the reply is not valid gzip ({error})") from None
            self._expanded += len(part)
            if self._expanded > self._limit:
                raise self._too_large()
            self._pieces.append(part)
            piece = self._inflater.unused_data or self._inflater.unconsumed_tail

    def take(self) -> bytes:
        """Remove what there is, so that the limit is for each part."""
        part, self._pieces, self._received, self._expanded = b"".join(self._pieces), [], 0, 0
        return part

    def take_lines(self) -> list[bytes]:
        """Remove the lines that are complete, so that an endless stream stays within the limit."""
        new, self._searched = self._pieces[self._searched :], len(self._pieces)
        if not any(b"\n" in piece for piece in new):
            return []
        *lines, rest = b"".join(self._pieces).split(b"\n")
        self._pieces, self._searched = [rest], 1
        self._received = self._expanded = len(rest)
        return lines

    def finish(self) -> bytes:
        if self._inflater and self._pieces and not self._inflater.eof:
            raise UnusableBody("the reply's gzip stream is cut short")
        return b"".join(self._pieces)

    def _too_large(self) -> BodyTooLarge:
        self._pieces.clear()  # the traceback would keep them
        return BodyTooLarge(
            f"The reply is larger than the limit of {self._limit:,} bytes. "
            "Ask for less at a time, as with cursorMark, or raise max_reply_bytes."
        )
