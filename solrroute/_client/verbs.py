"""The methods that `Solr` and `AsyncSolr` make of operations. A new one is a line here."""

from typing import TYPE_CHECKING

from solrroute._engine.verbs import JobVerb, RowsVerb, Verb
from solrroute._features.comparing import diffing, syncing
from solrroute._features.modifying import modifying
from solrroute._features.scanning import streaming
from solrroute._features.searching import finding, reading
from solrroute._features.writing import operations as writing
from solrroute._features.writing import raw


class Verbs:
    add = Verb(writing.add)
    delete = Verb(writing.delete)
    commit = Verb(writing.commit)
    optimize = Verb(writing.optimize)
    extract = Verb(raw.extract)
    request = Verb(raw.request)
    ping = Verb(reading.ping)
    suggest_terms = Verb(reading.suggest_terms)
    stream = RowsVerb(streaming.stream)
    sql = RowsVerb(streaming.sql)
    diff = JobVerb(diffing.diff)
    sync = JobVerb(syncing.sync)

    # What these return depends on their arguments, which each client spells out for checkers.
    if not TYPE_CHECKING:
        get = Verb(finding.get)
        find = Verb(finding.find)
        modify = Verb(modifying.modify)
        more_like_this = Verb(reading.more_like_this)
