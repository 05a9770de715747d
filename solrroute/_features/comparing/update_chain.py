"""Finds the settings of the update processors that a plain write goes through."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._engine.tasks.reads import Read
from solrroute._model.solrconfig import SolrConfig
from solrroute._model.values import as_list
from solrroute.errors import RejectedError, ServerError

Processor = Mapping[str, Any]

_CONFIG = HandlerRequest("GET", "config", {**READABLE_REPLY, "expandParams": "true"})
_FILE = HandlerRequest("GET", "admin/file", {"file": "solrconfig.xml"}, any_reply=True)


def processors(context: Context) -> Operation[list[Processor]]:
    """As far as Solr shows them. The Config API omits the settings of those within a chain."""
    found: list[Processor] = []
    with suppress(RejectedError, ServerError, ElementTree.ParseError):
        [answer] = (yield from context.call(Read(context.name, _CONFIG))).replies
        config = answer.response.get("config", {})
        params = SolrConfig(config).params_of("/update")
        found += _named_in(params, config)
        [answer] = (yield from context.call(Read(context.name, _FILE))).replies
        wanted = params.get("update.chain")
        for chain in ElementTree.fromstring(answer.reply.body).iter("updateRequestProcessorChain"):
            if chain.get("name") == wanted if wanted else _is_default(chain, config):
                found += [*_named_in(chain.attrib, config), *map(_settings, chain)]
    return found


def _is_default(chain: ElementTree.Element, config: Mapping[str, Any]) -> bool:
    """The file may leave that to a property."""
    listed = config.get("updateRequestProcessorChain") or []
    return any(
        each.get("name") == chain.get("name") and str(each.get("default")).lower() == "true"
        for each in as_list(listed)
    )


def _named_in(params: Mapping[str, str], config: Mapping[str, Any]) -> list[Processor]:
    names = f"{params.get('processor', '')},{params.get('post-processor', '')}".split(",")
    declared = config.get("updateProcessor") or {}
    return [declared[name] for name in map(str.strip, names) if name in declared]


def _settings(processor: ElementTree.Element) -> Processor:
    settings: dict[str, Any] = {}
    for each in processor:
        if each.tag != "lst":
            values = [(value.text or "").strip() for value in list(each) or [each]]
            settings.setdefault(each.get("name", ""), []).extend(values)
    return {**settings, "class": processor.get("class", "")}
