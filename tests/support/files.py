"""Reads bytes as `solrroute index` would, for a small schema."""

import io

from solrroute.cli.formats.reading import Reader

SCHEMA = {
    "uniqueKey": "id",
    "fields": [
        {"name": "id", "type": "string"},
        {"name": "all", "type": "string"},
        {"name": "year", "type": "pint"},
    ],
    "dynamicFields": [{"name": "*_s", "type": "string"}, {"name": "*_d", "type": "pdouble"}],
    "fieldTypes": [
        {"name": "string", "class": "solr.StrField"},
        {"name": "pint", "class": "solr.IntPointField"},
        {"name": "pdouble", "class": "solr.DoublePointField"},
    ],
    "copyFields": [{"source": "*_s", "dest": "all"}],
}


def read(data, name="f", **options):
    stream = io.BufferedReader(io.BytesIO(data))
    return list(Reader(lambda: SCHEMA, **options).read(name, stream))
