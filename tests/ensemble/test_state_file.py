"""The pause's flag, with the test in the overseer's place."""

from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest

import solrroute
from solrroute._features.admin.rebuild import state_file
from solrroute._model.rebuild_marker import PROPERTY
from solrroute._net.clock import Clock
from tests.support import eventually


def test_the_message_is_withdrawn_and_the_file_is_written(books, monkeypatch):
    monkeypatch.setattr(state_file, "_OVERSEER_ACTS_WITHIN", 0.2)
    books.put("/overseer/queue")
    with solrroute.connect(books.source, "books") as solr:
        file = state_file.StateFile(solr._handle.runtime().source.znodes, "books", Clock())
        file.replace_marker("", {PROPERTY: "ours", "readOnly": "true"})
        file.replace_marker("another's", {PROPERTY: "late"})
    state = orjson.loads(books.zk.get("/collections/books/state.json")[0])["books"]
    assert (state[PROPERTY], state["readOnly"]) == ("ours", "true")
    queue = books.zk.exists("/overseer/queue")
    assert (queue.cversion, queue.numChildren) == (2, 0)


def test_a_message_that_has_been_applied_is_left_for_the_overseer_to_remove(books, monkeypatch):
    monkeypatch.setattr(state_file, "_OVERSEER_ACTS_WITHIN", 60)
    books.put("/overseer/queue")
    with solrroute.connect(books.source, "books") as solr, ThreadPoolExecutor(1) as pool:
        file = state_file.StateFile(solr._handle.runtime().source.znodes, "books", Clock())
        replacing = pool.submit(file.replace_marker, "", {PROPERTY: "ours"})
        [message] = eventually(lambda: books.zk.get_children("/overseer/queue"))
        state = orjson.loads(books.zk.get(path := "/collections/books/state.json")[0])
        books.put(path, {"books": state["books"] | {PROPERTY: "ours"}})
        with pytest.raises(TimeoutError):
            replacing.result(0.3)
        books.zk.delete(f"/overseer/queue/{message}")
        replacing.result()
    assert books.zk.exists(path).version == 1
