"""Reads what only ZooKeeper has, directly or, for a client on HTTP, through Solr."""

from typing import Any

from solrroute._engine.job import Job
from solrroute._engine.request import HandlerRequest
from solrroute._features.admin import admin_calls
from solrroute._net.zookeeper.nodes import usual_deadline
from solrroute.errors import ConfigurationError


def read(job: Job, path: str) -> bytes:
    """Empty if there is no such node. Its folder has to exist."""
    if job.znodes:
        return ((found := job.znodes.get(path, usual_deadline())) and found[0]) or b""
    folder, _, name = path.rpartition("/")
    if name not in _children(_through_solr(job, folder)):
        return b""
    return _data(path, _through_solr(job, path))


def files_below(job: Job, folder: str) -> dict[str, bytes]:
    """The data of the nodes without children, by their paths within the folder."""
    files, paths = {}, [folder]
    for path in paths:
        if job.znodes:
            children = job.znodes.children(path, usual_deadline())
        else:
            children = _children(node := _through_solr(job, path))
        paths += [f"{path}/{child}" for child in children]
        if not children and path != folder:
            files[path.removeprefix(f"{folder}/")] = (
                read(job, path) if job.znodes else _data(path, node)
            )
    return files


def _through_solr(job: Job, path: str) -> dict[str, Any]:
    params = {"wt": "json", "detail": "true", "path": path}
    query = HandlerRequest("GET", "admin/zookeeper", params, any_reply=True)
    return job.run(admin_calls.to_any_node, "", query)


def _children(reply: dict[str, Any]) -> list[str]:
    return [child["text"] for child in reply["tree"][0].get("children", ())]


def _data(path: str, reply: dict[str, Any]) -> bytes:
    data = str(reply["znode"].get("data") or "").encode(errors="replace")
    if len(data) != reply["znode"]["prop"]["dataLength"]:
        raise ConfigurationError(
            f"Solr can show only text, and {path} is none. Connect to ZooKeeper."
        )
    return data
