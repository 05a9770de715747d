"""Writes a scan to a file that gets its name only once it is whole.

Until then it is in a folder beside it, with the state from which JSON Lines or CSV can be resumed.
"""

import contextlib
import gzip
import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import filelock
import orjson

from solrroute import Scan
from solrroute._extras import needs_extra
from solrroute._model.batching import in_batches
from solrroute.cli.formats.csv_cells import write_csv
from solrroute.cli.formats.records import FileError

SUFFIXES = (".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz", ".csv", ".parquet")

_STATE_VERSION = 1
_SAVE_EVERY = 0.5  # seconds

Progress = Callable[[int, int], object]  # gets how many are written, and of how many


def line_batches(scan: Scan) -> Iterator[list[bytes]]:
    """The scan's checkpoint is at the end of each."""
    lines = (orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE) for document in scan)
    return in_batches(lines)


class Export:
    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        """`settings` decide what is written, so a resumed export must have the same."""
        self.path, self.folder = path, path.with_name(f"{path.name}.partial")
        self._data, self._state_file = self.folder / "data", self.folder / "state"
        self._state: dict[str, Any] = {"version": _STATE_VERSION, "settings": settings}
        self._state |= {"bytes": 0, "count": 0}
        self._is_parquet = path.name.lower().endswith(".parquet")

    def write(self, new_scan: Callable[[str | None], Scan], resume: bool, show: Progress) -> int:
        """`new_scan` takes a checkpoint. Returns how many documents the file has."""
        if self.folder.exists() and not resume:
            raise FileError(
                f"An export is unfinished in {self.folder}. Use --resume, or remove it."
            )
        if not self.folder.exists():
            self._refuse_to_overwrite()
            self.folder.mkdir()
        with self._locked():
            self._load_state()
            if not self._state.get("is_whole"):
                self._refuse_to_overwrite()
                scan = new_scan(self._state.get("checkpoint"))
                with self._data.open("ab") as file:
                    file.truncate(self._state["bytes"])
                    (self._write_parquet if self._is_parquet else self._write_lines)(
                        scan, file, show
                    )
            if self._data.exists():
                self._refuse_to_overwrite()
                is_csv = self.path.name.lower().endswith(".csv")
                (self._as_csv() if is_csv else self._data).rename(self.path)
        shutil.rmtree(self.folder)
        return int(self._state["count"])

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with filelock.FileLock(self.folder / "lock", blocking=False):
                yield
        except filelock.Timeout:
            raise FileError(f"Another export is writing {self.path}.") from None
        except BaseException:
            if {file.name for file in self.folder.iterdir()} <= {"lock", "data"}:
                shutil.rmtree(self.folder)  # there is nothing to resume
            raise

    def _refuse_to_overwrite(self) -> None:
        if os.path.lexists(self.path):
            raise FileError(f"{self.path} exists, and is never overwritten.")

    def _load_state(self) -> None:
        if not self._state_file.exists():
            if {file.name for file in self.folder.iterdir()} - {"lock", "data", "state.new"}:
                raise FileError(f"{self.folder} is not the folder of an export.")
            return
        damaged = FileError(f"{self.folder} is damaged. Remove it, and export again.")
        try:
            state = orjson.loads(self._state_file.read_bytes())
            if state["version"] != _STATE_VERSION:
                raise FileError(f"{self.folder} was made by a later release of solrroute.")
            if state["settings"] != self._state["settings"]:
                raise FileError(f"The export in {self.folder} was begun with {state['settings']}.")
            written = self._data if self._data.exists() or not state["is_whole"] else self.path
            if written.stat().st_size < state["bytes"]:
                raise damaged
        except (ValueError, KeyError, TypeError, FileNotFoundError):
            raise damaged from None
        self._state = state

    def _save(self, file: IO[bytes], count: int, checkpoint: str | None) -> None:
        """The data is on disk before the state says so. No checkpoint means that it is whole."""
        file.flush()
        os.fsync(file.fileno())
        size = os.fstat(file.fileno()).st_size
        self._state |= {"bytes": size, "count": count}
        self._state |= {"checkpoint": checkpoint, "is_whole": checkpoint is None}
        with (new := self.folder / "state.new").open("wb") as state:
            state.write(orjson.dumps(self._state))
            state.flush()
            os.fsync(state.fileno())
        new.replace(self._state_file)

    def _write_lines(self, scan: Scan, file: IO[bytes], show: Progress) -> None:
        count, saved_at, is_gzip = self._state["count"], 0.0, self.path.suffix.lower() == ".gz"
        for lines in itertools.chain(line_batches(scan), [[]]):
            # Each batch is a gzip stream of its own, so the file can be cut after any of them.
            file.write(gzip.compress(b"".join(lines), 6) if is_gzip else b"".join(lines))
            show(count := count + len(lines), scan.total)
            if not lines or time.monotonic() - saved_at >= _SAVE_EVERY:
                self._save(file, count, scan.checkpoint if lines else None)
                saved_at = time.monotonic()

    def _as_csv(self) -> Path:
        """It is made last, of the JSON Lines, since only then are its columns known."""

        def documents() -> Iterator[dict[str, Any]]:
            with self._data.open("rb") as lines:
                yield from map(orjson.loads, lines)

        # A spreadsheet needs the byte-order mark to read it as UTF-8.
        with (table := self.folder / "table").open("w", encoding="utf-8-sig", newline="") as file:
            write_csv(file, documents)
            file.flush()
            os.fsync(file.fileno())
        return table

    def _write_parquet(self, scan: Scan, file: IO[bytes], show: Progress) -> None:
        with needs_extra("arrow"):
            import pyarrow.parquet
        count, batches = 0, pyarrow.RecordBatchReader.from_stream(scan)
        try:
            with pyarrow.parquet.ParquetWriter(file, batches.schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
                    show(count := count + len(batch), scan.total)
        except pyarrow.ArrowException as error:  # which is how the scan's own errors come through
            raise FileError(str(error).partition(". Detail: Python exception")[0]) from error
        self._save(file, count, None)
