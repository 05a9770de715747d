"""Tells a spreadsheet's row of totals from a row whose first cell really is `Total`."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Sequence

from solrroute.formats.csv_cells import TOTALS

_FIGURE = re.compile(r"\W*(\d[\d.,'\s]*)?\W*")  # or a gap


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
