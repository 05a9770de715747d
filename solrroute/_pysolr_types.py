"""pysolr's classes. It has no types, and a checker accepts anything on a subclass of such."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

__all__ = ["Results", "Solr", "SolrError"]

if TYPE_CHECKING:
    import requests

    class SolrError(Exception): ...

    class Solr:
        def get_session(self) -> requests.Session: ...

    class Results:
        """pysolr's results: the documents, their number, and the other parts of the response."""

        docs: list[dict[str, Any]]
        hits: int
        qtime: int | None
        nextCursorMark: str | None
        raw_response: dict[str, Any]
        debug: dict[str, Any]
        facets: dict[str, Any]
        grouped: dict[str, Any]
        highlighting: dict[str, Any]
        spellcheck: dict[str, Any]
        stats: dict[str, Any]
        _next_page_query: Callable[[], Any] | None

        def __init__(self, decoded: dict[str, Any], next_page_query: Any = None) -> None: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[dict[str, Any]]: ...
else:
    from pysolr import Results, Solr, SolrError
