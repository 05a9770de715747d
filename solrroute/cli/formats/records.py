"""What every reader gives."""

import json
import re
from dataclasses import dataclass
from typing import Any

from solrroute._model.values import scalar
from solrroute.errors import SolrRouteError

MAX_RECORD_CHARS = 16 * 2**20
TOO_LARGE = f"the record is larger than the limit of {MAX_RECORD_CHARS // 2**20} MiB"

# Bad bytes are kept, so that they spoil one record and reach the file of rejects unchanged.
NOT_UTF8 = re.compile("[\udc80-\udcff]")


class FileError(SolrRouteError):
    """A file cannot be read any further."""


@dataclass(slots=True)
class Record:
    """A document, or the `problem` with what stood in its place.

    Attributes:
        line: Where it starts; in Parquet, its row.
        source: It on one line, if it came as JSON.
    """

    file: str
    line: int
    source: str = ""
    document: dict[str, Any] | None = None
    problem: str = ""

    @property
    def text(self) -> str:
        """One line for the file of rejects, which is JSON Lines whatever the input was."""
        if self.source or self.document is None:
            return self.source
        return json.dumps(self.document, default=_as_text, ensure_ascii=False)


def _as_text(value: object) -> str:
    try:
        return scalar(value)
    except (TypeError, ValueError):
        return str(value)
