"""How a CSV file of ours holds what a plain cell cannot: lists, children, and risky text.

Such a column has `[json]` after its name. In it, a cell that begins with `[`, `{` or `"` is JSON,
and any other is plain text. No spreadsheet takes those three for the start of a formula.
"""

import csv
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TextIO

import orjson

TOTALS = re.compile(r"(Grand |Sub)?(Totals?|TOTALS?):?")

_MARK = " [json]"
_STARTS_JSON = ("[", "{", '"')
# Where the comma is a decimal sign, a spreadsheet starts a cell at each semicolon or line.
_FORMULA = r"""[\s"']*[-=+@\uff1d\uff0b\uff0d\uff20]"""
_NOT_PLAIN = re.compile(rf"\A\s|\s\Z|\A\Z|(\A|[;\n]){_FORMULA}|[\x00-\x09\x0b-\x1f\ufeff]")


def write_csv(file: TextIO, documents: Callable[[], Iterable[Mapping[str, Any]]]) -> None:
    """It reads the documents twice, since the header depends on all of them."""
    is_marked: dict[str, bool] = {}
    for document in documents():
        for name, value in document.items():
            is_marked[name] = is_marked.get(name) or _needs_json(name, value)
    writer = csv.writer(file)
    if is_marked:
        writer.writerow(_header_cell(name, is_marked[name]) for name in is_marked)
    for document in documents():
        writer.writerow(_cell(n, document.get(n), is_marked[n]) for n in is_marked)


def column_name(header_cell: str) -> str:
    name = header_cell.removesuffix(_MARK)
    try:
        return str(orjson.loads(name)) if name != header_cell and name.startswith('"') else name
    except orjson.JSONDecodeError:
        return header_cell


def holds_json(header_cell: str, cell: str) -> bool:
    return header_cell.endswith(_MARK) and cell.startswith(_STARTS_JSON)


def _header_cell(name: str, is_marked: bool) -> str:
    if (
        _NOT_PLAIN.search(name)
        or name.startswith(_STARTS_JSON)
        or name.endswith(_MARK)
        or "\n" in name
    ):
        return _as_json(name) + _MARK
    return name + _MARK if is_marked else name


def _needs_json(name: str, value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, list | dict)
    # The reader could take such a cell for a repeated header, a row of totals or a gap.
    is_misleading = column_name(value) == name or TOTALS.fullmatch(value) or value == "NaN"
    return bool(is_misleading or _NOT_PLAIN.search(value) or value.startswith(_STARTS_JSON))


def _cell(name: str, value: Any, is_marked: bool) -> str:
    if value is None:
        return ""
    is_plain_text = isinstance(value, str) and not (is_marked and _needs_json(name, value))
    return value if is_plain_text else _as_json(value)


def _as_json(value: Any) -> str:
    return re.sub(rf";(?=(\\?\")*{_FORMULA})", r"\\u003b", orjson.dumps(value).decode())
