"""Tells a file's format, and reads it."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from typing import Any

from solrroute._extras import needs_extra
from solrroute._features.indexing.frames import Destination, arrow_rows, rows_at_once
from solrroute._features.writing.repeating import why_not_data
from solrroute._model.schema import Schema
from solrroute.cli.formats.csv_files import read_csv
from solrroute.cli.formats.json_files import read_json
from solrroute.cli.formats.json_shapes import unwrapped
from solrroute.cli.formats.records import FileError, Record
from solrroute.cli.formats.xml_files import read_xml


class Format(StrEnum):
    JSON = "json"
    CSV = "csv"
    XML = "xml"
    PARQUET = "parquet"


class Reader:
    """Without a `format`, a table is known by its file's name, and the others by how they start.

    Attributes:
        has_met_commit: Whether a file that it has read asks for a commit.
    """

    def __init__(
        self,
        fetch_schema: Callable[[], Mapping[str, Any]],
        format: Format | None = None,
        separators: Mapping[str, str] | None = None,
        *,
        has_updates: bool = False,
    ) -> None:
        """With `has_updates`, JSON such as `{"set": 1}` is an atomic update, and not data."""
        self._has_updates, self.has_met_commit = has_updates, False
        self.schema, self.format, self.separators = Schema(fetch_schema), format, separators or {}

    def read(self, name: str, stream: io.BufferedReader) -> Iterator[Record]:
        unpacked: Any = gzip.GzipFile(fileobj=stream) if stream.peek(1)[:1] == b"\x1f" else stream
        line = 0
        try:
            for record in self._by_format(name, unpacked):
                line = record.line
                yield record
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            problem = f"the gzip data is damaged after line {line}: {error}"
            raise FileError(f"{name}: {problem}") from error

    def _by_format(self, name: str, stream: Any) -> Iterator[Record]:
        start = stream.peek(64)[:64]
        kind = self.format or _format_of(name, start)
        if self.separators and kind is not Format.CSV:
            raise FileError(f"--split is for CSV and TSV, and {name} is read as {kind}.")
        if kind is Format.PARQUET:
            return _read_parquet(name, stream, Destination(self.schema.unique_key, self.schema))
        if kind is Format.XML:
            return read_xml(name, stream, self._note_commit)
        if start.startswith(b"PK\x03\x04"):
            raise FileError(f"{name} is a workbook or a zip file. Save or unpack it as CSV UTF-8.")
        if b"\0" in start[:4] or start.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise FileError(f"{name} is UTF-16, UTF-32 or binary. Save it as UTF-8.")
        file = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
        if kind is Format.CSV:
            records = read_csv(name, file, self.schema, self.separators)
        else:
            records = unwrapped(read_json(name, file), self.schema, self._note_commit)
        return records if self._has_updates else map(self._as_data, records)

    def _note_commit(self) -> None:
        self.has_met_commit = True

    def _as_data(self, record: Record) -> Record:
        if record.document and (problem := why_not_data(record.document, self.schema.unique_key)):
            record.problem = f"{problem}. If that is meant, give --atomic"
        return record


def _format_of(name: str, start: bytes) -> Format:
    name = name.lower().removesuffix(".gz")
    if start.startswith(b"PAR1"):
        return Format.PARQUET
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    if name.endswith((".csv", ".tsv", ".tab")) and not text.startswith((b"{", b"[")):
        return Format.CSV
    is_xml = text.startswith((b"<?xml", b"<add", b"<update", b"<!")) or name.endswith(".xml")
    return Format.XML if is_xml and not text.startswith((b"{", b"[")) else Format.JSON


def _read_parquet(name: str, stream: Any, destination: Destination) -> Iterator[Record]:
    with needs_extra("arrow"):
        import pyarrow.parquet
    if isinstance(stream, gzip.GzipFile) or not stream.seekable():
        raise FileError(f"{name}: Parquet is read from its end, so it cannot be piped or gzipped.")
    try:
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        batches = (
            batch
            for number, group in enumerate(groups)
            for batch in file.iter_batches(
                rows_at_once(group.num_rows, group.total_byte_size), [number]
            )
        )
        rows = arrow_rows(file.schema_arrow, batches, file.metadata.num_rows, destination)
        yield from (Record(name, number, document=row) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, ValueError, OverflowError) as error:
        raise FileError(f"{name} cannot be read as Parquet: {error}") from error
