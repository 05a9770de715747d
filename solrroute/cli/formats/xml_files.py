"""Reads the documents of Solr's `<add>` messages, in the encoding that the file declares."""

from collections.abc import Callable, Iterator
from typing import IO, Any

from solrroute._extras import needs_extra
from solrroute.cli.formats.records import MAX_RECORD_CHARS, TOO_LARGE, FileError, Record

with needs_extra("cli"):
    from lxml import etree

_CHUNK_BYTES = 2**16
_HOLDS: dict[str | None, tuple[str, ...]] = {
    None: ("add", "update", "commit"),
    "update": ("add", "commit"),
    "add": ("doc", "commit"),
}
_HOLDS |= {"commit": (), "doc": ("field", "doc"), "field": ("doc",)}


def read_xml(name: str, stream: IO[bytes], on_commit: Callable[[], None]) -> Iterator[Record]:
    parser = etree.XMLPullParser(
        ("start", "end"),
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    held = 0
    try:
        while chunk := stream.read(_CHUNK_BYTES):
            parser.feed(chunk)
            held += len(chunk)
            for record in _records(name, parser.read_events(), on_commit):
                held = 0
                yield record
            if held > MAX_RECORD_CHARS:
                raise FileError(f"{name}: {TOO_LARGE}. Nothing after it was read.")
        parser.close()
        yield from _records(name, parser.read_events(), on_commit)
    except etree.XMLSyntaxError as error:
        raise FileError(f"{name} is not well-formed XML: {error.msg}.") from None


def _records(
    name: str, events: Iterator[tuple[str, Any]], on_commit: Callable[[], None]
) -> Iterator[Record]:
    for event, element in events:
        parent = element.getparent()
        if event == "start":
            if problem := _problem_with(element, parent):
                raise FileError(f"{name}:{element.sourceline}: {problem}.")
        elif element.tag == "commit":
            on_commit()
        elif element.tag == "doc" and parent.tag == "add":
            yield Record(name, element.sourceline, document=_document(element))
            element.clear()
            del parent[: parent.index(element)]


def _problem_with(element: Any, parent: Any) -> str:
    tag = element.tag
    if parent is None and element.getroottree().docinfo.doctype:
        return "a DOCTYPE is refused, since its entities could stand for other files"
    if tag not in _HOLDS[None if parent is None else parent.tag]:
        return f'it has <{tag}>, and only Solr\'s <add><doc><field name="..."> can be read'
    if tag == "field" and not element.get("name"):
        return "a <field> has no name"
    if tag == "add" and element.get("overwrite", "true") != "true":
        return "overwrite cannot be set in the file. Give -p overwrite=false"
    return ""


def _document(element: Any) -> dict[str, Any]:
    """As in Solr, a field that repeats has several values, and `update` makes it atomic."""
    values: dict[tuple[str, str | None], list[Any]] = {}
    found: list[Any]
    for child in element:
        if child.tag == "doc":
            field, found = (child.get("name", "_childDocuments_"), None), [_document(child)]
        else:
            field = child.get("name"), child.get("update")
            text = None if child.get("null") == "true" else child.text or ""
            found = list(map(_document, child)) or [text]
        values.setdefault(field, []).extend(found)
    single_children = {child.get("name") for child in element if child.tag == "doc"}
    document: dict[str, Any] = {}
    for (name, operation), each in values.items():
        is_list = len(each) > 1 or (isinstance(each[0], dict) and name not in single_children)
        value = each if is_list else each[0]
        if operation and isinstance(document.setdefault(name, {}), dict):
            document[name][operation] = value
        else:
            document[name] = value
    return document
