"""Solr's compositeId hash, which tells the shard that owns an id."""

from solrroute._model.hashing import hash_key, key_range

__all__ = ["hash_key", "key_range"]
