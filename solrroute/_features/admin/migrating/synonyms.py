"""`Admin.set_synonyms`. They apply to searches only, so no document has to be indexed again."""

from collections.abc import Iterable, Mapping

from solrroute._engine.job import Job
from solrroute._features.admin import managed_synonyms
from solrroute._features.admin.migrating.own_configset import take_own_configset
from solrroute._features.admin.rebuild.move import for_name
from solrroute._features.admin.rebuild.readiness import current_collection


def set_synonyms(
    job: Job, /, collection: str, synonyms: Mapping[str, str | Iterable[str]], language: str = "en"
) -> None:
    """Have a search for a word or phrase also find those that are listed for it, and the reverse.

    They take the place of those that were set before for that language, and apply to the fields of
    the types `text_LANGUAGE` and `text_general`. It returns when searches use them.
    """
    mappings = managed_synonyms.as_mappings(synonyms)
    with (job := for_name(job, collection)).following(collection):
        name = job.run(current_collection, collection).name
        with job.following(name):
            managed_synonyms.commands_for(
                job, name, language
            )  # which raises if it has no such type
            take_own_configset(job, name)
            managed_synonyms.install(job, name, language, mappings)
