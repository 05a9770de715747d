"""What a rebuild keeps in a collection's state, where every client that follows it can see it."""

from dataclasses import asdict, dataclass
from typing import Literal, Self

import orjson

from solrroute.errors import RebuildError

PROPERTY = "property.solrroute.rebuild"

Phase = Literal["copying", "ready", "paused", "replaced", "new", "restored"]


@dataclass(frozen=True, slots=True)
class RebuildMarker:
    """
    Attributes:
        name: The name that is being moved from the collection `old` to the collection `into`.
        phase: On `old` it is `copying`, `ready` (for the switch), `paused` or `replaced`. On `into`
            it is `new`, or `restored` if that is where a rollback goes.
        owner: Stands for the process that is at work, which counts up `beat`; empty if none is.
        replaced_at: In seconds since 1970, if it is known.
    """

    name: str
    old: str
    into: str
    phase: Phase = "copying"
    owner: str = ""
    beat: int = 0
    replaced_at: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            fields = orjson.loads(text)
            if fields.pop("version") in (1, 2):
                return cls(**fields)
        except (ValueError, TypeError, KeyError, AttributeError):
            pass
        raise RebuildError(f"The collection's {PROPERTY} is damaged, or of a later release: {text}")

    @property
    def is_unfinished(self) -> bool:
        return self.phase in ("copying", "ready", "paused")

    def stamp(self, phase: Phase) -> "RebuildMarker":
        """The same move, with nobody at work on it."""
        return RebuildMarker(self.name, self.old, self.into, phase)

    def __str__(self) -> str:
        """Version 2 adds `replaced_at`. Without that, earlier clients can heed a pause."""
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        return orjson.dumps({"version": 2 if self.replaced_at else 1, **fields}).decode()
