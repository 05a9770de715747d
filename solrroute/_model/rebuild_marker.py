"""What a rebuild keeps in a collection's state, where every client that follows it can see it."""

from dataclasses import asdict, dataclass
from typing import Literal, Self

import orjson

from solrroute.errors import RebuildError

PROPERTY = "property.solrroute.rebuild"
_FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class RebuildMarker:
    """
    Attributes:
        name: The name that is being moved from the collection `old` to the collection `into`.
        phase: On `old` it is `copying`, `paused` or `replaced`. On `into` it is `new`.
        owner: Stands for the process that is at work, which counts up `beat`; empty if none is.
    """

    name: str
    old: str
    into: str
    phase: Literal["copying", "paused", "replaced", "new"] = "copying"
    owner: str = ""
    beat: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            fields = orjson.loads(text)
            if fields.pop("version") == _FORMAT_VERSION:
                return cls(**fields)
        except (ValueError, TypeError, KeyError, AttributeError):
            pass
        raise RebuildError(f"The collection's {PROPERTY} is damaged, or of a later release: {text}")

    @property
    def is_unfinished(self) -> bool:
        return self.phase in ("copying", "paused")

    def __str__(self) -> str:
        return orjson.dumps({"version": _FORMAT_VERSION, **asdict(self)}).decode()
