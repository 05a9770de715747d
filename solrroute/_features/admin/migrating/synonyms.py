"""`Admin.set_synonyms`. They apply to searches only, so no document has to be indexed again."""

from collections.abc import Iterable, Mapping

from solrroute._engine.job import Job
from solrroute._features.admin import synonym_files
from solrroute._features.admin.migrating.readiness import changeable_collection
from solrroute._features.admin.rebuild.move import for_name


def set_synonyms(
    job: Job, /, collection: str, synonyms: Mapping[str, str | Iterable[str]], language: str = "en"
) -> None:
    """Have a search for a word or phrase also find those that are listed for it, and the reverse.

    They take the place of those that were set before for that language, and apply to the fields of
    the types `text_LANGUAGE` and `text_general`. It returns when searches use them.
    """
    content = synonym_files.as_file(synonyms)
    job = for_name(job, collection)
    with job.following(collection), job.following(name := changeable_collection(job, collection)):
        synonym_files.install(job, name, language, content)
