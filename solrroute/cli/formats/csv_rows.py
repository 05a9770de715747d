"""Splits the lines of a CSV or TSV file into cells."""

import csv
import re
from collections import deque
from collections.abc import Iterator

Rows = Iterator[tuple[int, list[str]]]  # each with the number of lines that it took

_OPENS_QUOTES, _QUOTED = re.compile(r'"(?:[^"]|"")*+'), re.compile(r'"(?:[^"]|"")*+"')
# A spreadsheet puts quotes around a cell only if it is empty or has one of these.
_NEEDS_QUOTES = re.compile(r'[",;]|\A\Z')


def rows_in(lines: Iterator[str], delimiter: str, header: str) -> Rows:
    """`lines` begin with the `header`. Raises `csv.Error`."""
    is_spaced = f"{delimiter} " in header  # otherwise a space belongs to its value
    if delimiter == "\t" and '"' not in header:
        yield from _tab_separated(lines, header.count("\t"), is_spaced)
        return
    reader, read = (
        csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True),
        0,
    )
    for cells in reader:
        yield reader.line_num - read, cells
        read = reader.line_num


def _tab_separated(lines: Iterator[str], tabs: int, is_spaced: bool) -> Rows:
    """Spreadsheets quote cells as in CSV. To databases and most other programs a quote is text."""
    ahead: deque[str] = deque()

    def next_line() -> str:
        return ahead.popleft() if ahead else next(lines, "")

    def is_followed_by_a_row() -> bool:
        while not (ahead and ahead[-1].strip()) and (line := next(lines, "")):
            ahead.append(line)
        return not (ahead and ahead[-1].strip()) or ahead[-1].count("\t") == tabs

    def with_the_rest(first: str) -> Iterator[str]:
        yield first
        while line := next_line():
            if line.count("\t") == tabs > 0 and '"' not in line:
                raise csv.Error("a quoted cell would take in a whole row")
            yield line

    def is_plain_row(cells: list[str]) -> bool:
        quoted = [cell for cell in cells if cell.startswith('"')]
        if not quoted or len(cells) != tabs + 1:
            return not quoted
        if _OPENS_QUOTES.fullmatch(cells[-1]):
            return is_followed_by_a_row()
        return not all(_QUOTED.fullmatch(c) and _NEEDS_QUOTES.search(c[1:-1]) for c in quoted)

    while line := next_line():
        cells = line.removesuffix("\n").split("\t")
        cells = [cell.lstrip(" ") for cell in cells] if is_spaced else cells
        if is_plain_row(cells):
            yield 1, cells
        else:
            source = with_the_rest(line)
            reader = csv.reader(source, delimiter="\t", skipinitialspace=is_spaced, strict=True)
            cells = next(reader)
            yield reader.line_num, cells
