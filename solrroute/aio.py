"""The asyncio client: the same methods, guarantees and errors, awaited."""

from solrroute._extras import needs_extra

with needs_extra("aio"):
    from solrroute._client.async_solr import AsyncResults, AsyncSolr, connect
    from solrroute._features.admin.admin import AsyncAdmin
    from solrroute._features.indexing.async_indexer import AsyncIndexer
    from solrroute._features.scanning.scan import AsyncScan
    from solrroute._net.async_streams import iterate

__all__ = [
    "AsyncAdmin",
    "AsyncIndexer",
    "AsyncResults",
    "AsyncScan",
    "AsyncSolr",
    "connect",
    "iterate",
]
