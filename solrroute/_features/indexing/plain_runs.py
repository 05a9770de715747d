"""Plain documents that follow one another, divided among shards with next to no work for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from solrroute._engine.updates import Share, Update
from solrroute._features.writing.plain_documents import array_of
from solrroute._model.collection import Collection, Shard, places_by_owner

_Pick = Callable[[Sequence[Any]], Sequence[Any]]  # takes one shard's items from all of the run's


@dataclass(eq=False, slots=True)
class PlainRun:
    """Its shares hold only for the `collection` that it was divided by."""

    collection: Collection
    keys: list[str]
    shares: list[tuple[Shard, Share]]

    def give_tokens(self, tokens: Sequence[Any]) -> None:
        for _, share in self.shares:
            share.run_tokens = tokens

    def updates(self) -> list[Update]:
        """In their order, once they have tokens."""
        by_place: dict[int, Update] = {}
        for _, share in self.shares:
            by_place.update(zip(share.places, share.updates(), strict=True))
        return [by_place[at] for at in range(len(by_place))]


def run_of_bodies(collection: Collection, ids: list[Any], bodies: list[bytes]) -> PlainRun | None:
    """None if the ids do not tell their shards."""
    return _divided(collection, ids, lambda pick: pick(bodies))


def run_of_documents(
    collection: Collection, ids: list[Any], documents: Sequence[dict[str, Any]]
) -> PlainRun | None:
    """Each share is encoded at one go. None also if that fails."""
    try:
        return _divided(collection, ids, lambda pick: [array_of(pick(documents))[1:-1]])
    except (TypeError, UnicodeError):
        return None


def _divided(
    collection: Collection, ids: list[Any], json_for: Callable[[_Pick], Sequence[bytes]]
) -> PlainRun | None:
    keys, shares = [f"{id_}" for id_ in ids], []
    for shard, places in places_by_owner(collection, keys):
        first = places[0]
        pick = itemgetter(*places) if len(places) > 1 else itemgetter(slice(first, first + 1))
        shares.append((shard, Share(places, pick(keys), json_for(pick), ids)))
    return PlainRun(collection, keys, shares) if shares else None
