"""What a rebuild is asked to do, and what it reports."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from solrroute._engine.job import Job
from solrroute._model.state import ignoring_aliases
from solrroute.errors import ConfigurationError, check_above_zero

Fields = Mapping[str, Any]
Transform = Callable[[dict[str, Any]], Fields | Awaitable[Fields | None] | None]

DEFAULT_MAX_PAUSE, DEFAULT_MIN_RATIO = 10.0, 0.9


@dataclass(frozen=True)
class RebuildReport:
    """What `Admin.rebuild` or `Admin.rollback` did.

    Attributes:
        copied: How many documents the first copy stored. A document's children do not count,
            and nor does one that was there already.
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
class Switch:
    """What a rollback knows of the moment at which the rebuild moved the name.

    Attributes:
        latest: The latest version that each shard of the rebuilt collection had then.
        was_left_out: Whether the rebuild made no copy of the document with this id.
    """

    latest: Mapping[str, int]
    was_left_out: Callable[[str], bool]

    def came_after(self, shard: str, versions: Sequence[int]) -> bool:
        """A shard that a split has made since is not known."""
        return max(versions) <= self.latest.get(shard, min(self.latest.values(), default=-1))


@dataclass(frozen=True, kw_only=True)
class Plan:
    """
    Attributes:
        is_hidden: Whether an alias has the name `into`.
        prepare: Changes the new collection's schema, while that is empty.
        prepared_as: A digest of those changes.
        undoes: For a rollback, which is a rebuild into the previous collection.
    """

    name: str
    into: str
    configset: str | None = None
    shards: int | None = None
    replicas: int | None = None
    transform: Callable[[dict[str, Any]], Any] | None = None
    documents: Any = None  # what `index` takes
    fetch: Callable[[list[str]], Any] | None = None
    drop: tuple[str, ...] = ()
    min_ratio: float = DEFAULT_MIN_RATIO
    rules_checked: bool = False
    switch: bool = True
    max_pause: float = DEFAULT_MAX_PAUSE
    is_hidden: bool = False
    prepare: Callable[[Job], None] | None = None
    prepared_as: str | None = None
    undoes: Switch | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.min_ratio, int | float) and 0 <= self.min_ratio <= 1):
            raise ConfigurationError(f"min_ratio must be from 0 to 1, not {self.min_ratio!r}.")
        check_above_zero("max_pause", self.max_pause)

    @property
    def target(self) -> str:
        """The name by which requests reach `into`."""
        return ignoring_aliases(self.into) if self.is_hidden else self.into

    @property
    def layout(self) -> list[Any]:
        return [self.configset, self.shards, self.replicas, self.prepared_as]

    @property
    def filling(self) -> list[str]:
        given = {"transform=": self.transform, "documents=": self.documents}
        named = [name for name, value in given.items() if value is not None]
        return named + ([f"drop={sorted(self.drop)}"] if self.drop else [])


def as_names(fields: str | Iterable[str]) -> tuple[str, ...]:
    return (fields,) if isinstance(fields, str) else tuple(fields)
