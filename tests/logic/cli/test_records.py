import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from solrroute.cli.formats import json_files as records
from solrroute.cli.formats.records import FileError
from solrroute.cli.output import printable
from tests.support.files import read

DOCUMENTS = [{"id": "1", "title": "Düne ], {", "price": 1.5}, {"id": 2, "kids": [{"id": "東"}]}]
LINES = "".join(json.dumps(document, ensure_ascii=False) + "\n" for document in DOCUMENTS)
LAYOUTS = {
    "lines": LINES,
    "array": json.dumps(DOCUMENTS),
    "indented array": json.dumps(DOCUMENTS, indent=2),
    "indented objects": "\n".join(json.dumps(document, indent=2) for document in DOCUMENTS),
}
HABITS = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\n")).encode(),
    "no last newline": lambda text: text.strip().encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
}


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_as_people_save_them(layout, habit):
    found = read(HABITS[habit](LAYOUTS[layout]))
    assert [record.document for record in found] == DOCUMENTS
    assert [
        record.document for record in read("\n".join(r.text for r in found).encode())
    ] == DOCUMENTS


def test_a_bad_line_is_numbered_and_the_rest_go_on():
    found = read(
        b'oops\n{"id": 1}\n\n{"id": \n[1]\n{"id": "\xe9"}\n' + b"[" * 9999 + b'\n{"id": 2}'
    )
    assert [(record.line, bool(record.problem)) for record in found] == [
        (1, True),
        (2, False),
        (4, True),
        (5, True),
        (6, True),
        (7, True),
        (8, False),
    ]
    assert found[4].problem == "it is not UTF-8"


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (LINES.encode("utf-16"), "UTF-16"),
        (LINES.encode("utf-16-le"), "UTF-16"),
        (b"id,title\n1,Dune\n", "neither JSON Lines nor"),
        (gzip.compress(LINES.encode())[:-9], "gzip data is damaged"),
        (b'[\n{"id": 1},\n{"id": oops},\n{"id": 3}]', "f:3: it is not valid JSON"),
        (b'[{"id": 1}, {"id": 2}', "ends before"),
        (b'[{"id": 1} {"id": 2}]', "comma"),
        (b'[{"a":' + b"[" * 10**6, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_gets_a_message(data, complaint):
    with pytest.raises(FileError, match=complaint):
        read(data)


def test_a_record_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_CHARS", 2**17)
    large = json.dumps({"text": "x" * 2**18}).encode()
    assert [(r.line, r.document) for r in read(large + b'\n{"id": 1}')] == [
        (1, None),
        (2, {"id": 1}),
    ]
    with pytest.raises(FileError, match="larger than the limit"):
        read(b"[" + large + b"]")


@given(
    st.lists(
        st.dictionaries(
            st.text().filter(lambda name: name != "_root_"),
            st.text() | st.booleans() | st.integers(-(10**18), 10**18),
        )
    ),
    st.integers(2, 9),
)
def test_an_array_reads_the_same_wherever_its_chunks_end(documents, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_CHUNK_CHARS", chunk)
        assert [
            record.document for record in read(json.dumps(documents, indent=1).encode())
        ] == documents


def test_text_is_never_an_escape():
    assert printable("a\x1b[2J\x9b\u202e\n東") == "a\\x1b[2J\\x9b\\u202e\\n東"
