"""Chooses the search handler for a scan, and keeps its configuration from changing the result.

A request outranks a handler's defaults, but not its invariants or what it appends. Those show
only when Solr echoes the parameters that it applies.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import READABLE_REPLY, HandlerRequest, quote_name
from solrroute._engine.task import Task
from solrroute._features.scanning.layout import EVERYTHING, PLAIN_AND_WHOLE, Layout, listed
from solrroute._features.schema.field_lists import entries_of
from solrroute._features.searching.reading import answer_to
from solrroute._model.syntax import local
from solrroute.errors import ConfigurationError, RejectedError, ServerError

TaskFor = Callable[[HandlerRequest], Task]

_LIST_HANDLERS = HandlerRequest("GET", "config/requestHandler", READABLE_REPLY)
_NO_RERANKING = "{!rerank reRankQuery=*:* reRankDocs=1}"  # Solr refuses an empty `rq`
# Only an echo of what Solr applies has the macro expanded.
_SIGN_OF_A_FULL_ECHO = {"solrroute.echo": "${solrroute.unset:all}", "expandMacros": "true"}
_TO_RELY_ON = ("q", "fq", "fl", "sort", "start", "rows", "rq", "group", "defType", "solrroute.echo")
# What the caller's query means. These go along to another handler.
_SETS_THE_MEANING = ("defType", "df", "q.op", "sow", "qf", "mm", "uf", "stopwords")


def settle(context: Context, layout: Layout, task_for: TaskFor) -> Operation[dict[str, Any]]:
    """Sets the layout's `search`. Returns its parameters as the handler applies them."""
    if layout.selection.ignores_handler:
        return (yield from _settle_for_a_copy(context, layout, task_for))
    applied, forced = yield from _ask(context, layout, layout.search, task_for)
    # A default filter gives way to ours, so it has to be sent along with them.
    filters = [each for each in listed(applied, "fq") if each not in forced.get("fq", ())]
    layout.search = layout.search.with_params({"fq": layout.selection.params.get("fq") or filters})
    if forced.get("fl") and layout.selection.fields and not layout.is_exportable:
        layout.fields.is_wider = True
        if "_docid_" not in forced["fl"]:  # or else it only appends
            layout.fields.check_against(forced["fl"])
    return _adapted(layout, applied, forced)


def _settle_for_a_copy(
    context: Context, layout: Layout, task_for: TaskFor
) -> Operation[dict[str, Any]]:
    """Takes the first handler that forces nothing on a request, starting with the client's own."""
    own, problems, meaning = layout.search, list[str](), dict[str, Any]()
    handlers, has_listed = [own.handler], False
    for handler in handlers:
        search = own
        if problems:
            search = replace(own, handler=handler, params={**meaning, **own.params, "qt": ()})
        try:
            applied, forced = yield from _ask(context, layout, search, task_for)
        except (RejectedError, ServerError) as error:
            if not (problems or error.status in (404, 405)):
                raise
            problems.append(f"/{handler} answers with HTTP {error.status}")
        else:
            if not (harmful := _harmful(layout, forced)):
                layout.adds_score = "fl" in forced
                filters = layout.selection.params.get("fq") or ["*:*"]  # in place of a default
                layout.search = search.with_params({"fq": filters})
                return _adapted(layout, applied | {"fq": filters}, forced)
            meaning = meaning or {n: applied[n] for n in _SETS_THE_MEANING if n in applied}
            problems.append(f"/{handler} {harmful}")
        if not has_listed:
            has_listed, others = True, (yield from _search_handlers(context, task_for))
            handlers += [each for each in others if each != own.handler or "qt" in own.params]
    raise ConfigurationError(
        f"No search handler gives every document as it is stored: {'; '.join(problems)}. "
        "Add one of the class solr.SearchHandler with no parameters."
    )


def _ask(
    context: Context, layout: Layout, search: HandlerRequest, task_for: TaskFor
) -> Operation[tuple[dict[str, Any], dict[str, list[str]]]]:
    """The parameters that it applies to this search, and the values that it forces on any."""
    echo = {**PLAIN_AND_WHOLE, "rows": 0, "echoParams": "all"}
    order = {"fl": "_docid_", "sort": "_docid_ asc", "rq": _NO_RERANKING}
    ours = {**EVERYTHING, "fq": "*:*", **order, **echo, "distrib": "false", **_SIGN_OF_A_FULL_ECHO}
    plain = replace(search, params={**ours, "qt": search.params.get("qt", ())})
    tasks = task_for(search.with_params(echo)), task_for(plain)
    yield from context.with_new_deadline().call(*tasks)
    applied, theirs = map(_echoed, tasks)
    sent = ours | {"solrroute.echo": "all"}
    differing = [name for name in _TO_RELY_ON if listed(theirs, name) != [str(sent[name])]]
    return applied, {
        name: [value for value in listed(theirs, name) if name == "fl" or value != sent[name]]
        for name in differing
    }


def _echoed(task: Task) -> dict[str, Any]:
    assert task.answer
    return dict(task.answer.response.get("responseHeader", {}).get("params", {}))


def _harmful(layout: Layout, forced: Mapping[str, list[str]]) -> str:
    if "solrroute.echo" in forced:
        return "does not echo its parameters"
    names = forced.keys() - ({"defType"} if _forces_dismax(forced) else set())
    adds_only_score = entries_of(forced.get("fl", ())) == ["_docid_", "score"]
    if adds_only_score and not (layout.schema and layout.schema.field("score")):
        names -= {"fl"}
    return f"sets {' and '.join(sorted(names))} itself" if names else ""


def _adapted(
    layout: Layout, applied: dict[str, Any], forced: Mapping[str, list[str]]
) -> dict[str, Any]:
    """Undoes a ranking of the handler's, and a parser that would take our syntax for words."""
    changes: dict[str, Any] = {"rq": _NO_RERANKING} if "rq" in applied else {}
    params, extra = layout.search.params, []
    if _forces_dismax(forced):
        layout.everything = {"q": "", "q.alt": "*:*"}
        if params.get("defType") == ["lucene"]:
            extra = [f"{{!lucene v={local(params['q'][0])}}}"]
            changes |= {**layout.everything, "fq": [*params["fq"], *extra]}
    layout.search = layout.search.with_params(changes)
    return applied | changes | {"fq": [*listed(applied, "fq"), *extra], "rq": ()}


def _forces_dismax(forced: Mapping[str, list[str]]) -> bool:
    return forced.get("defType") in (["dismax"], ["edismax"])


def _search_handlers(context: Context, task_for: TaskFor) -> Operation[list[str]]:
    try:
        answer = yield from answer_to(context.with_new_deadline(), task_for(_LIST_HANDLERS))
    except RejectedError:
        return ["select", "query"]
    paths = [
        path
        for path, handler in answer.response["config"]["requestHandler"].items()
        if str(handler.get("class")).endswith(".SearchHandler") and "components" not in handler
    ]
    paths.sort(key=lambda path: path not in ("/select", "/query"))
    return [quote_name(path[1:]) for path in paths if path.startswith("/")]
