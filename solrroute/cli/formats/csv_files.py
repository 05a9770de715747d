"""Reads CSV and TSV as spreadsheets save them. Every value stays text, for Solr to parse."""

import contextlib
import csv
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count, islice
from typing import Any, TextIO

from solrroute._model.schema import Schema
from solrroute._model.values import as_list
from solrroute.cli.formats.csv_cells import TOTALS, column_name, holds_json
from solrroute.cli.formats.csv_rows import rows_in
from solrroute.cli.formats.json_files import parsed
from solrroute.cli.formats.records import MAX_RECORD_CHARS, NOT_UTF8, TOO_LARGE, FileError, Record

_FIGURE = re.compile(r"\W*(\d[\d.,'\s]*)?\W*")  # or a gap


_DELIMITERS = ",;\t|"
_LINES_ABOVE_THE_HEADER = 20

_MISSING_NUMBER = re.compile(r"\s*-?nan\s*", re.IGNORECASE)
_NO_NAME = re.compile(r"[-+.,:/\d\s]*")
# In a cell with several values, Solr puts a backslash before the separator and before a backslash.
_ESCAPED = r"(?:[^\\]|\\\\|\\{0})*+"


class Totals:
    def __init__(self) -> None:
        self._sums = defaultdict[int, float](float)
        self._always_filled: set[int] | None = None

    def is_row_of_totals(self, cells: Sequence[str]) -> bool:
        """Give it every row in turn."""
        label, numbers = cells[0].strip(), {}
        for column, cell in enumerate(cells):
            if cell[-1:].isdigit():
                with contextlib.suppress(ValueError):
                    numbers[column] = float(cell)
        filled = {column for column, cell in enumerate(cells) if cell}
        if TOTALS.fullmatch(label) and all(map(_FIGURE.fullmatch, cells[1:])):
            adds_up = any(n and math.isclose(n, self._sums[at]) for at, n in numbers.items())
            if adds_up or not label.isalpha() or not filled >= (self._always_filled or set()):
                return True
        for column, number in numbers.items():
            self._sums[column] += number
        self._always_filled = filled & (
            filled if self._always_filled is None else self._always_filled
        )
        return False


def read_csv(
    name: str, file: TextIO, schema: Schema, separators: Mapping[str, str]
) -> Iterator[Record]:
    """`separators` part the values in the cells of some columns."""
    csv.field_size_limit(MAX_RECORD_CHARS)
    lines = _lines(name, file)
    head = list(islice(lines, _LINES_ABOVE_THE_HEADER))
    if not "".join(head).strip():
        return
    skipped, delimiter = _find_header(name, head, schema.unique_key)
    rows, line = rows_in(chain(head[skipped:], lines), delimiter, head[skipped]), skipped + 1
    try:
        length, cells = next(rows)
        written = [cell.strip() for cell in cells]
        header = list(map(column_name, written))
        _check_header(name, header, separators)
        key = schema.unique_key if schema.unique_key in header else None
        fractions = [c for c in header if (f := schema.field(c)) and f.kind in ("float", "double")]
        totals, line = Totals(), line + length
        row_labels = map(str, count())
        for length, cells in rows:
            if any(map(str.strip, cells)) and cells != written:  # joined files repeat it
                if not header[0] and cells[0] == next(row_labels):
                    cells[0] = ""  # pandas numbers its rows in a column without a name
                document, problem = _document(written, header, cells, separators)
                problem = _row_problem(header, cells, document, key) or problem
                if (key is None or header[0] == key) and totals.is_row_of_totals(cells):
                    problem = "it looks like a row of totals"
                problem = problem or _gap_problem(header, cells, fractions)
                yield Record(name, line, document=document, problem=problem)
            line += length
    except csv.Error as error:
        raise FileError(
            f"{name}:{line}: its quotes do not pair up ({error}). Nothing after it was read."
        ) from None


def _lines(name: str, file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_RECORD_CHARS + 1):
        if len(line) > MAX_RECORD_CHARS:
            raise FileError(f"{name}: {TOO_LARGE}.")
        yield line.removeprefix("\ufeff")


def _find_header(name: str, lines: Sequence[str], key: str | None) -> tuple[int, str]:
    """The first row that names the id column, and its delimiter. Only titles may be above it."""
    for number, line in enumerate(lines):
        rows = {each: next(csv.reader([line], delimiter=each), []) for each in _DELIMITERS}
        for delimiter in sorted(rows, key=lambda each: -len(rows[each])):
            columns = [column_name(cell.strip()) for cell in rows[delimiter]]
            if key in columns:
                above = csv.reader(lines[:number], delimiter=delimiter)
                if any(len(list(filter(None, row))) >= max(len(columns), 2) for row in above):
                    raise FileError(
                        f"{name}: there are rows above the header, on line {number + 1}."
                    )
                return number, delimiter
            if near := next((c for c in columns if key and c.casefold() == key.casefold()), None):
                raise FileError(
                    f"{name}:{number + 1}: the column {near!r} must be named {key!r}. "
                    "Solr tells upper from lower case in the names of fields."
                )
    return _header_without_ids(name, lines, key)


def _header_without_ids(name: str, lines: Sequence[str], key: str | None) -> tuple[int, str]:
    """The first row of the table's width. Solr may make up the ids."""
    rows = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter), []))
        for number, line in enumerate(lines)
        for delimiter in _DELIMITERS
        if not line.startswith("sep=")
    ]
    # A delimiter that only happens to be in some text gives few rows of one length.
    shapes = Counter((delimiter, len(cells)) for _, delimiter, cells in rows if len(cells) > 1)
    shape, times = next(iter(shapes.most_common(1)), (None, 0))
    if 2 * times < sum(map(bool, map(str.strip, lines))):
        shape = "\t", 1
    for number, delimiter, cells in rows:
        is_title = len(list(filter(None, cells))) < min(len(cells), 2)
        if (delimiter, len(cells)) == shape and not is_title:
            if not any(cell and _NO_NAME.fullmatch(cell) for cell in cells):
                return number, delimiter
            break
    raise FileError(f"{name} has no header row with the column {key!r}, or with only names.")


def _check_header(name: str, header: Sequence[str], separators: Mapping[str, str]) -> None:
    if NOT_UTF8.search("".join(header)):
        raise FileError(f"{name} is not UTF-8. Save it as CSV UTF-8.")
    for column in separators.keys() - set(header):
        raise FileError(f"{name} has no column {column!r} to split.")


def _document(
    written: Sequence[str],
    header: Sequence[str],
    cells: Sequence[str],
    separators: Mapping[str, str],
) -> tuple[dict[str, Any], str]:
    """Also its problem, if it has one. As in Solr, a column that repeats has several values."""
    document: dict[str, Any] = {}
    problem = ""
    for number, cell in enumerate(cells):
        if not cell:
            continue
        column = (header[number] if number < len(header) else "") or f"column {number + 1}"
        value: Any = _split(cell, separators[column]) if column in separators else cell
        if number < len(header) and holds_json(written[number], cell):
            try:
                value = parsed(cell)
            except ValueError as error:
                problem = f"in its {written[number]!r}, {error}"
        document[column] = (
            [*as_list(document[column]), *as_list(value)] if column in document else value
        )
    return document, problem


def _split(cell: str, separator: str) -> list[str]:
    mark = re.escape(separator)
    if len(separator) == 1 and "\\" in cell and re.fullmatch(_ESCAPED.format(mark), cell):
        found = re.findall(rf"(?:\\{mark}|\\\\|(?!{mark}).)+", cell, re.DOTALL)
        parts = [re.sub(r"\\(.)", r"\1", each) for each in found]
    else:
        parts = cell.split(separator)
    return list(filter(None, map(str.strip, parts)))


def _row_problem(
    header: Sequence[str], cells: Sequence[str], document: Mapping[str, Any], key: str | None
) -> str:
    if NOT_UTF8.search("".join(cells)):
        return "it is not UTF-8"
    if len(cells) < len(header) and any(header[len(cells) :]):
        return f"it has {len(cells)} cells, and the header has {len(header)}"
    if unnamed := document.keys() - header:
        return (
            f"it has a value in {min(unnamed)}, which has no name. In pandas, save with index=False"
        )
    return "" if key is None or key in document else f"its {key!r} is empty"


def _gap_problem(header: Sequence[str], cells: Sequence[str], fractions: Sequence[str]) -> str:
    """Programs write NaN for a missing number, and Solr would store it as a value."""
    for column, cell in zip(header, cells, strict=False) if fractions else ():
        if column in fractions and _MISSING_NUMBER.fullmatch(cell):
            return f"its {column!r} is {cell}, which is no number. Leave the cell empty"
    return ""
