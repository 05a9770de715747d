"""Solr's named lists, and one response body for a write that went to several shards."""

from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import orjson

from solrroute.routing.task import Attempt

_XML_TAGS = {bool: "bool", int: "int", float: "double", str: "str", list: "arr", dict: "lst"}


def merge(
    written: Sequence[Attempt], committed: Sequence[Attempt] = (), *, with_receipts: bool = False
) -> dict[str, Any]:
    """The lowest `rf`, the longest `QTime`, and all errors that Solr tolerated."""
    responses = [attempt.response for attempt in (*committed, *written)]
    headers = [response.get("responseHeader", {}) for response in responses]
    header: dict[str, Any] = {"status": 0}
    for each in headers:
        header |= each
    header["QTime"] = max((each.get("QTime", 0) for each in headers), default=0)
    if rfs := [each["rf"] for each in headers[len(committed) :] if "rf" in each]:
        header["rf"] = min(rfs)
    if "errors" in header:
        header["errors"] = [error for each in headers for error in each.get("errors", ())]
    header.pop("params", None)  # the echo was for us, and so were the version and the receipts
    merged = {name: value for response in responses for name, value in response.items()}
    merged.pop("_stateVer_", None)
    for name in ("adds", "deletes"):
        if merged.pop(name, None) and with_receipts:
            merged[name] = [entry for response in responses for entry in response.get(name, ())]
    return merged | {"responseHeader": header}


def pairs(named_list: Any) -> list[tuple[Any, Any]]:
    """The entries of one of Solr's named lists, which is a flat list or an object."""
    if isinstance(named_list, Mapping):
        return list(named_list.items())
    return list(zip(named_list[::2], named_list[1::2], strict=True))


def as_json(response: dict[str, Any]) -> str:
    return orjson.dumps(response).decode()


def as_xml(response: dict[str, Any]) -> str:
    """Where pysolr sends XML, its callers get Solr's XML back."""
    root = ElementTree.Element("response")
    for name, value in response.items():
        _append(root, value, name=name)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _append(parent: ElementTree.Element, value: Any, **name: str) -> None:
    element = ElementTree.SubElement(parent, _XML_TAGS.get(type(value), "null"), name)
    if isinstance(value, dict):
        for key, item in value.items():
            _append(element, item, name=key)
    elif isinstance(value, list):
        for item in value:
            _append(element, item)
    elif value is not None:
        element.text = str(value).lower() if isinstance(value, bool) else str(value)
