"""What the collection to be filled holds already, from an earlier run or from before a rebuild."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

from solrroute._engine.job import Job, Show
from solrroute._features.admin.rebuild.plan import Fields
from solrroute._features.comparing.as_stored import AsStored
from solrroute._features.comparing.comparison import Comparison, Digester, Expected
from solrroute._features.comparing.reading import Reader
from solrroute._features.comparing.update_chain import processors
from solrroute._features.scanning.fields import is_made_by_solr
from solrroute._features.schema.stored_forms import Form, form_for
from solrroute._model.schema import NEST_PATH, Field
from solrroute._model.values import as_list

_IDS_AT_ONCE = 5000


class EarlierCopy:
    """A document is kept only if it is certain to be what sending it again would give."""

    def __init__(self, job: Job, reader: Reader, show: Show) -> None:
        layout, done = reader.layout, 0
        schema, names = layout.known_schema, layout.in_index
        self._as_stored = AsStored(layout, job.run(processors, reader.name))
        self._can_compare = all(
            schema.comes_back(name)
            or schema.sources_of(name)
            or is_made_by_solr(name, schema, names)
            for name in names
        )
        self._digester = Digester(schema, (), has_paths=NEST_PATH in schema.names, form=_form)
        self._held = Comparison(self._digester)
        for page in reader.everything():
            by_id = dict(zip(map(str, page.ids), page.documents, strict=True))
            # In place of a version, each has the size of its tree.
            self._held.expect_held(by_id, list(map(len, page.versions)), hash(page.part))
            show("reading the copy", done := done + len(by_id), reader.total)

    def close(self) -> None:
        self._held.close()

    def judge(
        self, written: Mapping[str, Fields], untouched: Collection[str]
    ) -> tuple[set[str], set[str]]:
        """The ids of those that it can keep, and of those that it holds otherwise.

        The `untouched` were made of its own documents, and have not been written since.
        """
        held = self._held.take(written)
        kept = {
            id_
            for id_, copies in held.items()
            if len(copies) == 1 and self._can_keep(copies[0], written[id_], id_ in untouched)
        }
        return kept, held.keys() - kept

    def rest(self) -> Iterator[list[str]]:
        """The ids that it has not been asked about."""
        while ids := [id_ for id_, _ in islice(self._held.left(), _IDS_AT_ONCE)]:
            self._held.forget(ids)
            yield ids

    def _can_keep(self, held: Expected, document: Any, is_untouched: bool) -> bool:
        # A child can be deleted without a new version for the others.
        if is_untouched and held.version == _size_of_tree(document):
            return True
        stored, added = self._as_stored.document(document), self._as_stored.added
        return self._can_compare and self._digester.is_surely_alike(held.digest, stored, added)


def _form(field: Field | None) -> Form:
    """A place or a shape that is stored comes back as it was written."""
    return form_for(None if field and field.kind == "text" and field.has("stored") else field)


def _size_of_tree(document: Fields) -> int:
    members = (member for value in document.values() for member in as_list(value))
    return 1 + sum(_size_of_tree(member) for member in members if type(member) is dict)
