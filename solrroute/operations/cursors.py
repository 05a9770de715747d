"""Where the next page of `find` begins, as text that fits in a URL."""

import re
import zlib
from dataclasses import dataclass
from typing import Self

from solrroute.errors import ConfigurationError

_TO_URL, _FROM_URL = str.maketrans("+/=*", "-_~!"), str.maketrans("-_~!", "+/=*")
_MARK, _CHECKSUM = r"(?P<mark>[\w~!-]*)", r"\.[0-9a-f]{8}"
_VERSIONS = (
    re.compile(rf"(?P<now>\d{{1,15}})\.{_MARK}{_CHECKSUM}", re.ASCII),
    re.compile(
        rf"v2\.(?P<now>\d{{1,15}})\.(?P<seen>\d{{1,9}})\.(?P<skip>\d{{1,9}})\.(?P<replicas>\w*)\.{_MARK}{_CHECKSUM}",
        re.ASCII,
    ),
)


@dataclass(frozen=True, slots=True)
class Cursor:
    """
    Attributes:
        now: The time of the first page in milliseconds, as the order may rest on it.
        mark: Solr's `cursorMark`. It is empty if pages go by their offset.
        seen: How many documents came before.
        replicas: Tells which replicas gave the scores in the mark. It is empty if any would do.
        skip: How many of the documents after the mark came before too.
    """

    now: int
    mark: str = "*"
    seen: int = 0
    replicas: str = ""
    skip: int = 0

    def from_the_start(self) -> "Cursor":
        """The same place, by counting."""
        return Cursor(self.now, "*", self.seen, "", self.seen)

    def text(self, order: str) -> str:
        """The checksum keeps a damaged one from reaching Solr."""
        text = (
            f"v2.{self.now}.{self.seen}.{self.skip}.{self.replicas}.{self.mark.translate(_TO_URL)}"
        )
        return f"{text}.{checksum(text + order)}"

    @classmethod
    def parse(cls, text: str, order: str) -> Self:
        found = next(filter(None, (version.fullmatch(text) for version in _VERSIONS)), None)
        body, _, claimed = text.rpartition(".")
        if not (found and checksum(body + order) == claimed):
            raise ConfigurationError(
                "The cursor is damaged, or is that of a search with another sort."
            )
        parts = found.groupdict()
        mark, seen = parts["mark"].translate(_FROM_URL), int(parts.get("seen", 0))
        return cls(
            int(parts["now"]), mark, seen, parts.get("replicas", ""), int(parts.get("skip", 0))
        )


def checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
