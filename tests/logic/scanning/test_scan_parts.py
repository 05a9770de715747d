"""Checkpoints, and the files of an export."""

import gzip

import orjson
import pytest

from solrroute import ConfigurationError
from solrroute._features.scanning.position import Part, Position
from solrroute._features.scanning.selection import Selection
from solrroute.cli.formats.export_files import Export
from solrroute.cli.formats.records import FileError
from tests.support.simulation import SimulatedState

FINGERPRINT = Selection.of({"q": "*:*", "fq": None}, None, False).fingerprint("books")
POSITION = Position(FINGERPRINT, 5, {Part("books", "shard1", -8, 7): "é"}, 9)
VERSION_1 = "1.KBWLVkpMNU9LTUwzVdIx1bHUiY5WSsrPzy5W0lEqzkgsSjFU0tG10DHXUTq8Uik2NhYASqwOCA=="


def test_a_checkpoint_of_version_1_is_read():
    assert Position.from_checkpoint(VERSION_1, FINGERPRINT) == POSITION
    assert Position.from_checkpoint(f" {POSITION.checkpoint}\n", FINGERPRINT) == POSITION


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *[(text, "damaged") for text in ("", "*", "1.", "1.é", VERSION_1[:-8], VERSION_1.lower())],
        (f"2{VERSION_1[1:]}", "later release"),
    ],
)
def test_any_other_checkpoint_is_refused(text, words):
    with pytest.raises(ConfigurationError, match=words):
        Position.from_checkpoint(text, FINGERPRINT)


def test_a_part_is_replaced_only_by_shards_that_hold_just_its_hashes():
    collection = SimulatedState().snapshot().collections["books"]
    halves = [Part.of(collection, shard) for shard in collection.shards]
    assert Part("books", "all", -(2**31), 2**31 - 1).successors(collection) == halves
    assert Part("books", "third", -(2**31), 2**29).successors(collection) is None


@pytest.mark.parametrize("name", ["sort", "rows", "fl", "cursorMark"])
def test_parameters_that_a_scan_needs_are_refused(name):
    with pytest.raises(ConfigurationError, match=f"sets {name} itself"):
        Selection.of({"q": "*:*", name: "x"}, None, False)


class Numbers:
    total = 2200

    def __init__(self, checkpoint):
        self.checkpoint = checkpoint or "0"

    def __iter__(self):
        for number in range(int(self.checkpoint), self.total):
            self.checkpoint = str(number + 1)
            yield {"id": number}


def interrupt(path, settings=None):
    def show(count, total):
        if count > 1000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Export(path, settings or {}).write(Numbers, False, show)


def finish(path):
    return Export(path, {}).write(Numbers, True, lambda *_: None)


@pytest.mark.parametrize(("name", "read"), [("a.jsonl", open), ("a.jsonl.gz", gzip.open)])
def test_an_export_has_its_name_only_when_it_is_whole(tmp_path, name, read):
    interrupt(path := tmp_path / name)
    assert not path.exists()
    assert finish(path) == Numbers.total
    with read(path) as file:
        assert [orjson.loads(line)["id"] for line in file] == list(range(Numbers.total))
    assert list(tmp_path.iterdir()) == [path]


def test_an_export_whose_state_is_of_version_1_is_resumed(tmp_path):
    (folder := tmp_path / "a.jsonl.partial").mkdir()
    (folder / "data").write_text('{"id":0}\n{"i')
    (folder / "state").write_text(
        '{"version":1,"settings":{},"bytes":9,"count":1,"checkpoint":"1","is_whole":false}'
    )
    assert finish(path := tmp_path / "a.jsonl") == Numbers.total
    assert path.read_text().startswith('{"id":0}\n{"id":1}\n')


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: (folder / "data").write_bytes(b"{"), "damaged"),
        (lambda folder: (folder / "state").write_bytes(b"{"), "damaged"),
        (lambda folder: (folder / "state").write_bytes(b'{"version": 2}'), "later release"),
        (lambda folder: (folder / "state").rename(folder / "mine"), "not the folder of an export"),
        (lambda folder: folder.with_suffix("").write_text("mine"), "never overwritten"),
    ],
)
def test_an_export_that_cannot_be_resumed_says_why_and_removes_nothing(tmp_path, spoil, words):
    interrupt(path := tmp_path / "a.jsonl")
    spoil(tmp_path / "a.jsonl.partial")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    with pytest.raises(FileError, match=words):
        finish(path)
    assert all(file.read_bytes() == data for file, data in before.items() if file.name != "lock")


def test_an_export_is_resumed_only_with_its_own_settings_and_by_one_process(tmp_path):
    interrupt(path := tmp_path / "a.jsonl", {"query": "a"})
    with pytest.raises(FileError, match="begun with {'query': 'a'}"):
        finish(path)
    path = tmp_path / "b.jsonl"
    with pytest.raises(FileError, match="Another export"):
        Export(path, {}).write(Numbers, False, lambda *_: finish(path))
