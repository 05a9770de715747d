"""Turns documents as Solr holds them back into what was indexed."""

import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Any

from solrroute._features.scanning.copied_values import Document, Spelling, split_copies
from solrroute._features.scanning.fields import is_made_by_solr
from solrroute._features.writing.repeating import CHILDREN
from solrroute._model.schema import INTERNAL_FIELDS, NEST_PATH, ROOT, VERSION, Schema
from solrroute.errors import ConfigurationError


def refuse_twins(ids: Sequence[Any]) -> None:
    """For the ids of whole documents, in order."""
    for id_, following in itertools.pairwise(ids):
        if id_ == following:
            raise ConfigurationError(
                f"{id_!r} is stored more than once, and a copy could hold only one. Index it again."
            )


def orphaned(child: Any, root: Any) -> ConfigurationError:
    return ConfigurationError(
        f"A copy would lose {child!r}, a child in the tree of {root!r} whose parent has been "
        f"deleted. Index that tree again, or delete what is left of it by its {ROOT}."
    )


class TreeBuilder:
    def __init__(self, schema: Schema, key: str, in_index: Collection[str]) -> None:
        self._schema, self._key = schema, key
        self._made = {n for n in in_index if is_made_by_solr(n, schema, in_index)} | INTERNAL_FIELDS
        self._copies_of = functools.cache(lambda name: tuple(schema.copies_of(name)))

    def blocks(self, members: Sequence[Document]) -> dict[Any, list[Document]]:
        """The members of each root's tree. In the index's order, a root follows its children."""
        blocks: dict[Any, list[Document]] = {}
        root: Document = {}
        for member in reversed(members):
            if NEST_PATH not in member:
                is_same_block = VERSION in member and member[VERSION] == root.get(VERSION)
                if is_same_block and ROOT not in member:
                    raise ConfigurationError(
                        f"{member[self._key]!r} is a child without a _nest_path_. To tell whose, "
                        "Solr needs _root_ to be stored, docValues or uninvertible."
                    )
                root = member
            blocks.setdefault(member.get(ROOT, root.get(self._key)), []).append(member)
        return blocks

    def tree(self, block: Sequence[Document], spellings: list[Spelling]) -> Document:
        """The document with its children. `block` starts with the root.

        It adds to `spellings`.
        """
        root, *children = block
        paths = [(child.get(NEST_PATH), child) for child in reversed(children)]
        by_path = {"": root, **dict(paths)}
        for member in block:
            self._as_indexed(member, spellings)
        for path, child in paths:
            above, _, step = (path or f"/{CHILDREN}#0").rpartition("/")
            label, _, number = step.rpartition("#")
            if (parent := by_path.get(above)) is None:
                raise orphaned(child[self._key], root[self._key])
            if number:
                parent.setdefault(label, []).append(child)
            else:
                parent[label] = child
        if "" in root.values():  # the indexer would leave it out, unless it is in a list
            root |= {name: [""] for name, value in root.items() if value == ""}
        return root

    def _as_indexed(self, document: Document, spellings: list[Spelling]) -> None:
        copies: dict[str, list[tuple[str, int | None]]] = {}
        for source in filter(self._copies_of, document):
            for target, most_chars in self._copies_of(source):
                if target in document and target != source:
                    copies.setdefault(target, []).append((source, most_chars))
        # Solr does not copy a copy, so a source has to be rid of those first.
        for target in sorted(copies, key=lambda name: not self._copies_of(name)):
            own, found = split_copies(self._schema, document, target, copies[target])
            spellings += found
            if own:
                document[target] = own if isinstance(document[target], list) else own[0]
            else:
                del document[target]
        for name in self._made:
            document.pop(name, None)
