"""What a rebuild is asked to do, and what it reports."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from solrroute.errors import ConfigurationError

Fields = Mapping[str, Any]


@dataclass(frozen=True)
class RebuildReport:
    """What `Admin.rebuild` did.

    Attributes:
        copied: How many documents the first copy stored. A document's children do not count.
        caught_up: How many times a document was stored again, or added, as it had changed.
        deleted: How many were taken out of the new collection, as they had left the old one.
        paused: For how many seconds writes had to wait.
        verified: How many documents were read back, and found equal to what was sent.
    """

    __module__ = "solrroute"  # for pickles

    copied: int = 0
    caught_up: int = 0
    deleted: int = 0
    paused: float = 0.0
    verified: int = 0


@dataclass(frozen=True)
class Plan:
    name: str
    into: str
    configset: str | None
    shards: int | None
    replicas: int | None
    transform: Callable[[dict[str, Any]], Fields | None] | None
    documents: Any  # what `index` takes
    fetch: Callable[[list[str]], Iterable[Fields]] | None
    drop: tuple[str, ...]
    min_ratio: float
    rules_checked: bool

    def __post_init__(self) -> None:
        if not (isinstance(self.min_ratio, int | float) and 0 <= self.min_ratio <= 1):
            raise ConfigurationError(f"min_ratio must be from 0 to 1, not {self.min_ratio!r}.")


def as_names(fields: str | Iterable[str]) -> tuple[str, ...]:
    return (fields,) if isinstance(fields, str) else tuple(fields)
