"""Reads JSON Lines, a JSON array or indented objects, in bounded memory."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any, NoReturn, TextIO

from solrroute._model.values import as_list
from solrroute.cli.formats.records import MAX_RECORD_CHARS, NOT_UTF8, TOO_LARGE, FileError, Record

_CHUNK_CHARS = 2**16
_LINES_TO_RECOGNISE = 20
_DIGITS_OF_A_FLOAT = 17
_BLANKS = " \t\n\ufeff"  # files that were joined have byte-order marks in the middle
_NOT_BLANK = re.compile(f"[^{_BLANKS}]")


def read_json(name: str, file: TextIO) -> Iterator[Record]:
    number, first = 1, file.readline(_CHUNK_CHARS)
    while first and not first.strip(_BLANKS):
        number, first = number + first.endswith("\n"), file.readline(_CHUNK_CHARS)
    if re.match(rf"[{_BLANKS}]*(\[\s*([{{\]]|$)|{{\s*$)", first):  # an array, or indented objects
        yield from _Values(name, file, first, number).records()
        return
    records = _lines(name, file, first, number)
    head = (
        [] if first.lstrip(_BLANKS).startswith("{") else list(islice(records, _LINES_TO_RECOGNISE))
    )
    if head and not any(record.document is not None for record in head):
        raise FileError(
            f"{name} is neither JSON Lines nor a JSON array of documents. It starts with "
            f"{first[:30]!a}. If it is a table, name it .csv or give --format csv."
        )
    yield from chain(head, records)


def _lines(name: str, file: TextIO, line: str, number: int) -> Iterator[Record]:
    if not line.endswith("\n"):
        line += file.readline(MAX_RECORD_CHARS + 1 - len(line))
    while line:
        if len(line) > MAX_RECORD_CHARS and not line.endswith("\n"):
            yield Record(name, number, "", problem=TOO_LARGE)
            while line and not line.endswith("\n"):
                line = file.readline(_CHUNK_CHARS)
        elif text := line.strip(_BLANKS):
            yield _record(name, number, text)
        number, line = number + 1, file.readline(MAX_RECORD_CHARS + 1)


def parsed(text: str) -> Any:
    """Raises `ValueError` with the problem.

    Not by orjson, which rounds long numbers and keeps only the last of a repeated key.
    """
    if not text.isascii() and NOT_UTF8.search(text):
        raise ValueError("it is not UTF-8")
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        at = text[error.pos : error.pos + 20]
        raise ValueError(f"it is not valid JSON: {error.msg}, at {at!a}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """As in Solr's own loader, a key that repeats has several values."""
    if len(fields := dict(pairs)) < len(pairs):
        repeated: dict[str, list[Any]] = {
            n: [] for n, times in Counter(n for n, _ in pairs).items() if times > 1
        }
        for name, value in pairs:
            if name in repeated:
                repeated[name] += as_list(value)
        fields |= repeated
    return fields


def _fraction(text: str) -> float | Decimal:
    """A float would make one id of 1.1 and 1.10, or of two that differ in their last digits."""
    if len(text) > _DIGITS_OF_A_FLOAT and len(Decimal(text).as_tuple().digits) > _DIGITS_OF_A_FLOAT:
        return Decimal(text)
    has_extra_zero = text[-1] == "0" and text[-2] != "." and "e" not in text.lower()
    return Decimal(text) if has_extra_zero else float(text)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"it holds {constant}, which JSON lacks. Write null for a missing value")


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=_fraction, parse_constant=_refuse
)


def _record(name: str, line: int, text: str) -> Record:
    try:
        document = parsed(text)
    except ValueError as error:
        return Record(name, line, text, problem=str(error))
    if not isinstance(document, dict):
        return Record(name, line, text, problem="it is not a JSON object")
    return Record(name, line, text, document)


class _Values:
    """Splits JSON that ignores line ends. After a syntax error it cannot find its place again."""

    def __init__(self, name: str, file: TextIO, start: str, line: int) -> None:
        self._name, self._file, self._line = name, file, line
        self._buffer, self._at = start, 0
        # It only finds where a value ends; numbers are left to the parser that reads lines too.
        self._decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)

    def records(self) -> Iterator[Record]:
        while char := self._peek():
            if char == "[":
                yield from self._array()
            else:
                yield self._value()

    def _array(self) -> Iterator[Record]:
        self._at += 1
        while (char := self._peek()) != "]":
            if not char:
                raise self._error("the file ends before its array does")
            yield self._value()
            if self._peek() == ",":
                self._at += 1
            elif self._peek() not in ("]", ""):
                raise self._error("a comma is missing")
        self._at += 1

    def _value(self) -> Record:
        while True:
            try:
                _, end = self._decoder.raw_decode(self._buffer, self._at)
                if end < len(self._buffer) or not self._read_more():
                    break
            except RecursionError:
                raise self._error("the record is nested too deeply") from None
            except json.JSONDecodeError as error:
                at_end = len(self._buffer) - error.pos < 16 or "Unterminated" in error.msg
                lines = self._buffer.count("\n", self._at, error.pos)
                if not (at_end and self._read_more()):
                    self._line += lines
                    raise self._error(f"it is not valid JSON: {error.msg}") from None
        text, line = self._buffer[self._at : end], self._line
        self._advance(end)
        return _record(self._name, line, text.replace("\n", "\t"))

    def _peek(self) -> str:
        """The next character that is not blank; empty at the end of the file."""
        while not (found := _NOT_BLANK.search(self._buffer, self._at)):
            self._advance(len(self._buffer))
            if not self._read_more():
                return ""
        self._advance(found.start())
        return found[0]

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        if held > MAX_RECORD_CHARS:
            raise self._error(TOO_LARGE)
        # Doubling keeps the repeated parsing of a large record linear.
        more = self._file.read(min(max(held, _CHUNK_CHARS), MAX_RECORD_CHARS + 1 - held))
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _error(self, problem: str) -> FileError:
        return FileError(f"{self._name}:{self._line}: {problem}. Nothing after it was read.")
