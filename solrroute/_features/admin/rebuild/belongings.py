"""What a collection has beside its documents, and what the new one must have before it serves."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from solrroute._engine.job import Job
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import JSON_HEADERS, READABLE_REPLY, HandlerRequest, quote_name
from solrroute._engine.tasks.nodes import AskAnyNode
from solrroute._engine.tasks.reads import Read
from solrroute._features.admin import admin_calls, synonym_files
from solrroute._features.admin.admin_calls import node_urls
from solrroute._features.admin.own_configset import digest_of
from solrroute._features.admin.rebuild import properties
from solrroute._features.admin.rebuild.plan import Plan
from solrroute._features.admin.rebuild.record import LEFT_OUT
from solrroute._features.searching.reading import answer_to
from solrroute._model.values import as_list
from solrroute.errors import RebuildError, RejectedError, ServerError, reworded

_READ_RULES = HandlerRequest("GET", "admin/authorization", READABLE_REPLY)


_NEED_NO_BUILD = ("DirectSolrSpellChecker", "WordBreakSolrSpellChecker")


def check_rules(context: Context, old: str, new: str, *, is_vouched_for: bool) -> Operation[None]:
    rules, why_not = None, "its authorization is not by rules"
    try:
        answer = yield from answer_to(
            context, AskAnyNode((yield from node_urls(context)), _READ_RULES)
        )
        if "No authorization configured" in answer.response.get("errorMessages", ()):
            return
        rules = _rules_in(answer.response.get("authorization", {}))
    except (RejectedError, ServerError) as error:
        why_not = f"it answers with HTTP {error.status}"
    if rules is None and not is_vouched_for:
        raise RebuildError(
            f"Solr does not show its security rules, as {why_not}. Make sure that {new!r} has "
            f"those of {old!r}, and then give rules_checked=True, or --rules-checked."
        )
    if rules is not None and (ours := _applying(rules, old)) != (theirs := _applying(rules, new)):
        differing = [each for each in (*ours, *theirs) if each not in ours or each not in theirs]
        names = dict.fromkeys(str(each.get("name") or each.get("path")) for each in differing)
        raise RebuildError(
            f"In security.json, {old!r} and {new!r} do not have the same rules in the same order"
            f"{': ' if names else ''}{', '.join(names)}. Name both in each rule first."
        )


def _rules_in(authorization: dict[str, Any]) -> list[dict[str, Any]] | None:
    if "RuleBased" not in str(authorization.get("class")):
        return None
    return list(authorization.get("permissions", ()))


def _applying(rules: list[dict[str, Any]], collection: str) -> list[dict[str, Any]]:
    """Those that name it, without the names. A rule for the Collections API has it in `params`."""
    found = []
    for rule in rules:
        params = dict(rule.get("params") or {})
        naming = [name for name, values in params.items() if collection in as_list(values)]
        if naming or collection in as_list(rule.get("collection")):
            kept = {key: value for key, value in rule.items() if key not in ("collection", "index")}
            found.append(kept | {"params": params | dict.fromkeys(naming)})
    return found


class Belongings:
    def __init__(self, job: Job, plan: Plan, old: str) -> None:
        """Raises if they cannot move, so make it before anything else."""
        self._job, self._plan, self._old = job, plan, old
        self._check_rules()
        try:
            properties.read(job, old)
            self._resources = job.run(_managed_resources, old)
            self._synonyms = synonym_files.read(job, old)
            job.run(_get, old, "config")
        except RejectedError as error:
            why = f"A rebuild has to read the properties and the configuration of {old!r}."
            raise reworded(error, f"{why} {error}") from error.__cause__

    @property
    def digest_of_words(self) -> str:
        managed = orjson.dumps(self._resources, option=orjson.OPT_SORT_KEYS)
        return digest_of(b"".join([managed, *sorted(self._synonyms.values())]))

    def give_before_filling(self) -> None:
        """Our synonyms, and the managed words that the new configset does not bring itself."""
        job, into, target = self._job, self._plan.into, self._plan.target
        self.give_properties()
        if self._synonyms and not self._plan.undoes:
            for language, content in self._synonyms.items() - synonym_files.read(job, into).items():
                synonym_files.install(job, into, language, content)
        theirs = job.run(_managed_resources, target)
        lacking = [path for path, data in theirs.items() if self._resources.get(path) and not data]
        for path in lacking:
            if not path.startswith("/schema/analysis/"):
                raise RebuildError(f"{path} is empty in the new configset, and not in the old.")
            job.run(_put, target, path, self._resources[path])
        if lacking:
            job.run(admin_calls.run, into, "RELOAD", name=into)

    def dictionary_builds(self) -> list[HandlerRequest]:
        """For suggesters and spell checkers, which Solr builds only when it is told to."""
        return list(_builds(self._job.run(_get, self._plan.target, "config")["config"]))

    def settle(self) -> None:
        """For just before the name moves, as the copy may have taken hours."""
        self._check_rules()
        self.give_properties()
        now = self._job.run(_managed_resources, self._old)
        if changed := [path for path, data in now.items() if data != self._resources.get(path)]:
            raise RebuildError(f"{changed[0]} was changed during the copy. Run the rebuild again.")

    def _check_rules(self) -> None:
        names, is_vouched_for = (self._old, self._plan.into), self._plan.rules_checked
        self._job.run(check_rules, self._old, *names, is_vouched_for=is_vouched_for)

    def give_properties(self) -> None:
        job, into = self._job, self._plan.into
        wanted, there = properties.read(job, self._old), properties.read(job, into)
        for name in (wanted | there).keys() - {LEFT_OUT}:
            if wanted.get(name) != there.get(name):
                properties.write(job, into, name, wanted.get(name))


def _managed_resources(context: Context) -> Operation[dict[str, Any]]:
    """The entries of each, by its path."""
    found = {}
    for resource in (yield from _get(context, "schema/managed"))["managedResources"]:
        reply = yield from _get(context, quote_name((path := resource["resourceId"])[1:]))
        data = next((value for name, value in reply.items() if name != "responseHeader"), None)
        if isinstance(data, dict) and path.startswith("/schema/analysis/"):
            data = data.get("managedMap", data.get("managedList"))
        found[path] = data
    return found


def _get(context: Context, handler: str) -> Operation[dict[str, Any]]:
    query = HandlerRequest("GET", handler, {**READABLE_REPLY, "distrib": "false"})
    return (yield from answer_to(context.with_new_deadline(), Read(context.name, query))).response


def _put(context: Context, path: str, entries: Any) -> Operation[None]:
    body = orjson.dumps(entries)
    query = HandlerRequest("PUT", quote_name(path[1:]), READABLE_REPLY, body, JSON_HEADERS)
    yield from context.call(Read(context.name, query))


def _builds(config: Mapping[str, Any]) -> Iterator[HandlerRequest]:
    for name, component in config.get("searchComponent", {}).items():
        handler, kind = _handler_with(name, config), str(component.get("class"))
        params: list[dict[str, Any]] = []
        if kind.endswith("SuggestComponent"):
            params.append({"suggest": "true", "suggest.buildAll": "true"})
        checkers = component.get("spellchecker", []) if kind.endswith("SpellCheckComponent") else []
        for checker in as_list(checkers):
            if not str(checker.get("classname")).endswith(_NEED_NO_BUILD):
                build = dict.fromkeys(("spellcheck", "spellcheck.build"), "true")
                params.append(build | {"spellcheck.dictionary": checker.get("name", "default")})
        for each in params if handler else ():
            yield HandlerRequest("GET", handler, {**READABLE_REPLY, "rows": 0, **each})


def _handler_with(component: str, config: Mapping[str, Any]) -> str:
    for path, handler in config["requestHandler"].items():
        lists = (handler.get(f"{when}components", ()) for when in ("", "first-", "last-"))
        if path.startswith("/") and any(component in each for each in lists):
            return quote_name(path[1:])
    return ""
